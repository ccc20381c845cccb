"""The loop: run, locate the fault, try the rules' edits, keep the one that holds, until no fault is left."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from codemods.analysis.project import Project
from codemods.engine import diagnose
from codemods.findings import Decline, Finding, Fix
from codemods.source import Place
from fixgraph.files import shown
from fixgraph.observe import observation
from fixgraph.patch import Patch
from verifier.checks import runs
from verifier.errors import CannotRun
from verifier.evidence import Evidence
from verifier.faults import Fault, locate
from verifier.launch import run
from verifier.plan import Plan
from verifier.sandbox import Sandbox
from verifier.trace import Trace
from verifier.verdict import Verdict, judge, require_repeatable

MOST_RUNS = 60
MOST_CANDIDATES = 4  # for one fault
STEPS_PAST_FAILURE = 3


@dataclass(frozen=True)
class Mended:
    finding: Finding  # in the original's lines
    fix: Fix
    summary: tuple[str, ...]
    fault: Fault


class Repair:
    """After `run`: `patch` holds the kept edits, `trace` is their last run, and `stuck` what is left."""

    def __init__(
        self, project: Project, sandbox: Sandbox, steps: int, watched: Sequence[Place], progress: Callable[[str], None]
    ) -> None:
        self.sandbox, self.steps, self.watched, self.progress = sandbox, steps, watched, progress
        self.patch = Patch.empty(project)
        self.mended: list[Mended] = []
        self.verdicts: list[Verdict] = []  # on each of them, from the one run that has them all
        self.stuck: Finding | None = None
        self.errors: list[str] = []
        self.trace = Trace()
        self.runs = 0

    def run(self) -> None:
        self.trace = self._run(self.patch, "running the program")
        fault = self._locate(self.patch, self.trace)
        while fault and not self.stuck:
            fault = self._mend(fault)

    def _plan(self, patch: Patch) -> Plan:
        return Plan(self.steps, patch.files, patch.edits, tuple(map(patch.span, self.watched)))

    def _run(self, patch: Patch, doing: str) -> Trace:
        self._count(doing)
        return run(self.sandbox, self._plan(patch))

    def _count(self, doing: str) -> None:
        self.runs += 1
        self.progress(f"run {self.runs}: {doing}")

    def _locate(self, patch: Patch, trace: Trace) -> Fault | None:
        if trace.failure is None:
            return None
        self.steps = max(self.steps, trace.failed_step + STEPS_PAST_FAILURE)
        self._count(f"locating the fault in step {trace.failed_step}")
        return locate(self.sandbox, self._plan(patch), trace, trace.failure)

    def _mend(self, fault: Fault) -> Fault | None:
        """Keeps the first edit that holds and returns the next fault, or else gets stuck."""
        findings = diagnose(self.patch.project, observation(fault))
        reasons = [findings[0].declined] if findings[0].declined else []
        candidates = [(finding, fix) for finding in findings for fix in finding.fixes]
        for finding, fix in candidates[:MOST_CANDIDATES]:
            try:
                return self._try(finding, fix, fault)
            except Decline as reason:
                reasons.append(str(reason))
            except CannotRun as error:
                reasons = ["the runs gave no verdict on the edit"]
                self.errors.append(str(error))
                break
        self.stuck = self.patch.in_original(replace(findings[0], declined=reasons[0]))
        return None

    def _try(self, finding: Finding, fix: Fix, fault: Fault) -> Fault | None:
        if self.runs >= MOST_RUNS:
            raise Decline(f"fixgraph stops after {MOST_RUNS} runs")
        if not fix.path.is_relative_to(self.sandbox.job.project):
            raise Decline(f"{shown(fix.path)} is outside the project, where a run cannot be shown a patched file")
        patch = self.patch.with_fix(fix)
        trace = self._run(patch, f"verifying an edit to {shown(fix.path)}")
        faults = [*(mended.fault for mended in self.mended), fault]
        tried = f"`{patch.summary[0].strip()}` was tried and rejected"
        verdicts = [judge(Evidence(faults[index], trace, edit, index)) for index, edit in enumerate(patch.edits)]
        for its_fault, verdict in zip(faults, verdicts, strict=True):
            for check in verdict.failed_so_far if trace.failure else verdict.failed:
                if check.compares_numbers:
                    self._count("checking that the program repeats itself")
                    require_repeatable(self.sandbox, its_fault)
                output = f". Its output ends:\n{trace.output}" if trace.crash and check.name == runs.NAME else ""
                raise Decline(f"{tried} by the {check.name} check: {check.evidence}{output}")
        following = self._locate(patch, trace)
        if following and not following.comes_after(fault):
            raise Decline(f"{tried}: the fault is still there")
        self.mended.append(Mended(self.patch.in_original(finding), fix, patch.summary, fault))
        self.patch, self.trace, self.verdicts = patch, trace, verdicts
        return following
