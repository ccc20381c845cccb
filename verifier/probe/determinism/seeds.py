"""Logs the seeds that the program chooses, and replaces those that the plan has fixed."""

from __future__ import annotations

import functools
import numbers
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from ..instrument.frames import PROBE, path_of, real_path, text_of
from ..instrument.log import Log
from ..schema.events import Seed, Seeded
from ..schema.places import Place

MOST_PER_LINE = 256  # a data set may seed for each example


class Seeds:
    def __init__(self, log: Log, fixed: Mapping[str, Seed]) -> None:
        self.log, self.fixed = log, fixed
        self.counts: Counter[str] = Counter()
        self.process, self.forks = os.environ.get("RANK") or "0", 0
        os.register_at_fork(before=self._count_fork, after_in_child=self._name_child)

    def _count_fork(self) -> None:
        self.forks += 1

    def _name_child(self) -> None:
        self.process = f"{self.process}.{self.forks}"

    def chosen(self, source: str, value: Seed) -> Seed:
        """The seed to use. `source` names the call in a way that outlasts a patch."""
        self.counts[source] += 1
        key = f"{self.process} {self.counts[source]} {source}"
        value = self.fixed.get(key, value)
        if self.counts[source] <= MOST_PER_LINE:
            self.log.write(Seeded(key, value))
        return value

    def through(self, seed: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a function that takes a seed."""

        @functools.wraps(seed)
        def seeding(*args: Any, **kwargs: Any) -> Any:
            line = _calling_line()
            return seed(*[self._of(line, a) for a in args], **{k: self._of(line, a) for k, a in kwargs.items()})

        return seeding

    def _of(self, line: str, argument: Any) -> Any:
        if not line or not isinstance(argument, (numbers.Integral, float, str)):
            return argument
        value = argument if isinstance(argument, (float, str)) else int(argument)
        return argument if (chosen := self.chosen(line, value)) == value else chosen


def _calling_line() -> str:
    """Empty for torch's own calls, whose seeds come from the program's."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and (real_path(frame.f_code.co_filename).startswith(PROBE) or _module(frame) == "random"):
        frame = frame.f_back
    place = Place(path_of(frame.f_code.co_filename), frame.f_lineno)
    return "" if _module(frame).startswith("torch.") else text_of(place)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
