"""A meaning that this run applies, and the call sites at which it applies."""

from __future__ import annotations

from collections.abc import Iterable

from ..instrument.log import Log
from ..schema.events import ImpliedDifference, VariantMattered
from ..schema.meaning import Meaning
from ..schema.places import Stack


class Sites:
    """Call stacks without their outer frames: a training function may be called from several lines."""

    def __init__(self, stacks: Iterable[Stack]) -> None:
        self.stacks = list(stacks)
        self.answers: dict[int, bool] = {}  # each stack exists once, and for good

    def __contains__(self, stack: Stack) -> bool:
        if id(stack) not in self.answers:
            self.answers[id(stack)] = any(stack[: len(inner)] == inner for inner in self.stacks)
        return self.answers[id(stack)]


class ActiveMeaning:
    """One of the plan's meanings, with fast tests for its places and a way to report back."""

    def __init__(self, log: Log, index: int, planned: Meaning) -> None:
        self.log, self.index, self.planned = log, index, planned
        self.kind, self.form = planned.kind, planned.form
        self.made, self.used, self.calls = Sites(planned.made), Sites(planned.used), Sites(planned.calls)

    def has(self, variant: str) -> bool:
        """Whether the variant is on. Ask only where it matters: the verifier then also runs the other way."""
        self.log.write_if_new(VariantMattered(self.index, variant), (self.index, variant))
        return variant in self.planned.variants

    def implies(self, difference: str) -> None:
        """Logs something that right patches may do in several ways, and that is therefore not compared."""
        self.log.write_if_new(ImpliedDifference(difference), difference)
