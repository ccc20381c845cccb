"""The guesses that a search starts from: first what the project's examples did, and then what the names suggest."""

from __future__ import annotations

import dis
import inspect
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from . import signatures
from .guesses import Guess
from .guessing import constructors, shrinking
from .recording.recorder import Recording
from .values import SIDE, Group, Random, Slot, Value, changed, following, render, tensors_of

# Of the tries, so that some are left for the other starts.
RECORDED_SHARE, FIRST_SHARE, LATER_SHARE = 2, 700, 40
MOST_RECORDINGS = 5
QUICK_INPUT = 1 << 14  # elements
NOT_COMPUTING = r"save|load|push|(^|_)log(?!_(prob|lik|dens))(_|$)|send|export|reset|init|^set_|^update"

Start = tuple[Guess, int]


def starts(target: Any, recordings: Iterable[Recording]) -> Iterator[Start]:
    """An example of another method than `forward` gives only the constructor's arguments at first."""
    build = constructors.construction(target) if isinstance(target, type) else None
    methods = [""] if not build or _has_forward(target) else _computing_methods(target) or [""]
    of_other_methods: list[Start] = []
    for _, recording in zip(range(MOST_RECORDINGS), recordings):
        recorded = build and recording.build and following(build, recording.build)
        guess = Guess(target, recorded, recording.method or methods[0], origin=recording.origin)
        called = [replace(guess, recorded_call=call) for call in _calls(recording)]
        if recording.method and "" in methods:
            of_other_methods += _in_each_size(called, RECORDED_SHARE)
            called = []
        yield from _in_each_size(called, RECORDED_SHARE) or _in_each_size(
            [replace(guess, method=methods[0])], LATER_SHARE
        )
    yield Guess(target, build, methods[0]), FIRST_SHARE
    yield from of_other_methods
    yield from ((Guess(target, build, method), LATER_SHARE) for method in methods[1:])


def _in_each_size(guesses: list[Guess], share: int) -> list[Start]:
    """The search skips the later ones unless the first is too large."""
    found = [(guess, share) for guess in guesses]
    if guesses and (build := guesses[0].build):
        smaller = shrinking.versions(build)
        for size, large in (*((size, large) for large in (False, True) for size in smaller), (build, True)):
            for guess in guesses:
                call = guess.recorded_call and shrinking.to_fit(guess.recorded_call, build, size)
                found += [(replace(guess, build=size, recorded_call=call, may_be_large=large, instead_of=build), share)]
    return found


def _calls(recording: Recording) -> Iterator[Group]:
    """With smaller tensors if they are large, and as recorded. Each also with the very numbers of the small ones."""
    calls = [call] if (call := recording.call) else []
    if call and sum(math.prod(tensor.shape) for tensor in tensors_of(call)) > QUICK_INPUT:
        settled = set(map(int, re.findall(r"\d+", render(recording.build)))) if recording.build else set()
        calls = [*(_smaller(call, settled, longest) for longest in (SIDE, 4 * SIDE)), call]
    return iter(dict.fromkeys(version for call in calls for version in (call, changed(call, _exact))))


def _smaller(call: Group, settled: set[int], longest: int) -> Group:
    """A size that the constructor was given is a width, which has to stay."""

    def cut(slot: Slot) -> Value | None:
        if not isinstance(slot.value, Random) or slot.value.maker.startswith("exact"):
            return slot.value
        shape = tuple(size if size in settled else min(size, longest) for size in slot.value.shape)
        return slot.value if shape == slot.value.shape else replace(slot.value, shape=shape, exact="")

    return changed(call, cut)


def _exact(slot: Slot) -> Value | None:
    tensor = slot.value
    is_random = isinstance(tensor, Random) and tensor.exact and not tensor.maker.startswith("exact")
    return replace(tensor, maker="exact") if isinstance(tensor, Random) and is_random else tensor


def _has_forward(cls: Any) -> bool:
    """One that can only raise, as torch's own does, tells its callers to use another method."""
    code = getattr(inspect.unwrap(cls.forward), "__code__", None)
    returns = not code or any(step.opname.startswith("RETURN") for step in dis.get_instructions(code))
    return returns or "__call__" in vars(cls)


def _computing_methods(cls: type) -> list[str]:
    methods = signatures.own_methods(cls).items()
    return [
        name for name, method in methods if signatures.of_function(method)[1:] and not re.search(NOT_COMPUTING, name)
    ]
