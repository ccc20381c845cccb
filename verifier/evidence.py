"""What a check is given, and what it answers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from verifier.baseline import Baseline
from verifier.horizon import Meeting, horizon
from verifier.numbers import Comparison, compare
from verifier.plan import Edit
from verifier.trace import Run, Trace


class Outcome(StrEnum):
    HELD = "held"
    FAILED = "failed"
    NOT_APPLICABLE = "does not apply"


Answer = tuple[Outcome, str]


@dataclass(frozen=True)
class Trial:
    """The runs of a patched program."""

    run: Run
    edits: tuple[Edit, ...]
    checkpointed: Run | None = None  # with the wrappers that the run went without
    compiled: Run | None = None


@dataclass(frozen=True)
class Evidence:
    """About one process."""

    baseline: Baseline
    trial: Trial
    judged: range  # which of the trial's edits
    original: Trace
    again: Trace | None = None  # a second run of the reference, made if numbers differed

    @property
    def edits(self) -> Mapping[int, Edit]:
        return {index: self.trial.edits[index] for index in self.judged}

    @cached_property
    def patched(self) -> Trace:
        return self.trial.run.like(self.original)

    @cached_property
    def reference(self) -> Trace:
        lenient = self.baseline.reference.like(self.original)
        return lenient if len(lenient.finished) >= len(self.original.finished) else self.original

    @property
    def _shares_the_fault(self) -> bool:
        return bool(self.baseline.fault) and self.original.turn == self.baseline.process.turn

    @property
    def start(self) -> int:
        """How many passes the original gets right."""
        passes = len(self.original.finished)
        return min(passes, self.baseline.fault.backward) if self.baseline.fault and self._shares_the_fault else passes

    @cached_property
    def meeting(self) -> Meeting | None:
        """The pass from which on the reference's numbers are not the ones to aim at."""
        return horizon(self.reference, self.start) if self._shares_the_fault else None

    @property
    def until(self) -> int | None:
        # Ranks share their gradients, so one that goes wrong takes the others along.
        meetings = (self.meeting, self.baseline.horizon) if self._shares_the_fault else ()
        return min((meeting.index for meeting in meetings if meeting), default=None)

    @cached_property
    def noise(self) -> Comparison:
        return compare(self.reference, self.again, self.until, self.start) if self.again else Comparison()

    @cached_property
    def comparison(self) -> Comparison:
        at_least = self.start if self._shares_the_fault else 0
        return compare(self.reference, self.patched, self.until, at_least, self.noise.gaps)

    def partner(self, index: int) -> int | None:
        """The patched run's pass that stands for one of the reference's, up to the first not compared."""
        partners = self.comparison.partners
        found = partners.get(index, partners.get(index - 1, math.inf if index else -1) + 1)
        return int(found) if found < len(self.patched.finished) else None

    @cached_property
    def given_up(self) -> set[str]:
        names = {name for edit in self.trial.edits for name in edit.gives_up}
        return {key for key, leaf in self.reference.leaves.items() if leaf.name in names}

    def learns(self, key: str) -> bool:
        """Whether the leaf is trained, by what any of the runs saw."""
        return any(trace.learns(key) for trace in (self.original, self.reference, self.patched))
