"""Looks for a guess that trains. It goes on from the try that got furthest, with the cheapest change first."""

from __future__ import annotations

import heapq
import itertools
import math
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from . import constructors, signatures
from .attempts import Attempt, Bench, Stage
from .changes import next_guesses
from .guesses import Guess
from .limits import LARGE_INPUT, SECONDS_PER_SEARCH
from .protocol import MOST_TRIES, Example
from .recipe import Recipe
from .values import WIDTH, Code, Group, Slot, parsed, tensors_of

# Of the tries, so that the other starts get their turn.
FIRST_SHARE, LATER_SHARE = 100, 20
# What a try that gets no further adds to the cost of its changes, and what one that does takes off.
PENALTY, REWARD = 2.0, 3.0
CHORES = r"save|load|push|log|send|export|reset|init|^set_|^update"


class Search:
    def __init__(self, bench: Bench, tries: int = 0) -> None:
        self.bench, self.tries = bench, tries
        self.tried: set[tuple[object, ...]] = set()
        self.deadline = time.monotonic() + SECONDS_PER_SEARCH  # one large class must not use up the others' time
        self.best: Attempt | None = None

    def _is_new(self, roomy: bool, recipe: Recipe) -> bool:
        key = (roomy, recipe.build, recipe.call, recipe.before, *(given.code for given in recipe.inputs))
        is_new = key not in self.tried
        self.tried.add(key)
        return is_new

    def starting_at(
        self, start: Guess, share: int, allowed: Callable[[Guess], bool] = lambda _: True
    ) -> Attempt | None:
        order, last = itertools.count(), min(MOST_TRIES, self.tries + share)
        queue, record, lowest = [(0.0, next(order), start)], (-1, 0), 0.0
        unbuilt: set[tuple[Group | None, bool]] = set()
        while queue and self.tries < last and (self.best is None or time.monotonic() < self.deadline):
            cost, _, guess = heapq.heappop(queue)
            if (guess.build, guess.roomy) in unbuilt or not allowed(guess) or _has_a_large_input(guess):
                continue
            attempt = self.bench.attempt(guess, partial(self._is_new, guess.roomy))
            if attempt is None:
                continue
            self.tries += 1
            if self.best is None or attempt.progress > self.best.progress:
                self.best = attempt
            if attempt.stage is Stage.DONE:
                return attempt
            if attempt.stage is Stage.BUILDING:
                unbuilt.add((guess.build, guess.roomy))
            if attempt.progress > record:
                record, lowest = attempt.progress, lowest - REWARD
                cost = lowest
            else:
                cost += PENALTY * (1 if attempt.progress == record else 2)
            for more, changed in next_guesses(attempt, self.bench.known):
                heapq.heappush(queue, (cost + more, next(order), changed))
        return None

    def find(self, target: Any, examples: list[Example]) -> Attempt | None:
        for index, start in enumerate(_starts(target, examples, self.bench)):
            if found := self.starting_at(start, LATER_SHARE if index else FIRST_SHARE):
                return found
        return None


def _has_a_large_input(guess: Guess) -> bool:
    shapes = [tensor.shape for tensor in tensors_of(guess.call)] if guess.call else []
    return any(math.prod(shape) > LARGE_INPUT or (len(shape) > 1 and shape[0] > WIDTH) for shape in shapes)


def _starts(target: Any, examples: list[Example], bench: Bench) -> Iterator[Guess]:
    if not isinstance(target, type):
        yield Guess(target, None)
        return
    build = constructors.construction(target, bench.known)
    followed = [_following(build, example) for example in examples]
    build = replace(build, slots=tuple(_with_examples(slot, followed) for slot in build.slots))
    methods = [""] if _has_forward(target) else _computing_methods(target) or [""]
    yield from (Guess(target, given, methods[0]) for given in (build, *followed))
    yield from (Guess(target, build, method) for method in methods[1:])


def _has_forward(cls: Any) -> bool:
    return cls.forward is not nn.Module.forward or "__call__" in vars(cls)


def _computing_methods(cls: type) -> list[str]:
    methods = signatures.own_methods(cls).items()
    return [name for name, method in methods if signatures.of_function(method)[1:] and not re.search(CHORES, name)]


def _following(build: Group, example: Example) -> Group:
    given = dict(zip((slot.name for slot in build.slots), example.arguments)) | example.keywords
    values = {name: parsed(text, tuple(example.imports)) for name, text in given.items() if text is not None}
    slots = [replace(slot, value=values.pop(slot.name, slot.value)) for slot in build.slots]
    further = [Slot(name, value) for name, value in values.items() if build.is_open]
    return replace(build, slots=(*slots, *further))


def _with_examples(slot: Slot, examples: list[Group]) -> Slot:
    """A number or an object is better guessed small. Any other value is better taken from the project."""
    seen = [s.value for example in examples for s in example.slots if s.name == slot.name and s.value != slot.value]
    values = [value for value in seen if value is not None]
    words = [value for value in values if isinstance(value, Code) and not value.text.isdigit()]
    first = words[0] if words and isinstance(slot.value, Code) else slot.value
    return replace(slot, value=first, options=(*values, *slot.options))
