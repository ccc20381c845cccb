"""An edit that held, and the result that tells of it."""

from dataclasses import dataclass

from codemods.findings import Finding
from fixgraph.patch import Patch
from fixgraph.report import Result, Status, Traces
from fixgraph.unshown import about_the_comparison
from verifier.baseline import Baseline
from verifier.trace import FaultKind, Run
from verifier.verdict import Verdict
from verifier.words import counted


@dataclass(frozen=True)
class Mended:
    finding: Finding  # in the original's lines
    before: Patch
    after: Patch
    notes: tuple[str, ...]
    baseline: Baseline
    was_hidden: bool  # by a `retain_graph=True` with which the program ran

    def verified(self, run: Run, verdict: Verdict, edits: int) -> Result:
        """`run` had so many edits, this one among them."""
        detail = f"on {', '.join(run.devices)}: {self._at_first}; {counted(run.lead.steps, 'step')} now"
        if edits > 1:
            detail += f" with all {edits} edits"
        detail += f", {verdict.compared}"
        baseline = self.baseline
        traces = Traces(baseline.process, baseline.located, run.like(baseline.process))
        notes = (*self.notes, *about_the_comparison(verdict.match))
        rewrite = self.after.since(self.before)
        return Result(self.finding, Status.VERIFIED, detail, rewrite, verdict.checks, notes, traces=traces)

    def held_back(self) -> Result:
        detail = "another fault still stops the program"
        return Result(self.finding, Status.HELD_BACK, detail, self.after.since(self.before))

    @property
    def _at_first(self) -> str:
        fault = self.baseline.fault
        assert fault is not None
        if fault.kind is FaultKind.GROWTH:
            return "the graph grew with each step before"
        if self.baseline.hidden or not self.baseline.process.failure:
            return f"had wrong gradients in step {fault.step} before"
        return f"failed in step {fault.step} {'without `retain_graph=True`' if self.was_hidden else 'before'}"
