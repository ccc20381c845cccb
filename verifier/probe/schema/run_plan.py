"""What the probe is to do in one run."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from .events import FaultKind, Seed
from .meaning import Meaning
from .places import Span

PLAN_FILE = "plan.pickle"  # in the trace folder. It holds `ProbeSettings`, or None for a run without the probe


@dataclass(frozen=True)
class HarnessProgram:
    """A program that fixgraph wrote. It exists only in the runs."""

    path: Path
    text: str
    line: int  # on which the function that makes the call returns
    arguments: tuple[str, ...]  # that function's variables which the call is given
    spare: tuple[str, ...]  # those whose write an edit may drop
    keeps_graphs: bool  # an attribute that has a graph after a call must keep it


@dataclass(frozen=True)
class OutOfPlace:
    """A statement that now rebinds, or returns, what it used to write to."""

    path: Path
    line: int
    target: str
    returns: bool


@dataclass(frozen=True)
class EditedLines:
    """What one edit does, in the patched files' lines. It decides what the probe watches."""

    statements: tuple[Span, ...]
    repeats_forward: bool = False
    out_of_place: OutOfPlace | None = None
    generated: bool = True  # by a rule. A person may also write branches that no run needs
    optional: bool = False  # it need not run at all
    meaning: str = ""  # the one that it has to equal, if the report names one
    is_chosen: bool = False  # by the user, among edits that each train differently


@dataclass(frozen=True)
class Mode:
    """What stays as the program has it. The first two hide lines and tensors from the probe; the last adds noise."""

    checkpointing: bool = False
    compiling: bool = False
    own_kernels: bool = False


@dataclass(frozen=True)
class Lockstep:
    """The leading run saves the gradients and weights of each update, and each later run goes on from those."""

    folder: Path
    leads: bool
    rounds_otherwise: bool = False  # to show how much of each gradient is rounding


@dataclass(frozen=True)
class Seeding:
    """Gives each random draw a seed of its own, so that two programs may draw in different orders."""

    operations: tuple[str, ...]
    lines: tuple[str, ...]  # the texts that tell draws apart, since both programs have them


@dataclass(frozen=True)
class Plan:
    """One run. Its `window` is the steps that it runs and records."""

    steps: float  # infinite: until the program fails, ends or runs out of time
    files: Mapping[Path, bytes | None] = field(default_factory=dict)  # in place of the user's; None hides one
    edits: tuple[EditedLines, ...] = ()
    watched: tuple[Span, ...] = ()  # further lines, of which the trace should say whether they ran
    mode: Mode = Mode()
    unrecorded: tuple[tuple[float, float], ...] = ()  # from and to which step no numbers are kept
    timeout_factor: float = 1  # times the job's time-out
    awaited: tuple[Span, ...] = ()  # the run ends with the step in which the last of these lines has run
    meanings: tuple[Meaning, ...] = ()  # for a reference
    frozen: tuple[str, ...] = ()  # constants that were unfrozen by accident, and get no gradient
    seeding: Seeding | None = None
    other_clock: bool = False
    lockstep: Lockstep | None = None
    is_compared: bool = True  # or else the Python state is not recorded, which is slow in a large project
    offloads: bool = False  # saved tensors wait in the host's memory
    watches_closely: bool = False  # also in the unrecorded steps, which are otherwise light
    # Only for locating a fault. With torch's own checks out of the way, such a run's numbers mean nothing.
    tolerated: frozenset[FaultKind] = frozenset()  # the program goes on past these
    explained: int | None = None  # the backward pass whose reuse of old graphs is recorded
    derivatives_with_graphs: bool = False
    followed: int | None = None  # the backward pass near which tensors are followed through the statements
    follows_cuts: bool = False  # values are followed out of the graph, and through Python and NumPy
    nudged: tuple[str, float] | None = None  # a leaf, and how far it is moved for a finite difference

    @property
    def window(self) -> tuple[object, ...]:
        return self.steps, self.unrecorded

    @property
    def has_light_steps(self) -> bool:
        """A meaning has to hold in every step, and so does whatever else changes the numbers."""
        return bool(self.unrecorded) and not (
            self.watches_closely or self.meanings or self.frozen or self.seeding or self.offloads or self.mode.compiling
        )

    @property
    def leaves_the_set_up_alone(self) -> bool:
        """Whether all that it changes comes with the first graph, or later."""
        return self.mode == Mode() and not (self.seeding or self.other_clock)

    def records(self, step: int) -> bool:
        return not any(first <= step <= last for first, last in self.unrecorded)

    def covering(self, step: int, ahead: int) -> Plan:
        """A plan that also records this step, and `ahead` steps before and after it."""
        gap = (self.steps + 1, step - ahead - 1)
        if step + ahead <= self.steps:
            return self
        return replace(self, steps=step + ahead, unrecorded=(*self.unrecorded, *[gap] * (gap[0] <= gap[1])))


@dataclass(frozen=True)
class ProbeSettings:
    """All that the probe is told. It arrives with each path as the run sees it."""

    plan: Plan
    project: Path
    harness: HarnessProgram | None
    remote: bool  # the job may run on other machines
    seeds: Mapping[str, Seed]  # in place of those that the program takes from the clock or the like
    slow_seconds: float = math.inf  # a set-up that takes this long is worth saving

    @property
    def watched(self) -> list[Span]:
        """The lines that the tracer has to see."""
        plan = self.plan
        calls = [(self.harness.path, self.harness.line, self.harness.line)] if self.harness else []
        starts = [(frame.path, frame.line, frame.line) for meaning in plan.meanings for frame in meaning.start]
        return [*plan.watched, *plan.awaited, *calls, *starts, *(s for edit in plan.edits for s in edit.statements)]

    @property
    def traces_to_the_end(self) -> bool:
        """Otherwise line tracing stops once each watched line has run."""
        rebinds = any(edit.out_of_place for edit in self.plan.edits)
        return rebinds or bool(self.harness) or any(meaning.start for meaning in self.plan.meanings)
