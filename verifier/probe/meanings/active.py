"""The meanings that a run is to enact, and the places where each applies."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..instrument.frames import Stack, real_path
from ..instrument.log import Log


def as_stack(places: list[list[Any]]) -> Stack:
    return tuple((real_path(path), line, last, column, end) for path, line, last, column, end in places)


class Sites:
    """Call stacks without their outer frames: a training function may be called from several lines."""

    def __init__(self, stacks: Iterable[list[list[Any]]]) -> None:
        self.stacks = list(map(as_stack, stacks))
        self.answers: dict[int, bool] = {}  # each stack exists once, and for good

    def __contains__(self, stack: Stack) -> bool:
        if id(stack) not in self.answers:
            self.answers[id(stack)] = any(stack[: len(inner)] == inner for inner in self.stacks)
        return self.answers[id(stack)]


class ActiveMeaning:
    """See `verifier.meanings.Meaning`."""

    def __init__(self, log: Log, index: int, fields: dict[str, Any]) -> None:
        self.log, self.index = log, index
        self.kind: str = fields["kind"]
        self.form: str = fields["form"]
        self.made, self.used, self.calls = (Sites(fields[name]) for name in ("made", "used", "calls"))
        self.leaves: list[str] = fields["leaves"]
        self.holders: list[dict[str, Any]] = fields["holders"]
        self.start = as_stack(fields["start"])
        self.variants: list[str] = fields["variants"]

    def has(self, variant: str) -> bool:
        """To be asked only where the answer makes a difference, so that the verifier knows what else to run."""
        self.log.write_if_new((self.index, variant), "variant", meaning=self.index, name=variant)
        return variant in self.variants

    def implies(self, difference: str) -> None:
        """Something that a right patch may do in more than one way, and that is therefore not compared."""
        self.log.write_if_new((self.index, difference), "implied", name=difference)
