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
from typing import TypeVar

from .attempts import Attempt, Evaluator, Phase
from .correcting.mutations import next_guesses
from .guesses import Guess
from .limits import LARGE_INPUT, TooLarge
from .protocol import MOST_TRIES
from .recipe import Recipe
from .values import WIDTH, Group, tensors_of

# What a try that gets no further adds to the cost of its changes, and what one that does takes off.
PENALTY, REWARD = 2.0, 3.0
MOST_REPEATS = 3  # of the same error at the same place. Further guesses that end there suggest nothing new

T = TypeVar("T")


class Search:
    def __init__(self, evaluator: Evaluator, seconds: float) -> None:
        self.evaluator, self.tries = evaluator, 0
        self.tried: set[tuple[object, ...]] = set()
        self.deadline = time.monotonic() + seconds  # one large class must not use up the others' time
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
            if (
                (construction := (guess.build, guess.may_be_large, guess.skips_downloads)) in self.unbuilt
                or not allowed(guess)
                or _has_a_large_input(guess)
            ):
                continue
            attempt = self.evaluator.attempt(guess, partial(self._is_new, guess.may_be_large))
            if attempt is None:
                continue
            self.tries += 1
            if self.best is None or attempt.progress > self.best.progress:
                self.best = attempt
            if attempt.phase is Phase.DONE:
                return attempt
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


def _has_a_large_input(guess: Guess) -> bool:
    shapes = [tensor.shape for tensor in tensors_of(guess.call)] if guess.call else []
    return any(math.prod(shape) > LARGE_INPUT or (len(shape) > 1 and shape[0] > WIDTH) for shape in shapes)
