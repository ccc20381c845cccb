"""Runs in which an edit must change nothing. A harness imposes things that the module's real callers may never do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from codemods.findings import Decline
from codemods.harness_targets.trainable import function_at
from fixgraph.harness.module_harness import ModuleHarness, is_late
from fixgraph.patch.stack import Patch
from fixgraph.repair.trials import briefly
from verifier.checks import runs
from verifier.compare.reference_runs import References
from verifier.diagnose.baseline import Baseline, examine
from verifier.plan import EditedLines, Plan
from verifier.probe.recipes.recipe import GRAPH, Conditions
from verifier.run.runner import Runner
from verifier.trace import Fault, FaultKind, Run
from verifier.verdict import Verdict, judge, try_patch

MOST_OTHERS = 4
CALLS_IN_A_ROW, IN_A_ROW = 3, "over several calls with one backward"

Files = Mapping[Path, bytes | None]


def in_a_row(harness: ModuleHarness, base: Runner) -> Runner:
    """Callers may well train through several calls, and start afresh in a way of their own."""
    return harness.runner(base, (GRAPH,) * ((GRAPH,) in harness.accepted), 1, CALLS_IN_A_ROW)


@dataclass(frozen=True)
class ControlRuns:
    base: Runner
    script: Runner | None
    harnesses: Sequence[ModuleHarness]
    steps: int

    def confirm(
        self, harness: ModuleHarness, conditions: Conditions, before: Patch, after: Patch, baseline: Baseline
    ) -> None:
        fault = baseline.fault
        assert fault is not None
        if fault.kind is FaultKind.INERT or baseline.graphless:
            raise Decline("only a real caller shows whether this derivative is meant to enter a loss")
        for setting, runner in self._without(harness, conditions, fault):
            if problem := _difference(runner, self.steps, before, after, must_train=True):
                raise Decline(f"{setting}, the edit changes what the module does: {problem}")
        for name, runner in (*self._with_a_graph(harness, conditions, fault), *self._others(harness, after)):
            if problem := _difference(runner, self.steps, before, after, must_train=False):
                raise Decline(f"the edit changes what {name} does: {problem}")

    def _without(self, harness: ModuleHarness, conditions: Conditions, fault: Fault) -> Iterator[tuple[str, Runner]]:
        for lifted in conditions:
            rest = tuple(condition for condition in conditions if condition != lifted)
            yield f"without {lifted}", harness.runner(self.base, rest, self.steps)
        if is_late(fault):
            yield IN_A_ROW, in_a_row(harness, self.base)

    def _with_a_graph(
        self, harness: ModuleHarness, conditions: Conditions, fault: Fault
    ) -> Iterator[tuple[str, Runner]]:
        """A detach may cut off the layers before the module, and plain inputs have none."""
        if fault.kind is FaultKind.SECOND_BACKWARD and not is_late(fault) and (GRAPH, *conditions) in harness.accepted:
            runner = harness.runner(self.base, (GRAPH, *conditions), self.steps)
            yield f"`{harness.name}`, given {GRAPH},", runner

    def _others(self, harness: ModuleHarness, after: Patch) -> Iterator[tuple[str, Runner]]:
        edited = {function_at(after.project, path, line) for path, line, _ in after.edits[-1].statements}
        others = [other for other in self.harnesses if other is not harness and other.functions & edited]
        for other in sorted(others, key=lambda other: other.working.size)[:MOST_OTHERS]:
            yield f"`{other.name}`", other.runner(self.base, (), self.steps)
        if self.script:
            yield "the training script", self.script


@dataclass(frozen=True)
class ComparedRuns:
    baseline: Baseline
    run: Run  # of the patched code
    verdict: Verdict

    @property
    def fails_either_way(self) -> bool:
        return bool(self.baseline.original.lead.failure and self.run.lead.failure)


def compare(
    runner: Runner, steps: int, before: Files, after: Files, edits: Sequence[EditedLines]
) -> ComparedRuns | None:
    """None if the original does not train that way. No edit has to run."""
    plan = Plan(steps, before)
    baseline = examine(runner, plan, runner.run(plan, "running the original for comparison"))
    if baseline.original.crash or not baseline.original.traces:
        return None
    optional = tuple(replace(edit, optional=True, generated=False) for edit in edits)
    trial = try_patch(runner, baseline.for_patch(Plan(steps, after, optional)), "running the patched code")
    [verdict] = judge(References(runner, baseline), trial, [(baseline, range(len(edits)))])
    return ComparedRuns(baseline, trial.run, verdict)


def _difference(runner: Runner, steps: int, before: Patch, after: Patch, must_train: bool) -> str:
    compared = compare(runner, steps, before.files, after.files, after.edits[-1:])
    if compared is None:
        return "the original does not run that way, so nothing can be compared" * must_train
    failed = compared.verdict.failed_apart_from([runs.NAME] if compared.fails_either_way and not must_train else [])
    return briefly(failed[0].evidence) if failed else ""
