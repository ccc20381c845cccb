"""Runs in which an edit must change nothing. A harness imposes things that the module's real callers may never do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from codemods.analysis.subjects import function_at
from codemods.findings import Decline
from fixgraph.harness.rigs import Rig
from fixgraph.patch import Patch
from fixgraph.repair import briefly
from verifier.baseline import STEPS_PAST_FAULT, examine
from verifier.checks import runs
from verifier.launch import Runner
from verifier.plan import Plan
from verifier.probe.scout.recipe import GRAPH, Conditions
from verifier.trace import Fault, FaultKind
from verifier.verdict import judge, try_patch

MOST_OTHERS = 4
CALLS_IN_A_ROW = 3


def is_late(fault: Fault) -> bool:
    """Whether it takes a call after a backward."""
    return fault.step > 1 or fault.kind is FaultKind.GROWTH


@dataclass(frozen=True)
class Witnesses:
    base: Runner
    script: Runner | None
    rigs: Sequence[Rig]
    steps: int

    def confirm(self, rig: Rig, conditions: Conditions, before: Patch, after: Patch, fault: Fault) -> None:
        if fault.kind is FaultKind.INERT:
            raise Decline("only a real caller shows whether this derivative is meant to enter a loss")
        for setting, runner in self._without(rig, conditions, fault):
            if problem := _difference(runner, self.steps, before, after, must_train=True):
                raise Decline(f"{setting}, the edit changes what the module does: {problem}")
        for name, runner in self._others(rig, after):
            if problem := _difference(runner, self.steps, before, after, must_train=False):
                raise Decline(f"the edit changes what {name} does: {problem}")

    def _without(self, rig: Rig, conditions: Conditions, fault: Fault) -> Iterator[tuple[str, Runner]]:
        for lifted in conditions:
            rest = tuple(condition for condition in conditions if condition != lifted)
            yield f"without {lifted}", rig.runner(self.base, rest, self.steps + STEPS_PAST_FAULT)
        if is_late(fault):  # its callers may well train through several calls, and start afresh in a way of their own
            graph = (GRAPH,) * ((GRAPH,) in rig.accepted)
            yield "over several calls with one backward", rig.runner(self.base, graph, 1, CALLS_IN_A_ROW)

    def _others(self, rig: Rig, after: Patch) -> Iterator[tuple[str, Runner]]:
        edited = {function_at(after.project, path, line) for path, line, _ in after.edits[-1].statements}
        others = [other for other in self.rigs if other is not rig and other.functions & edited]
        for other in sorted(others, key=lambda other: other.way.size)[:MOST_OTHERS]:
            yield f"`{other.name}`", other.runner(self.base, (), self.steps + STEPS_PAST_FAULT)
        if self.script:
            yield "the training script", self.script


def _difference(runner: Runner, steps: int, before: Patch, after: Patch, must_train: bool) -> str:
    plan = Plan(steps, before.files)
    baseline = examine(runner, plan, runner.run(plan, "running the original for comparison"))
    if baseline.original.crash or not baseline.original.traces:
        return "the original does not run that way, so nothing can be compared" * must_train
    edits = (replace(after.edits[-1], optional=True, generated=False),)
    trial = try_patch(runner, baseline.for_patch(Plan(steps, after.files, edits)), "comparing the edit")
    has_its_own_fault = baseline.original.lead.failure and trial.run.lead.failure and not must_train
    failed = judge(runner, baseline, trial, range(1)).failed_apart_from([runs.NAME] if has_its_own_fault else [])
    return briefly(failed[0].evidence) if failed else ""
