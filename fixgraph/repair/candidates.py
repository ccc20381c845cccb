"""Tries the rules' edits for one fault, best first, or for several independent faults at once."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from codemods.engine import diagnose, reason_with_place
from codemods.findings import Choice, Decline, Finding, Fix
from codemods.harness_targets.trainable import function_at
from fixgraph.patch.rewrites import rewritten
from fixgraph.patch.stack import Patch
from fixgraph.repair.diagnosis import files_that_ran
from fixgraph.repair.trials import Acceptance, Rejected, TrialRunner
from verifier.diagnose.baseline import Baseline
from verifier.diagnose.observation import faulty_places, independent_faults
from verifier.exceptions import CannotRun
from verifier.plural import counted
from verifier.record import Observation

MOST_CANDIDATES, MOST_RUNS = 8, 60  # for one fault


@dataclass
class Candidates:
    trials: TrialRunner
    baseline: Baseline
    confirm: Callable[[Patch, Patch, Baseline], None]
    errors: list[str] = field(default_factory=list)

    def together(self, whole: Observation) -> Acceptance | None:
        """The best edit for each independent fault. If that set is rejected, its first half is tried."""
        patch, baseline = self.trials.patch, self.baseline
        project = files_that_ran(patch.project, baseline.original, baseline.forced)
        faults = independent_faults(baseline, whole)
        found = ((line, diagnose(project, seen)[0]) for line, seen in faults.items() if len(faults) > 1)
        # Two totals in one function may be fixed by one edit, to the value that both add.
        apart = {
            f.at.place if baseline.in_place else function_at(project, f.at.place.path, f.at.place.line): (line, f)
            for line, f in found
            if f.fixes and not f.choices
        }
        parts = list(apart.values())
        while len(parts) > 1:
            held = None
            with contextlib.suppress(Decline, CannotRun):
                held = self.trials.attempt([(finding, finding.fixes[0]) for _, finding in parts], baseline)
            if held is None:
                parts = parts[: len(parts) // 2]
                continue
            left, after = {(p.path, p.line) for p in faulty_places(held.following)}, held.accepted[-1].after
            accepted = [(line, finding) for line, finding in parts if after.span(line, patch)[:2] not in left]
            if accepted == parts:
                return held
            parts = accepted
        return None

    def first_that_holds(self, findings: list[Finding]) -> Acceptance | Finding:
        """The first fix that the checks accept. With none, the finding in the original's lines, with the reason."""
        runner, reasons, suggested = self.trials.references.runner, list[str](), list[Fix]()
        last_run = runner.count + MOST_RUNS
        for count, (finding, fix) in enumerate(self._distinct(findings)):
            try:
                if count == MOST_CANDIDATES or runner.count >= last_run:
                    limit = counted(count, "edit") if count == MOST_CANDIDATES else counted(MOST_RUNS, "run")
                    reasons = [f"fixgraph stopped at its limit of {limit} for one fault. The first: {reasons[0]}"]
                    suggested.append(fix)
                    break
                return self._attempt(finding, fix)
            except Decline as reason:
                reasons.append(str(reason))
                suggested += [] if isinstance(reason, Rejected) else [fix]
            except CannotRun as error:
                reasons, suggested = ["the runs gave no verdict on the edit"], [fix]
                self.errors.append(str(error))
                break
        explained = findings[-1]
        if not explained.declined:
            why = reason_with_place(self.trials.patch.project, replace(findings[0], choices=()), reasons[0])
            explained = replace(findings[0], declined=why, suggested=next(iter(suggested), None))
        if not runner.harness:  # which offers no choice, as only the module's callers could make it
            choices = (self._tried(explained, choice) if choice.name else choice for choice in explained.choices)
            explained = replace(explained, choices=tuple(choices))
        return self.trials.patch.in_original(explained)

    def _distinct(self, findings: list[Finding]) -> Iterator[tuple[Finding, Fix]]:
        """Each fix once, as two operators may produce the same text."""
        seen = []
        for finding, fix in ((one, fix) for one in findings for fix in one.fixes):
            try:
                outcome: object = rewritten(fix)
            except Decline as reason:
                outcome = str(reason)
            if outcome not in seen:
                seen.append(outcome)
                yield finding, fix

    def _attempt(self, finding: Finding, fix: Fix) -> Acceptance:
        held = self.trials.attempt([(finding, fix)], self.baseline)
        try:
            self.confirm(self.trials.reported, held.accepted[0].after, self.baseline)
        except Decline as reason:
            raise Rejected(str(reason)) from reason
        return held

    def _tried(self, finding: Finding, choice: Choice) -> Choice:
        """Verifies a choice's edit and quotes it, so that the user picks only an edit that holds and that they saw."""
        reason = ""
        for fix in choice.fixes[:MOST_CANDIDATES]:
            try:
                [result] = self._attempt(finding, fix).results
            except (Decline, CannotRun) as error:
                reason = reason or str(error)
                continue
            assert result.rewrite
            edit = " and ".join(f"`{statement}`" for statement in result.rewrite.new_statements)
            outcome = "verified" if result.is_fixed else "it holds until another fault"
            return replace(choice, fixes=(fix,), effect=f"{choice.effect}. The edit: {edit} ({outcome})")
        return replace(choice, fixes=(), effect=choice.effect + f". But {reason}" * bool(reason))
