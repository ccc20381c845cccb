"""The loop: run, locate the fault, try the rules' edits, keep the one that holds, until no fault is left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from codemods.analysis.project import Project
from codemods.engine import diagnose
from codemods.findings import Decline, Finding, Fix
from codemods.source import Place
from fixgraph.files import shown
from fixgraph.observe import observation
from fixgraph.patch import Patch
from verifier.baseline import Baseline, examine, locate, search
from verifier.errors import CannotRun
from verifier.faults import first_fault
from verifier.launch import Runner
from verifier.plan import Plan
from verifier.trace import FaultKind, Run
from verifier.verdict import Verdict, judge, try_patch

MOST_RUNS = 60
MOST_CANDIDATES = 4  # for one fault


@dataclass(frozen=True)
class Mended:
    finding: Finding  # in the original's lines
    fix: Fix
    summary: tuple[str, ...]
    baseline: Baseline


class Repair:
    """After `run`: `patch` holds the kept edits, `last` is their last run, and `stuck` or `leak` what is left."""

    def __init__(self, project: Project, runner: Runner, steps: int, watched: Sequence[Place]) -> None:
        self.runner, self.watched = runner, watched
        self.plan, self.patch = Plan(steps), Patch.empty(project)
        self.mended: list[Mended] = []
        self.verdicts: list[Verdict] = []  # on each of them, from the one run that has them all
        self.stuck: Finding | None = None
        self.leak: Finding | None = None  # it changes no number, so it holds no edit back
        self.errors: list[str] = []
        self.last = Run()

    def run(self, until_failure: bool) -> None:
        baseline = self._examine(until_failure)
        while baseline.fault and not self.stuck:
            if baseline.fault.kind is FaultKind.GROWTH:
                self.leak = self.patch.in_original(diagnose(self.patch.project, observation(baseline))[0])
                return
            baseline = self._mend(baseline)
            if until_failure and not self.stuck and not baseline.process.failure:
                baseline = self._examine(until_failure)

    def _plan(self, patch: Patch) -> Plan:
        return replace(self.plan, files=patch.files, watched=tuple(map(patch.span, self.watched)))

    def _examine(self, until_failure: bool) -> Baseline:
        plan = self._plan(self.patch)
        plan, run = search(self.runner, plan) if until_failure else (plan, self.runner.run(plan, "running the program"))
        baseline = examine(self.runner, plan, run)
        self.last = baseline.original
        return baseline

    def _mend(self, baseline: Baseline) -> Baseline:
        """Keeps the first edit that holds and returns what the program does then, or else gets stuck."""
        self.plan = baseline.for_patch(self.plan)
        findings = diagnose(self.patch.project, observation(baseline))
        reasons = [findings[0].declined] if findings[0].declined else []
        candidates = [(finding, fix) for finding in findings for fix in finding.fixes]
        for finding, fix in candidates[:MOST_CANDIDATES]:
            try:
                return self._try(finding, fix, baseline)
            except Decline as reason:
                reasons.append(str(reason))
            except CannotRun as error:
                reasons = ["the runs gave no verdict on the edit"]
                self.errors.append(str(error))
                break
        self.stuck = self.patch.in_original(replace(findings[0], declined=reasons[0]))
        return baseline

    def _try(self, finding: Finding, fix: Fix, baseline: Baseline) -> Baseline:
        if self.runner.count >= MOST_RUNS:
            raise Decline(f"fixgraph stops after {MOST_RUNS} runs")
        if not fix.path.is_relative_to(self.runner.sandbox.job.project):
            raise Decline(f"{shown(fix.path)} is outside the project, where a run cannot be shown a patched file")
        patch = self.patch.with_fix(fix)
        plan = self._plan(patch)
        trial = try_patch(self.runner, replace(plan, edits=patch.edits), f"verifying an edit to {shown(fix.path)}")
        _, next_fault = first_fault(trial.run)
        goes_on = next_fault and next_fault.kind is not FaultKind.GROWTH
        tried, verdicts = f"`{patch.summary[0].strip()}` was tried and rejected", []
        for index, its_baseline in enumerate([*(mended.baseline for mended in self.mended), baseline]):
            verdicts.append(judge(self.runner, its_baseline, trial, range(index, index + 1)))
            for check in verdicts[-1].failed_so_far if goes_on else verdicts[-1].failed:
                raise Decline(f"{tried} by the {check.name} check: {check.evidence}")
        following = locate(self.runner, plan, trial.run)
        if goes_on and not following.comes_after(baseline):
            check = verdicts[-1].failed[0]
            raise Decline(f"{tried} by the {check.name} check: the fault is still there: {check.evidence}")
        self.mended.append(Mended(self.patch.in_original(finding), fix, patch.summary, baseline))
        self.patch, self.last, self.verdicts = patch, trial.run, verdicts
        return following
