"""Compares another program before and after an edit, which must not change what that program does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fixgraph.patch.stack import Patch
from fixgraph.repair.trials import briefly
from verifier.checks import runs
from verifier.compare.reference_runs import References
from verifier.diagnose.baseline import Baseline, examine
from verifier.plan import EditedLines, Plan
from verifier.run.runner import Runner
from verifier.trace import Run
from verifier.verdict import Verdict, judge, try_patch

Files = Mapping[Path, bytes | None]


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


def difference(runner: Runner, steps: int, before: Patch, after: Patch, must_train: bool) -> str:
    compared = compare(runner, steps, before.files, after.files, after.edits[-1:])
    if compared is None:
        return "the original does not run that way, so nothing can be compared" * must_train
    failed = compared.verdict.failed_apart_from([runs.NAME] if compared.fails_either_way and not must_train else [])
    return briefly(failed[0].evidence) if failed else ""
