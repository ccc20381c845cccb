"""What a run showed: the events of each process, and the usual questions about them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from verifier.probe.schema import events
from verifier.probe.schema.events import Backward, Event, Fault, FaultKind, Update
from verifier.probe.schema.run_plan import EditedLines
from verifier.record import InCell, LineCoverage, OldTensor, Place, Stack, where

__all__ = ["Backward", "Fault", "FaultKind", "Run", "Trace"]

E = TypeVar("E", bound=Event)


@dataclass
class Trace:
    """The events of one process."""

    rank: int = 0
    launch: int = 0  # a script may start several processes of one rank, one after the other
    log: list[Event] = field(default_factory=list)

    def of(self, kind: type[E]) -> list[E]:
        return [event for event in self.log if isinstance(event, kind)]

    def last(self, kind: type[E]) -> E | None:
        return next((event for event in reversed(self.log) if isinstance(event, kind)), None)

    @cached_property
    def torch_version(self) -> str:
        return start.torch_version if (start := self.last(events.TrainingStarted)) else ""

    @cached_property
    def gpu_present(self) -> bool:
        return any(start.gpu_present for start in self.of(events.TrainingStarted))

    @cached_property
    def steps(self) -> int:
        return done.count if (done := self.last(events.StepsDone)) else 0

    @cached_property
    def stopped(self) -> bool:
        """Whether the probe ended it, because the planned steps were done."""
        return bool(self.last(events.Stopped))

    @cached_property
    def failure(self) -> Fault | None:
        return self.last(Fault)

    @cached_property
    def backwards(self) -> list[Backward]:
        return self.of(Backward)

    @cached_property
    def finished(self) -> list[Backward]:
        return [backward for backward in self.backwards if backward.finished]

    @cached_property
    def leaves(self) -> dict[str, events.Leaf]:
        return {leaf.key: leaf for leaf in self.of(events.Leaf)}

    @cached_property
    def updates(self) -> dict[int, dict[str, Update]]:
        """The updates, keyed by the number of backward passes before them. Several changes of a leaf count as one."""
        found: dict[int, dict[str, Update]] = {}
        for event in self.of(events.LeavesUpdated):
            merged = found.setdefault(event.after, {})
            for key, update in event.updates.items():
                first = merged.get(key, Update(None, None))
                merged[key] = Update(first.gradient or update.gradient, update.value, first.change + update.change)
        # Lockstep has hidden each deviation from the later steps, so it counts even if no update follows.
        for deviation in self.of(events.Deviation):
            following = (after for after in found if after >= deviation.after and deviation.key in found[after])
            merged = found.setdefault(min(following, default=deviation.after), {})
            known = merged.get(deviation.key, Update(None, None))
            merged[deviation.key] = replace(
                known,
                gradient_distance=max(known.gradient_distance, deviation.gradient),
                value_distance=max(known.value_distance, deviation.value),
            )
        return found

    @cached_property
    def checked_by_a_scaler(self) -> set[tuple[int, str]]:
        """Each leaf, with the number of backward passes before that."""
        return {(event.after, key) for event in self.of(events.GradientsChecked) for key in event.keys}

    @cached_property
    def optimizers(self) -> list[Stack]:
        """Where each was given parameters."""
        return [added.stack for added in self.of(events.ParamGroupAdded)]

    @cached_property
    def owned(self) -> dict[int, list[str]]:
        """The leaves of each optimizer that stepped."""
        return {event.optimizer: event.keys for event in self.of(events.OptimizerLeaves)}

    @cached_property
    def optimizer_steps(self) -> list[events.OptimizerStep]:
        return self.of(events.OptimizerStep)

    @cached_property
    def outputs(self) -> list[events.Output]:
        return self.of(events.Output)

    @cached_property
    def operation_dtypes(self) -> list[events.OperationDtypes]:
        return self.of(events.OperationDtypes)

    @cached_property
    def shuffled(self) -> bool:
        return bool(self.last(events.Shuffled))

    @cached_property
    def overwrites(self) -> list[events.Overwrite]:
        return self.of(events.Overwrite)

    @cached_property
    def side_effects(self) -> dict[Stack, Stack]:
        """For each write to an argument, the first place where a caller read the result."""
        return {effect.stack: effect.read_at for effect in reversed(self.of(events.SideEffect))}

    @cached_property
    def reuse(self) -> events.Reuse | None:
        return self.last(events.Reuse)

    @cached_property
    def kept(self) -> tuple[OldTensor, ...]:
        """The tensors that keep the graphs of old steps alive."""
        return leak.old_tensors if (leak := self.last(events.Leak)) else ()

    @cached_property
    def coverage(self) -> LineCoverage:
        return traced.coverage if (traced := self.last(events.StatementsTraced)) else LineCoverage()

    @cached_property
    def ended_unwatched(self) -> bool:
        return bool((watching := self.last(events.WatchingChanged)) and watching.is_light)

    def name(self, key: str) -> str:
        return self.leaves[key].name if key in self.leaves else key

    def learns(self, key: str) -> bool:
        return key in self.leaves and self.leaves[key].learns


@dataclass
class Run:
    traces: list[Trace] = field(default_factory=list)  # of the processes that train: by launch, then by rank
    others: list[Trace] = field(default_factory=list)  # of launchers and data workers
    crash: str = ""  # how it ended, unless normally, by a graph fault or after the planned steps
    timed_out: bool = False
    output: str = ""  # its last lines, without the frames of torch and the probe
    cell_of: Callable[[Path, int], InCell] = field(default=lambda *_: None, compare=False)

    def of(self, kind: type[E]) -> list[E]:
        """From all processes."""
        return [event for trace in (*self.traces, *self.others) for event in trace.of(kind)]

    @cached_property
    def ran(self) -> dict[tuple[Path, int], int]:
        """Each watched line that ran, with the step in which it first did."""
        found: dict[tuple[Path, int], int] = {}
        for trace in (*self.traces, *self.others):
            step = 1
            for event in trace.log:
                if isinstance(event, events.StepsDone):
                    step = event.count + 1
                elif isinstance(event, events.LineRan):
                    found.setdefault((event.path, event.line), step)
        return found

    @cached_property
    def imported(self) -> set[Path]:
        return {path for event in self.of(events.Imported) for path in event.paths}

    @cached_property
    def implied(self) -> set[str]:
        return {difference.name for difference in self.of(events.ImpliedDifference)}

    @cached_property
    def checkpointed(self) -> bool:
        return bool(self.of(events.Checkpointed))

    @cached_property
    def compiled(self) -> bool:
        return bool(self.of(events.Compiled))

    @cached_property
    def probe_error(self) -> str:
        errors = self.of(events.ProbeError)
        return f"at {where(errors[0].stack)}, and not your program: {errors[0].text}" if errors else ""

    def frame(
        self, path: Path, line: int, end_line: int | None = None, column: int | None = None, end: int | None = None
    ) -> Place:
        return Place(path, line, end_line, column, end, self.cell_of(path, line))

    @property
    def lead(self) -> Trace:
        """The process that failed first; or else the first rank of those that trained last."""
        failing = [(trace.failure.backward, trace.rank, trace) for trace in self.traces if trace.failure]
        if failing:
            return min(failing, key=lambda item: item[:2])[2]
        return min(self.traces, key=lambda trace: (-trace.launch, trace.rank), default=Trace())

    def same_process(self, other: Trace) -> Trace:
        """This run's process that has the same launch and rank as `other`."""
        same = (trace for trace in self.traces if (trace.launch, trace.rank) == (other.launch, other.rank))
        return next(same, Trace(other.rank, other.launch))

    @property
    def got_through(self) -> bool:
        return not self.crash and not self.lead.failure

    @property
    def ranks(self) -> int:
        return len({trace.rank for trace in self.traces})

    @property
    def devices(self) -> list[str]:
        return sorted({backward.device for trace in self.traces for backward in trace.backwards})

    @property
    def used_a_gpu(self) -> bool:
        return any(device != "cpu" for device in self.devices)

    def first_step_of(self, path: Path, first: int, last: int) -> int | None:
        return min((self.ran[path, n] for n in range(first, last + 1) if (path, n) in self.ran), default=None)

    def first_steps_of(self, edits: Iterable[EditedLines]) -> list[int]:
        """Of those of their statements that ran."""
        return [step for edit in edits for span in edit.statements if (step := self.first_step_of(*span))]

    def ran_any(self, path: Path, first: int, last: int) -> bool:
        return self.first_step_of(path, first, last) is not None

    def has_ended(self, trace: Trace) -> bool:
        """Whether the program came to its own end without an error."""
        return self.got_through and not (trace.stopped or self.timed_out)
