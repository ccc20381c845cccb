"""Looks for other ways to build and call a module, which reach lines that the first way does not."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice

from . import signatures
from .attempts import Attempt
from .guesses import Guess
from .limits import SECONDS_PER_SEARCH
from .protocol import Line, SearchRequest
from .recording.recorder import NOT_FOR_TRAINING
from .search import Search
from .starts import Start
from .syntax_trees import functions_in, identifiers
from .values import Code, Group, Route, changed, slots_in, with_value

MOST_VARIATIONS, MOST_OTHER_STARTS = 4, 3
SHARE_FOR_A_FINDING, SHARE = 30, 12  # of the tries
ZEROS = ("0", "0.0")

Variation = tuple[Guess, Callable[[Guess], bool]]  # with a test that the change is still there


def further(search: Search, first: Attempt, subject: SearchRequest, starts: Iterator[Start]) -> list[Attempt]:
    """`starts` are those that the search did not need for the first way."""
    found, reached = [first], set(first.lines)
    search.evaluator = replace(search.evaluator, trains=False)  # most variations reach nothing new
    for attempt in found:
        suspected = set(subject.suspected) - reached
        wanted = suspected | set(subject.writes) - reached
        others = ((guess, lambda _: True) for guess, _ in islice(starts, None if suspected else MOST_OTHER_STARTS))
        for guess, allowed in chain(_variations(attempt.guess, wanted, bool(suspected)), others) if wanted else ():
            if wanted <= reached or len(found) > MOST_VARIATIONS or not search.may_go_on:
                break
            varied = search.starting_at(guess, SHARE_FOR_A_FINDING if suspected else SHARE, allowed)
            if varied and varied.lines & wanted - reached:
                found.append(varied)
                reached |= varied.lines
    search.deadline += SECONDS_PER_SEARCH
    with_dropout = [varied for guess in _with_dropout(first) if (varied := search.starting_at(guess, 1))]
    most = max(found, key=lambda attempt: len(attempt.lines.intersection([*subject.suspected, *subject.writes])))
    return [*found, *with_dropout, *islice(_with_more_trained(search, most), 1)]


def _with_more_trained(search: Search, attempt: Attempt) -> Iterator[Attempt]:
    """A flag may make a frozen weight learn. That is how its users would meet a fault of that weight."""
    build = attempt.guess.build
    for index, slot in enumerate(build.slots if build and attempt.recipe.has_frozen else ()):
        if (
            build
            and slot.value is None
            and isinstance(slot.default, bool)
            and not re.search(NOT_FOR_TRAINING, slot.name)
        ):
            flipped = replace(attempt.guess, build=with_value(build, (index,), Code(str(not slot.default))))
            if (varied := search.starting_at(flipped, 1)) and _frozen(varied) < _frozen(attempt):
                yield varied


def _frozen(attempt: Attempt) -> set[str]:
    return {name for name, weight in attempt.model.named_parameters() if not weight.requires_grad}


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


def _holders(wanted: set[Line]) -> Iterator[tuple[ast.FunctionDef, list[int]]]:
    for path in sorted({path for path, _ in wanted}):
        for function in functions_in(path):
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
                names |= identifiers(branch.test)
    return names


def _names_on_the_way(guess: Guess, wanted: set[Line]) -> set[str]:
    """A condition may stand in the caller, or have been given a name above the branch."""
    entry = getattr(guess.target, guess.method or "forward") if guess.build else guess.target
    return signatures.names_in(entry) | identifiers(*(function for function, _ in _holders(wanted)))
