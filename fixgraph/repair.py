"""The loop: run, locate the fault, try the rules' edits, keep the one that holds, until no fault is left."""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from codemods.engine import diagnose
from codemods.findings import Choice, Decline, Finding, Fix
from codemods.retention import without_retention
from codemods.source import Place
from fixgraph.author import REFUSED, Answer
from fixgraph.files import shown
from fixgraph.mended import Mended
from fixgraph.notebook_job import cells_still_to_train
from fixgraph.observe import observation, places
from fixgraph.past_the_window import hazards_ahead, judged_to_the_readers
from fixgraph.patch import Patch
from fixgraph.report import Result, Status
from verifier import retention
from verifier.baseline import Baseline, examine, locate, look_ahead, search
from verifier.checks import enough, needed, runs, steady
from verifier.errors import CannotRun
from verifier.evidence import Trial
from verifier.faults import first_fault
from verifier.frames import Stack
from verifier.launch import Runner
from verifier.plan import Plan, Span
from verifier.references import References
from verifier.trace import FaultKind, Run
from verifier.verdict import Verdict, judge, try_patch

REJECTED = "was tried and rejected by the"
MOST_RUNS = 60
MOST_CANDIDATES = 6  # for one fault
# While another fault stops the program, these checks cannot hold yet.
OPEN_UNTIL_THE_END = (runs.NAME, enough.NAME, needed.NAME)


@dataclass(frozen=True)
class Held:
    """An edit that the checks accept, before the author has had a say."""

    mended: Mended
    verdicts: list[Verdict]  # on the earlier edits too
    run: Run
    following: Baseline  # what the program does then

    @property
    def result(self) -> Result:
        if not self.verdicts[-1].failed:
            return self.mended.verified(self.run, self.verdicts[-1], len(self.verdicts))
        detail = "it holds so far, but another fault stops the program. Only a set that gets through is written"
        return replace(self.mended.held_back(), detail=detail, notes=self.mended.notes)


class Repair:
    """After `run`: `patch` holds the kept edits, `last` is their last run, and `stuck` or `leak` what is left."""

    def __init__(
        self,
        patch: Patch,
        runner: Runner,
        steps: int,
        hazards: Sequence[Sequence[Place]],
        ask: Callable[[Result], Answer],
        state: str | None = None,
        confirm: Callable[[Patch, Patch, Baseline], None] = lambda *_: None,
    ) -> None:
        """`hazards` are the places of each finding from the source. `confirm` is shown the code before and after
        each edit that holds, and may still decline it."""
        self.runner, self.hazards, self.state, self.confirm = runner, hazards, state, confirm
        self.ask = ask
        self.plan, self.patch = Plan(steps), replace(patch, edits=())
        self.told = self.patch  # the edits that `mended` accounts for
        self.mended: tuple[Mended, ...] = ()
        self.verdicts: list[Verdict] = []  # on each of them, from the one run that has them all
        self.stuck: Finding | None = None
        self.leak: Finding | None = None  # it changes no number, so it holds no edit back
        self.faults: list[tuple[Patch, Baseline]] = []  # each that was looked into, with the code that had it
        self.errors: list[str] = []
        self.last = Run()

    def run(self, until_failure: bool) -> None:
        self.runner.chores.append(lambda: importlib.import_module("codemods.editor"))  # LibCST is slow to import
        first = self._examine(until_failure)
        self.references = References(self.runner, first)
        baseline = self._mend_all(first, until_failure)
        if not self.stuck and (removal := self._removal(self.last, retention.hiding(self.last))):
            with self._if_it_works():
                bare = self.patch.with_fix(removal)
                self.patch = replace(bare, edits=bare.edits[:-1])  # it is judged with the fix that it leads to
                uncovered = self._examine(until_failure)
                if uncovered.fault and uncovered.fault.kind is FaultKind.SECOND_BACKWARD:
                    following = self._mend_all(uncovered, until_failure)
                    baseline = baseline if self.stuck else following
        if not self.stuck and baseline.fault:
            leak = self.patch.in_original(diagnose(self.patch.project, observation(baseline))[0])
            with self._if_it_works():
                while baseline.fault and not self.stuck:
                    baseline = self._mend(baseline)
                self.leak = self.stuck
            self.leak = self.leak or (leak if baseline.fault else None)

    @contextlib.contextmanager
    def _if_it_works(self) -> Iterator[None]:
        """For a program that trains rightly as it is: edits that do not get through are taken back."""
        before = self.patch, self.told, self.mended, self.verdicts, self.last, list(self.errors)
        with contextlib.suppress(Decline):
            yield
        if self.stuck or self.told is not self.patch:
            self.patch, self.told, self.mended, self.verdicts, self.last, self.errors = before
            self.stuck = None

    def _mend_all(self, baseline: Baseline, until_failure: bool) -> Baseline:
        """Up to a leak."""
        while baseline.fault and baseline.fault.kind is not FaultKind.GROWTH and not self.stuck:
            baseline = self._mend(baseline)
            goes_on = until_failure or self._trains_later(self.last) or self._hazards_ahead(self.last)
            if goes_on and not self.stuck and not baseline.process.failure:
                baseline = self._examine(until_failure)
        return baseline

    def _trains_later(self, run: Run) -> bool:
        return bool(cells_still_to_train(self.runner.sandbox.job, self.patch.project, run))

    def _plan(self, patch: Patch) -> Plan:
        watched = tuple(patch.span(place) for places in self.hazards for place in places)
        return replace(self.plan, files=patch.files, watched=watched)

    def _hazards_ahead(self, run: Run) -> list[Span]:
        hazards = [list(map(self.patch.span, places)) for places in self.hazards]
        return hazards_ahead(self.patch.project, run, hazards)

    def _examine(self, until_failure: bool) -> Baseline:
        plan = self._plan(self.patch)
        if until_failure:
            plan, run = search(self.runner, plan)
        else:
            run = self.runner.run(plan, "running the program")
            if ahead := self._hazards_ahead(run):
                plan, run = search(self.runner, plan, ahead)
            if run.got_through and self._trains_later(run):
                plan, run = look_ahead(self.runner, plan) or (plan, run)
        baseline = examine(self.runner, plan, run)
        self.last = baseline.original
        return baseline

    def _mend(self, baseline: Baseline) -> Baseline:
        """Keeps an edit that holds and returns what the program does then, or else gets stuck."""
        self.plan = baseline.for_patch(self.plan)
        self.faults.append((self.patch, baseline))
        findings = diagnose(self.patch.project, observation(baseline), self.state)
        while True:
            found = self._first_that_holds(findings, baseline)
            result = found.result if isinstance(found, Held) else Result(found, Status.DECLINED, found.declined)
            answer, finding = self.ask(result), result.finding
            if not isinstance(answer, Choice):
                break
            posed = next((other for other in findings if answer in other.choices), findings[-1])
            findings = [replace(posed, fixes=answer.fixes, declined="")]
        if not (answer and isinstance(found, Held)):
            self.stuck = replace(finding, declined=REFUSED, choices=()) if isinstance(found, Held) else finding
            return baseline
        self.mended, self.verdicts, self.last = (*self.mended, found.mended), found.verdicts, found.run
        self.patch = self.told = found.mended.after
        return found.following

    def _first_that_holds(self, findings: list[Finding], baseline: Baseline) -> Held | Finding:
        """Or else the finding, in the original's lines, with the reason why none does."""
        candidates = [(finding, fix) for finding in findings for fix in finding.fixes]
        reasons = []
        for finding, fix in candidates[:MOST_CANDIDATES]:
            try:
                return self._try(finding, fix, baseline)
            except Decline as reason:
                reasons.append(str(reason))
            except CannotRun as error:
                reasons = ["the runs gave no verdict on the edit"]
                self.errors.append(str(error))
                break
        explained = findings[-1] if findings[-1].declined else replace(findings[0], declined=reasons[0])
        if self.runner.harness:  # it offers no choice, as only the module's callers could make it
            return self.patch.in_original(explained)
        choices = (self._tried(explained, choice, baseline) if choice.name else choice for choice in explained.choices)
        return self.patch.in_original(replace(explained, choices=tuple(choices)))

    def _tried(self, finding: Finding, choice: Choice, baseline: Baseline) -> Choice:
        """Nobody is to choose an edit that does not hold, or one that they have not seen."""
        reason = ""
        for fix in choice.fixes[:MOST_CANDIDATES]:
            try:
                result = self._try(finding, fix, baseline).result
            except (Decline, CannotRun) as error:
                reason = reason or str(error)
                continue
            edit = " and ".join(f"`{line.strip()}`" for line in result.edit)
            outcome = "verified" if result.is_fixed else "it holds until another fault"
            return replace(choice, fixes=(fix,), effect=f"{choice.effect}. The edit: {edit} ({outcome})")
        return replace(choice, fixes=(), effect=choice.effect + f". But {reason}" * bool(reason))

    def _removal(self, run: Run, stacks: Sequence[Stack], patch: Patch | None = None) -> Fix | None:
        ran = {places(backward.stack) for trace in run.traces for backward in trace.backwards}
        return without_retention((patch or self.patch).project, list(map(places, stacks)), ran)

    def _try(self, finding: Finding, fix: Fix, baseline: Baseline) -> Held:
        patch, notes = self.patch.with_fix(fix), fix.notes
        tried = "".join(f"`{line.strip()}`" for line in patch.since(self.patch).new_lines[:1]) or "an edit"
        trial, baselines = self._trial(patch), [*(mended.baseline for mended in self.mended), baseline]
        next_fault = first_fault(trial.run)[1]
        trains = trial.run.got_through and (next_fault is None or next_fault.kind is FaultKind.GROWTH)
        needless = retention.needless(trial.run) if trains and any(b.involves_retention for b in baselines) else []
        if removal := self._removal(trial.run, needless, patch):
            self._require(judge(self.references, trial, _each(baselines)), trial, baselines, tried, (needed.NAME,))
            patch, notes = patch.with_fix(removal, joined=True), (*notes, *removal.notes)
            trial = self._trial(patch)
        trial, verdicts = judged_to_the_readers(patch.project, self.references, trial, _each(baselines))
        self._require(verdicts, trial, baselines, tried)
        following = locate(self.runner, replace(trial.plan, edits=()), trial.run)
        # Taking `retain_graph=True` away may bring the next fault to light at an earlier backward.
        if following.fault and verdicts[-1].failed and not removal and not following.comes_after(baseline):
            check = verdicts[-1].failed[0]
            raise Decline(f"{tried} {REJECTED} {check.name} check: the fault is still there: {check.evidence}")
        self.confirm(self.told, patch, baseline)
        was_hidden = self.told is not self.patch
        mended = Mended(self.patch.in_original(finding), self.told, patch, notes, baseline, was_hidden)
        return Held(mended, verdicts, trial.run, following)

    def _trial(self, patch: Patch) -> Trial:
        if self.runner.count >= MOST_RUNS:
            raise Decline(f"fixgraph stops after {MOST_RUNS} runs")
        files = ", ".join(map(shown, patch.files))
        return try_patch(self.runner, replace(self._plan(patch), edits=patch.edits), f"verifying an edit to {files}")

    def _require(
        self, verdicts: list[Verdict], trial: Trial, baselines: list[Baseline], tried: str, excused: Sequence[str] = ()
    ) -> None:
        _, next_fault = first_fault(trial.run)
        for baseline, verdict in zip(baselines, verdicts, strict=True):
            is_leak = baseline.fault is not None and baseline.fault.kind is FaultKind.GROWTH
            if next_fault and (next_fault.kind is FaultKind.GROWTH) == is_leak:
                excused = (*excused, *((steady.NAME,) if is_leak else OPEN_UNTIL_THE_END))
            for check in verdict.failed_apart_from(excused):
                raise Decline(f"{tried} {REJECTED} {check.name} check: {briefly(check.evidence)}")


def _each(baselines: list[Baseline]) -> list[tuple[Baseline, range]]:
    """Each edit is judged with what the program did just before it."""
    return [(baseline, range(index, index + 1)) for index, baseline in enumerate(baselines)]


def briefly(evidence: str) -> str:
    """Of a crash, the error and its innermost frame."""
    first, *output = evidence.splitlines()
    frames = [f"({line.strip()})" for line in output if line.lstrip().startswith('File "')]
    return " ".join([first, *output[-1:], *frames[-1:]])
