"""A best-first search for a guess that trains. Each failed attempt's error suggests the next guesses."""

from __future__ import annotations

import heapq
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from .attempts import Attempt, Evaluator, Phase
from .correcting.mutations import next_guesses
from .guesses import Guess
from .limits import LARGE_INPUT, LARGEST_INPUT, TooLarge
from .protocol import MOST_TRIES
from .recipe import Recipe
from .signatures import NO_DEFAULT
from .values import WIDTH, Group, tensors_of, with_value

# What a try that gets no further adds to the cost of its changes, and what one that does takes off.
PENALTY, REWARD = 2.0, 3.0
MOST_REPEATS = 3  # of the same error at the same place. Further guesses that end there suggest nothing new
RESERVE = 2  # times the seconds, which a large model gets on top

T = TypeVar("T")


class Search:
    def __init__(self, evaluator: Evaluator, seconds: float) -> None:
        self.evaluator, self.tries = evaluator, 0
        self.tried: set[tuple[object, ...]] = set()
        self.deadline = time.monotonic() + seconds  # one large class must not use up the others' time
        self.reserve = RESERVE * seconds
        self.best: Attempt | None = None
        self.too_large: set[Group | None] = set()
        self.unbuilt: set[tuple[Group | None, bool, bool]] = set()

    @property
    def may_go_on(self) -> bool:
        return self.tries < MOST_TRIES and (self.best is None or time.monotonic() < self.deadline)

    def off_the_clock(self, starts: Iterator[T]) -> Iterator[T]:
        """The examples that give the starts have time limits of their own."""
        while True:
            before = time.monotonic()
            start = next(starts, None)
            self.deadline += time.monotonic() - before
            if start is None:
                return
            yield start

    def _is_new(self, may_be_large: bool, recipe: Recipe) -> bool:
        key = (may_be_large, recipe.build, recipe.call, recipe.before, *(given.code for given in recipe.inputs))
        is_new = key not in self.tried
        self.tried.add(key)
        return is_new

    def starting_at(
        self, start: Guess, share: int, allowed: Callable[[Guess], bool] = lambda _: True
    ) -> Attempt | None:
        outcomes = Counter[str]()
        order, last = itertools.count(), self.tries + share
        start = replace(start, skips_downloads=bool(self.best and self.best.guess.skips_downloads))
        queue, record, lowest = [(0.0, next(order), start)], tuple[int, ...](), 0.0
        if start.instead_of and start.instead_of not in self.too_large:
            return None
        while queue and self.tries < last and self.may_go_on:
            cost, _, guess = heapq.heappop(queue)
            if guess.may_be_large and not allowed(guess):
                self.too_large.add(guess.build)
            construction = guess.build, guess.may_be_large, guess.skips_downloads
            if construction in self.unbuilt or not allowed(guess) or _has_a_large_input(guess):
                continue
            if guess.may_be_large:  # its tries are slow
                self.deadline, self.reserve = self.deadline + self.reserve, 0
            attempt = self.evaluator.attempt(guess, partial(self._is_new, guess.may_be_large))
            if attempt is None:
                continue
            self.tries += 1
            has_room = guess.may_be_large and self.best and isinstance(self.best.error, TooLarge)
            if self.best is None or has_room or attempt.progress > self.best.progress:
                self.best = attempt
            if attempt.phase is Phase.DONE:
                return attempt if guess.may_be_large else self._without_needless(attempt, start)
            if attempt.phase is Phase.BUILDING:
                self.unbuilt.add(construction)
            if isinstance(attempt.error, TooLarge):
                self.too_large.add(guess.build)
            outcomes[outcome := f"{attempt.progress[:3]} {attempt.error}"] += 1
            if outcomes[outcome] > MOST_REPEATS:
                continue
            if attempt.progress > record and outcomes[outcome] == 1:
                record, lowest = attempt.progress, lowest - REWARD
                cost = lowest
            else:
                cost += PENALTY * (1 + (attempt.progress < record) + (outcomes[outcome] > 1))
            for more, following in next_guesses(attempt):
                heapq.heappush(queue, (cost + more, next(order), following))
        return None

    def _without_needless(self, found: Attempt, start: Guess) -> Attempt:
        """Optional arguments that were added on the way are guesses, and no fault should depend on a needless one."""
        for part in ("build", "call"):
            group = getattr(found.guess, part)
            first = getattr(start, part) or (start.recorded_call if part == "call" else None)
            given = {slot.name for slot in first.slots if slot.value is not None} if first else set()
            for index, slot in enumerate(group.slots if group else ()):
                if (
                    slot.value is not None
                    and slot.default is not NO_DEFAULT
                    and slot.options
                    and slot.name not in given
                ):
                    change: dict[str, Any] = {part: with_value(getattr(found.guess, part), (index,), None)}
                    plainer = replace(found.guess, **change)
                    attempt = self.evaluator.attempt(plainer, lambda _: True)
                    found = attempt if attempt and attempt.phase is Phase.DONE and attempt.recipe.inputs else found
        return found


def _has_a_large_input(guess: Guess) -> bool:
    shapes = [tensor.shape for tensor in tensors_of(guess.call)] if guess.call else []
    most = LARGEST_INPUT if guess.may_be_large else LARGE_INPUT
    return any(math.prod(shape) > most or (len(shape) > 1 and shape[0] > WIDTH) for shape in shapes)
