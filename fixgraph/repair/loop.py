"""The loop: run, locate the fault, try the rules' edits, keep the one that holds, until no fault is left."""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from codemods.engine import diagnose
from codemods.findings import Choice, Decline, Finding
from fixgraph.jobs.notebook_job import cells_still_to_train
from fixgraph.jobs.user import REFUSED, Decision
from fixgraph.patch.stack import Patch
from fixgraph.repair.candidates import Candidates
from fixgraph.repair.diagnosis import files_that_ran, finding_for, with_the_packages_patch
from fixgraph.repair.longer_runs import suspected_lines_ahead
from fixgraph.repair.pruning import smaller_sets
from fixgraph.repair.trials import Acceptance, AcceptedFix, TrialRunner, removal_of
from fixgraph.report.model import Result, Status
from verifier.compare.reference_runs import MOST_FAULTS, References
from verifier.diagnose.baseline import Baseline, examine, followed_leak, look_ahead, search
from verifier.diagnose.observation import observation
from verifier.exceptions import CannotRun
from verifier.plan import Plan, Span
from verifier.record import Place
from verifier.run.runner import Runner
from verifier.trace import FaultKind, Run, retain_graph
from verifier.trace.first_fault import first_fault
from verifier.trace.lost_gradients import silent_cuts
from verifier.verdict import Verdict


class Repair:
    """After `run`: `patch` holds the kept edits, `last` is their last run, and `blocking` or `lasting` what is left."""

    def __init__(
        self,
        patch: Patch,
        runner: Runner,
        steps: int,
        suspects: Sequence[Sequence[Place]],
        ask: Callable[[Result], Decision],
        state: str | None = None,
        confirm: Callable[[Patch, Patch, Baseline], None] | None = None,
    ) -> None:
        """`suspects` are the places of each finding from the source. `confirm` is shown the code before and after
        each edit that holds, and may still decline it."""
        self.runner, self.suspects, self.state, self.confirm = runner, suspects, state, confirm
        self.ask = ask
        self.plan, self.patch = Plan(steps), replace(patch, edits=())
        self.reported = self.patch  # the edits that `accepted` accounts for
        self.accepted: tuple[AcceptedFix, ...] = ()
        self.verdicts: list[Verdict] = []  # on each of them, from the one run that has them all
        self.blocking: Finding | None = None
        self.lasting: Finding | None = None  # a leak or a silent cut, which holds no edit back
        self.faults: list[tuple[Patch, Baseline]] = []  # each that was looked into, with the code that had it
        self.errors: list[str] = []
        self.last = Run()

    def run(self, until_failure: bool, has_failed: bool = False) -> None:
        self.runner.background_tasks.append(
            lambda: importlib.import_module("codemods.rewriting.editor")
        )  # LibCST is slow to import
        first = self._examine(until_failure, has_failed)
        self.references = References(self.runner, first)
        baseline = self._fix_all(first, until_failure)
        if not self.blocking and (removal := removal_of(self.patch, self.last, retain_graph.hiding(self.last))):
            with self._if_it_works():
                bare = self.patch.with_fix(removal)
                self.patch = replace(bare, edits=bare.edits[:-1])  # it is judged with the fix that it leads to
                uncovered = self._examine(until_failure)
                if uncovered.fault and uncovered.fault.kind is FaultKind.SECOND_BACKWARD:
                    following = self._fix_all(uncovered, until_failure)
                    baseline = baseline if self.blocking else following
        while not (self.blocking or self.lasting) and baseline.fault:
            baseline = self._fix_what_can_wait(baseline, until_failure)
        if not (self.blocking or self.confirm):
            self._prune()

    def _fix_what_can_wait(self, baseline: Baseline, until_failure: bool) -> Baseline:
        """With the faults that its edit brings to light."""
        baseline = followed_leak(self.runner, baseline)
        finding, before = self.patch.in_original(finding_for(self.patch.project, baseline)), self.patch
        with self._if_it_works():
            baseline = self._fix_all(self._fix(baseline), until_failure)
            self.lasting = self.blocking
            if self.blocking and self.patch is not before:
                self.lasting = replace(finding, declined=f"its edit leads to another fault: {self.blocking.declined}")
        self.lasting = self.lasting or (finding if self.patch is before else None)
        return baseline

    @contextlib.contextmanager
    def _if_it_works(self) -> Iterator[None]:
        """Takes the edits made inside back unless they all hold, because the program runs without them."""
        before = self.patch, self.reported, self.accepted, self.verdicts, self.last, list(self.errors)
        with contextlib.suppress(Decline):
            yield
        if self.blocking or self.reported is not self.patch:
            self.patch, self.reported, self.accepted, self.verdicts, self.last, self.errors = before
            self.blocking = None

    def _fix_all(self, baseline: Baseline, until_failure: bool) -> Baseline:
        """Fixes one fault after another, until none is left, one cannot be fixed, or those that remain can wait."""
        while baseline.fault and not baseline.fault.can_wait and not self.blocking:
            baseline = self._fix(baseline)
            goes_on = until_failure or self._trains_later(self.last) or self._suspects_ahead(self.last)
            if goes_on and not self.blocking and not baseline.process.failure:
                baseline = self._examine(until_failure)
        return baseline

    def _trains_later(self, run: Run) -> bool:
        return bool(cells_still_to_train(self.runner.sandbox.job, self.patch.project, run))

    def _plan(self, patch: Patch) -> Plan:
        watched = tuple(patch.span(place) for places in self.suspects for place in places)
        return replace(self.plan, files=patch.files, watched=watched)

    def _suspects_ahead(self, run: Run) -> list[Span]:
        suspects = [list(map(self.patch.span, places)) for places in self.suspects]
        return suspected_lines_ahead(files_that_ran(self.patch.project, run), run, suspects)

    def _examine(self, until_failure: bool, has_failed: bool = False) -> Baseline:
        plan = self._plan(self.patch)
        if until_failure:
            plan, run = search(self.runner, plan)
        else:
            run = self.runner.run(plan, "running the program")
            if ahead := self._suspects_ahead(run):
                plan, run = search(self.runner, plan, ahead)
            if run.got_through and ((has_failed and run.lead.stopped) or self._trains_later(run)):
                plan, run = look_ahead(self.runner, plan) or (plan, run)
        baseline = examine(self.runner, plan, run)
        self.last = baseline.original
        return baseline

    @property
    def _trials(self) -> TrialRunner:
        return TrialRunner(self.references, self._plan, self.patch, self.reported, self.accepted)

    def _fix(self, baseline: Baseline) -> Baseline:
        """Keeps the edits that hold and returns what the program does then, or else gets stuck."""
        baseline = followed_leak(self.runner, baseline)
        self.plan = baseline.for_patch(self.plan)
        self.faults.append((self.patch, baseline))
        candidates = Candidates(self._trials, baseline, self.confirm or (lambda *_: None), self.errors)
        seen = observation(baseline)
        findings = diagnose(files_that_ran(self.patch.project, baseline.original, baseline.forced), seen, self.state)
        if len(self.faults) > MOST_FAULTS:
            limit = f"fixgraph stopped at its limit of {MOST_FAULTS} faults that show one after the other"
            findings = [replace(findings[0], fixes=(), choices=(), declined=limit)]
        together = None if self.confirm or not findings[0].fixes else candidates.together(seen)
        found = together or candidates.first_that_holds(findings)
        while isinstance(answer := self._answer(found), Choice):
            posed = next((other for other in findings if answer in other.choices), findings[-1])
            found = candidates.first_that_holds(findings := [replace(posed, fixes=answer.fixes, declined="")])
        if isinstance(answer, Finding):
            self.blocking = with_the_packages_patch(answer, self.patch.project, baseline, seen)
            return baseline
        first, *others = answer.accepted
        first = replace(first, finding=with_the_packages_patch(first.finding, self.patch.project, baseline, seen))
        self.accepted, self.verdicts, self.last = (*self.accepted, first, *others), answer.verdicts, answer.run
        self.patch = self.reported = self.accepted[-1].after
        return answer.following

    def _answer(self, found: Acceptance | Finding) -> Acceptance | Finding | Choice:
        """The edits if the user keeps them all, the finding that stays, or the choice to try instead."""
        if isinstance(found, Finding):
            answer = self.ask(Result(found, Status.DECLINED, found.declined))
            return answer if isinstance(answer, Choice) else found
        for result in found.results:
            if isinstance(answer := self.ask(result), Choice):
                return answer
            if not answer:
                return replace(result.finding, declined=REFUSED, choices=())
        return found

    def _prune(self) -> None:
        """Drops each part that the set holds without, and with no meaning that it did not have."""
        has_a_fault, cuts = first_fault(self.last)[1] is not None, len(silent_cuts(self.last.lead))
        for patch, accepted in smaller_sets(self.patch, self.accepted):
            with contextlib.suppress(CannotRun):
                trial = self._trials.run(patch)
                is_as_good = len(silent_cuts(trial.run.lead)) <= cuts and (has_a_fault or not first_fault(trial.run)[1])
                if trial.run.got_through and is_as_good:
                    trial, verdicts = self._trials.judged(patch, trial, [one.baseline for one in accepted])
                    meanings = (set(its[0].match.reference.meanings) for its in (verdicts, self.verdicts))
                    if not any(verdict.failed for verdict in verdicts) and set.issubset(*meanings):
                        self.patch = self.reported = patch
                        self.accepted, self.verdicts, self.last = accepted, verdicts, trial.run
                        return self._prune()
        return None
