"""Looks for other ways to build and call a module, which reach lines that the first way does not."""

from __future__ import annotations

import ast
import functools
import linecache
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from . import signatures
from .attempts import Attempt
from .guesses import Guess
from .protocol import Line, SearchRequest
from .search import Search
from .values import Code, Group, Route, changed, slots_in, with_value

MOST_VARIATIONS = 4
SHARE_FOR_A_FINDING, SHARE = 30, 12  # of the tries
# Whoever turns these on has chosen not to train, or to have the input written to.
NOT_FOR_TRAINING = r"in_?place|cache|infer|generat|stream|decod|sampl|export|deploy|fuse|eval|past|script|jit"
ZEROS = ("0", "0.0")

Variation = tuple[Guess, Callable[[Guess], bool]]  # with a test that the change is still there


def further(search: Search, first: Attempt, subject: SearchRequest) -> list[Attempt]:
    found, reached = [first], set(first.lines)
    search.evaluator = replace(search.evaluator, trains=False)  # most variations reach nothing new
    for attempt in found:
        suspected = set(subject.suspected) - reached
        wanted = suspected | set(subject.writes) - reached
        for guess, allowed in _variations(attempt.guess, wanted, bool(suspected)) if wanted else ():
            if wanted <= reached or len(found) > MOST_VARIATIONS:
                break
            varied = search.starting_at(guess, SHARE_FOR_A_FINDING if suspected else SHARE, allowed)
            if varied and varied.lines & wanted - reached:
                found.append(varied)
                reached |= varied.lines
    with_dropout = _with_dropout(first)
    return found + [varied for guess in with_dropout if (varied := search.starting_at(guess, 1))]


def _with_dropout(attempt: Attempt) -> Iterator[Guess]:
    """At a rate of zero, an in-place dropout runs its line and writes nothing."""
    build = attempt.guess.build
    layers = attempt.model.modules() if build else ()
    if build and any(getattr(layer, "inplace", False) and getattr(layer, "p", None) == 0 for layer in layers):
        varied = changed(build, lambda s: Code("0.1") if "drop" in s.name and repr(s.default) in ZEROS else s.value)
        yield replace(attempt.guess, build=varied)


def _variations(guess: Guess, wanted: set[Line], has_findings: bool) -> Iterator[Variation]:
    if guess.build and has_findings and not guess.method:
        methods, holders = signatures.own_methods(guess.target), {function.name for function, _ in _holders(wanted)}
        for name in (name for name in methods if not re.search(NOT_FOR_TRAINING, name)):
            if name in holders or signatures.names_in(methods[name]) & {"forward", *holders}:
                yield replace(guess, method=name, call=None), lambda _: True
    deciding = _conditions_of(wanted) | (_names_on_the_way(guess, wanted) if has_findings else set())
    for part in ("call", "build"):
        group: Group | None = getattr(guess, part)
        for route, slot in slots_in(group) if group else ():
            stem = re.sub(r"^(use|has|with|is)_", "", slot.name)
            matters = any(stem in name for name in deciding) if len(stem) > 2 else stem in deciding
            if group and slot.value is None and matters and not re.search(NOT_FOR_TRAINING, slot.name):
                for option in slot.options[: 4 if isinstance(slot.default, str) else 1]:
                    varied = with_value(group, route, option)
                    other = replace(guess, call=varied) if part == "call" else replace(guess, build=varied)
                    yield other, _keeps(part, route)


def _keeps(part: str, route: Route) -> Callable[[Guess], bool]:
    def test(guess: Guess) -> bool:
        group = getattr(guess, part)
        return group is not None and any(at == route and slot.value is not None for at, slot in slots_in(group))

    return test


@functools.cache
def _functions_in(path: str) -> list[ast.FunctionDef]:
    tree = ast.parse("".join(linecache.getlines(path)))
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]


def _holders(wanted: set[Line]) -> Iterator[tuple[ast.FunctionDef, list[int]]]:
    for path in sorted({path for path, _ in wanted}):
        for function in _functions_in(path):
            if lines := [
                n for file, n in wanted if file == path and function.lineno <= n <= (function.end_lineno or 0)
            ]:
                yield function, lines


def _conditions_of(wanted: set[Line]) -> set[str]:
    """The names that are tested by the branches around the lines, and by those above that may return early."""
    names: set[str] = set()
    for function, lines in _holders(wanted):
        for branch in (node for node in ast.walk(function) if isinstance(node, ast.If)):
            end = function if isinstance(branch.body[-1], ast.Return) else branch
            if any(branch.lineno < line <= (end.end_lineno or 0) for line in lines):
                names |= {getattr(part, "attr", getattr(part, "id", "")) for part in ast.walk(branch.test)}
    return names


def _names_on_the_way(guess: Guess, wanted: set[Line]) -> set[str]:
    """A condition may stand in the caller, or have been given a name above the branch."""
    entry = getattr(guess.target, guess.method or "forward") if guess.build else guess.target
    nodes = (node for function, _ in _holders(wanted) for node in ast.walk(function))
    return signatures.names_in(entry) | {getattr(node, "attr", getattr(node, "id", "")) for node in nodes}
