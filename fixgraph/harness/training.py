"""Trains each rig under the probe, from the mildest conditions up, and repairs what shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from codemods.findings import Finding
from codemods.harness_targets.selection import function_at
from fixgraph.errors import FixgraphError
from fixgraph.harness.control_runs import Witnesses
from fixgraph.harness.module_harness import PROGRAM, Rig, is_late
from fixgraph.jobs.user import Answer
from fixgraph.patch.stack import Patch
from fixgraph.project.options import Options
from fixgraph.repair import results
from fixgraph.repair.loop import Repair
from fixgraph.report.model import Result
from verifier.errors import CannotRun
from verifier.plan import Plan
from verifier.probe.recipes.recipe import Conditions
from verifier.record import Label, Place
from verifier.run.runner import Runner
from verifier.trace import Fault, FaultKind, Run
from verifier.trace.first_fault import first_fault

UP_TO_THE_CALLER = (
    "the module offers no reset, and only its callers know where a batch ends. Name a training script after `--`"
)


@dataclass(frozen=True)
class Shown:
    """A fault that a harness showed."""

    result: Result
    rig: Rig
    conditions: Conditions
    fault: Fault


class Training:
    def __init__(self, patch: Patch, witnesses: Witnesses, watched: Sequence[Place], options: Options) -> None:
        self.patch, self.witnesses, self.watched, self.options = patch, witnesses, watched, options
        self.shown: list[Shown] = []
        self.reached: set[Place] = set()  # of `watched`, by runs that got through
        self.implicated: set[Place] = set()  # of `watched`, in a fault that some run has shown
        self.sound: list[Rig] = []  # they train without a fault, as the code is now
        self.unusable: dict[Rig, str] = {}
        self.errors: list[str] = []
        self.last: Run | None = None  # that showed an edit to hold, or else the first
        self._cleanliness: dict[tuple[Rig, Conditions], tuple[Patch, bool]] = {}

    def train(self, rig: Rig) -> None:
        try:
            if all(self._climb(rig, ladder) for ladder in rig.ladders):
                self.sound.append(rig)
        except (CannotRun, FixgraphError) as error:
            self.unusable[rig] = str(error).splitlines()[0]
            self.errors += [f"`{rig.name}` has a graph fault that could not be looked into: {error}"] * bool(rig.faulty)

    def _climb(self, rig: Rig, ladder: list[Conditions]) -> bool:
        """False once a fault stays. What trains under all conditions at once needs no run for each."""
        for conditions in ladder:
            is_covered = conditions not in rig.faulty or ladder[-1] in rig.faulty
            if not (is_covered and self._is_clean(rig, ladder[-1])) and not self._repair(rig, conditions):
                return False
        return True

    def _runner(self, rig: Rig, conditions: Conditions) -> Runner:
        return rig.runner(self.witnesses.base, conditions, self.options.steps)

    def _is_clean(self, rig: Rig, conditions: Conditions) -> bool:
        patch, is_clean = self._cleanliness.get((rig, conditions), (None, False))
        if patch is self.patch or (conditions in rig.faulty and not self.patch.files):
            return is_clean
        plan = Plan(self.options.steps, self.patch.files, watched=tuple(map(self.patch.span, self.watched)))
        run = self._runner(rig, conditions).run(plan, "training")
        if is_clean := run.got_through and bool(run.traces) and first_fault(run)[1] is None:
            self._accept(run, self.patch)
        self._cleanliness[rig, conditions] = self.patch, is_clean
        return is_clean

    def _accept(self, run: Run, patch: Patch) -> None:
        results.require_evidence(run, self.options.device, "the harness")
        self.reached.update(place for place in self.watched if run.ran_any(*patch.span(place)))
        self.last = self.last if self.last and patch is self.patch else run
        self.patch = patch

    def _repair(self, rig: Rig, conditions: Conditions) -> bool:
        confirm = partial(self.witnesses.confirm, rig, conditions)
        ask = partial(self._ask, rig, conditions)
        runner, steps = self._runner(rig, conditions), self.options.steps
        repair = Repair(self.patch, runner, steps, [[place] for place in self.watched], ask, confirm=confirm)
        repair.run(until_failure=False)
        if repair.last.crash or not repair.last.traces:
            if not conditions:
                raise CannotRun(f"under the probe, its harness {repair.last.crash or 'ran no backward'}")
            return True  # it refuses the condition, in a step that the scout did not come to
        self.errors += repair.errors
        self.implicated.update(place for place in self.watched if results.is_implicated(repair, place))
        if not repair.stuck:
            patch = repair.patch if repair.mended else self.patch
            self._accept(repair.last, patch)
        faults = [*(mended.baseline.fault for mended in repair.mended), first_fault(repair.last)[1]]
        for result, fault in zip(results.observed(repair), faults, strict=False):
            assert fault is not None
            # Whether a derivative enters the loss is the harness's own doing, unless torch objects.
            if fault.kind is not FaultKind.INERT:
                self.shown.append(Shown(self._told(result, rig, conditions, fault), rig, conditions, fault))
        return not repair.stuck and not repair.leak

    def _ask(self, rig: Rig, conditions: Conditions, result: Result) -> Answer:
        return self.options.author.answer(self.patch.original, self._told(result, rig, conditions, None))

    def _told(self, result: Result, rig: Rig, conditions: Conditions, fault: Fault | None) -> Result:
        if result.choices:
            result = replace(result, detail=UP_TO_THE_CALLER)
        return replace(
            result, finding=self._in_the_users_lines(result.finding, rig), harness=rig.trained(conditions, fault)
        )

    def _in_the_users_lines(self, finding: Finding, rig: Rig) -> Finding:
        folder = self.witnesses.base.sandbox.job.project / PROGRAM.parent
        labels = [label for label in (finding.at, *finding.labels) if label.place.path.parent != folder]
        definition = rig.question.definition
        at, *others = labels or [Label(Place(definition.source.path, getattr(definition.node, "lineno", 1)), "trained")]
        return replace(finding, at=at, labels=tuple(others), choices=())

    def is_tended(self, shown: Shown) -> Rig | None:
        """A module that contains the one with the fault, and starts its state afresh."""
        place = shown.result.finding.at.place
        function = function_at(self.patch.original, place.path, place.line)
        larger = (rig for rig in self.sound if function in rig.functions and rig.way.size > shown.rig.way.size)
        return next(larger, None) if shown.result.remains and is_late(shown.fault) else None
