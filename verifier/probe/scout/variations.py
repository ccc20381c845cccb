"""Looks for other ways to build and call a module, which reach lines that the first way does not."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from . import signatures
from .attempts import Attempt
from .guesses import Guess
from .protocol import Line, Subject
from .search import Search
from .values import Group, Route, slots_in, with_value

MOST_VARIATIONS, SHARE = 4, 12
# Whoever turns these on has chosen not to train, or to have the input written to.
NOT_FOR_TRAINING = r"in_?place|cache|infer|generat|stream|decod|sampl|export|deploy|fuse|eval|past|script|jit"

Variation = tuple[Guess, Callable[[Guess], bool]]  # with a test that the change is still there


def further(search: Search, first: Attempt, subject: Subject) -> list[Attempt]:
    found, reached = [first], set(first.lines)
    for attempt in found:
        suspected = set(subject.suspected) - reached
        wanted = suspected | set(subject.writes) - reached
        for guess, allowed in _variations(attempt.guess, wanted, bool(suspected)) if wanted else ():
            if wanted <= reached or len(found) > MOST_VARIATIONS:
                break
            varied = search.starting_at(guess, SHARE, allowed)
            if varied and varied.lines & wanted - reached:
                found.append(varied)
                reached |= varied.lines
    return found


def _variations(guess: Guess, wanted: set[Line], has_findings: bool) -> Iterator[Variation]:
    if guess.build and has_findings and not guess.method:
        methods = signatures.own_methods(guess.target)
        for name in (name for name in methods if not re.search(NOT_FOR_TRAINING, name)):
            names = signatures.names_in(methods[name])
            if names & {"forward", *_functions_at(wanted)} or name in _functions_at(wanted):
                yield replace(guess, method=name, call=None), lambda _: True
    deciding = _conditions_in(guess, wanted)
    for part in ("call", "build"):
        group: Group | None = getattr(guess, part)
        for route, slot in slots_in(group) if group else ():
            stem = re.sub(r"^(use|has|with|is)_", "", slot.name)
            matters = any(stem in name for name in deciding) if len(stem) > 2 else stem in deciding
            if group and slot.value is None and matters and not re.search(NOT_FOR_TRAINING, slot.name):
                for option in slot.options[: 4 if isinstance(slot.default, str) else 1]:
                    varied = with_value(group, route, option)
                    changed = replace(guess, call=varied) if part == "call" else replace(guess, build=varied)
                    yield changed, _keeps(part, route)


def _keeps(part: str, route: Route) -> Callable[[Guess], bool]:
    def test(guess: Guess) -> bool:
        group = getattr(guess, part)
        return group is not None and any(at == route and slot.value is not None for at, slot in slots_in(group))

    return test


def _holders(wanted: set[Line]) -> Iterator[ast.FunctionDef]:
    for path in {path for path, _ in wanted}:
        for node in ast.walk(ast.parse("".join(linecache.getlines(path)))):
            span = range(node.lineno, (node.end_lineno or 0) + 1) if isinstance(node, ast.FunctionDef) else ()
            if isinstance(node, ast.FunctionDef) and any((path, line) in wanted for line in span):
                yield node


def _functions_at(wanted: set[Line]) -> set[str]:
    return {function.name for function in _holders(wanted)}


def _conditions_in(guess: Guess, wanted: set[Line]) -> set[str]:
    """The names that the branches test, in the functions that hold the lines and in the one that is called."""
    functions = list(_holders(wanted))
    tests = (
        node.test for function in functions for node in ast.walk(function) if isinstance(node, (ast.If, ast.IfExp))
    )
    names = {getattr(part, "attr", getattr(part, "id", "")) for test in tests for part in ast.walk(test)}
    entry = getattr(guess.target, guess.method or "forward") if inspect.isclass(guess.target) else guess.target
    is_indirect = any(function.name != entry.__name__ for function in functions)
    return names | (signatures.names_in(entry) if is_indirect else set())
