"""Runs in which an edit must change nothing. A harness imposes things that the module's real callers may never do."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from codemods.findings import Decline
from codemods.harness_targets.trainable import FunctionName, function_at
from fixgraph.harness.module_harness import ModuleHarness, is_late
from fixgraph.patch.stack import Patch
from fixgraph.repair.scripts import ScriptRuns
from fixgraph.repair.unchanged import difference
from verifier.diagnose.baseline import Baseline
from verifier.probe.recipes.recipe import GRAPH, Conditions
from verifier.run.runner import Runner
from verifier.trace import Fault, FaultKind

MOST_OTHERS = 4
CALLS_IN_A_ROW, IN_A_ROW = 3, "over several calls with one backward"


def in_a_row(harness: ModuleHarness, base: Runner) -> Runner:
    """Callers may well train through several calls, and start afresh in a way of their own."""
    return harness.runner(base, (GRAPH,) * ((GRAPH,) in harness.accepted), 1, CALLS_IN_A_ROW)


@dataclass(frozen=True)
class ControlRuns:
    base: Runner
    scripts: ScriptRuns
    callers: Callable[[set[FunctionName]], Iterable[ModuleHarness]]  # the harnesses that run any of these
    steps: int

    def confirm(
        self, harness: ModuleHarness, conditions: Conditions, before: Patch, after: Patch, baseline: Baseline
    ) -> None:
        fault = baseline.fault
        assert fault is not None
        if fault.kind is FaultKind.INERT or baseline.graphless:
            raise Decline("only a real caller shows whether this derivative is meant to enter a loss")
        for setting, runner in self._without(harness, conditions, fault):
            if problem := difference(runner, self.steps, before, after, must_train=True):
                raise Decline(f"{setting}, the edit changes what the module does: {problem}")
        for name, runner in (*self._with_a_graph(harness, conditions, fault), *self._others(harness, after)):
            if problem := difference(runner, self.steps, before, after, must_train=False):
                raise Decline(f"the edit changes what {name} does: {problem}")
        self.scripts.confirm(None, before, after, baseline)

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
        others = [other for other in self.callers(set(filter(None, edited))) if other is not harness]
        for other in sorted(others, key=lambda other: other.working.size)[:MOST_OTHERS]:
            yield f"`{other.name}`", other.runner(self.base, (), self.steps)
