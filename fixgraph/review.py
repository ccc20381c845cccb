"""What `verify` does: puts somebody's patch through the checks that `apply` uses."""

import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

from codemods.analysis.project import Project
from codemods.engine import diagnose
from codemods.source import Source, SourceError
from fixgraph import results
from fixgraph.commands import Tell, started
from fixgraph.errors import FixgraphError
from fixgraph.files import load, shown
from fixgraph.harness.reviewing import in_harnesses
from fixgraph.hunks import edits_between
from fixgraph.job import Options, make_job
from fixgraph.observe import observation
from fixgraph.report import Report, Result, Status
from fixgraph.unshown import about_edit, about_runs
from fixgraph.versions import Before, before_the_patch
from verifier.baseline import Baseline, examine, locate, search, with_old_answers_constant
from verifier.errors import CannotRun
from verifier.faults import first_fault
from verifier.launch import Runner
from verifier.plan import Edit, Plan
from verifier.trace import Run
from verifier.verdict import judge, try_patch


def verify(options: Options, against: str, announce: Tell, progress: Tell) -> Report:
    [path] = options.paths
    project, _ = load([path])  # a file that does not parse matters only if the patch has changed it
    before = before_the_patch(path.resolve(), against)
    edits = tuple(edit for file, data in before.items() for edit in _edits(file, data))
    inner = Path(against).resolve()
    if inner.is_relative_to(path.resolve()) and inner.is_dir():
        project = Project(source for file, source in project.sources.items() if not file.is_relative_to(inner))
    job = make_job(project, options)
    report = Report(project, command=job.command if job else ())
    try:
        if job is None:
            how = shlex.join(["fixgraph", "verify", str(path), "--against", against, "--", "python", "train.py"])
            in_harnesses(report, options, before, edits, partial(started, announce=announce, progress=progress), how)
            return report
        with started(job, announce, progress) as runner:
            _judge(report, runner, options, before, edits)
    except CannotRun as error:
        report.errors.append(str(error))
    return report


def _parsed(file: Path, data: bytes, version: str) -> Source:
    try:
        return Source(file, data)
    except SourceError as error:
        raise FixgraphError(f"{shown(file)}:{error.line or 1}: does not parse {version} the patch: {error}") from error


def _edits(file: Path, old: bytes | None) -> list[Edit]:
    if file.suffix != ".py" or not file.exists():
        return []
    after = _parsed(file, file.read_bytes(), "after")
    edits = list(edits_between(None if old is None else _parsed(file, old, "before"), after))
    # A new file that no run imports, such as a test, cannot have changed what the job does.
    return [replace(edit, optional=True) for edit in edits] if old is None else edits


def _judge(report: Report, runner: Runner, options: Options, before: Before, edits: tuple[Edit, ...]) -> None:
    plan = Plan(options.steps, before)
    plan, run = search(runner, plan) if options.until_failure else (plan, runner.run(plan, "running the original"))
    baseline = examine(runner, plan, run)
    results.require_evidence(baseline.original, options.device, "the original program")
    baseline = with_old_answers_constant(runner, baseline)
    plan = baseline.for_patch(Plan(options.steps, edits=edits))
    if options.until_failure and not baseline.process.failure:
        plan = _as_far_as(runner, plan)
    trial = try_patch(runner, plan, "running the patched program")
    report.run, report.verdict = trial.run, judge(runner, baseline, trial, range(len(edits)))
    if report.verdict.failed:
        return
    results.require_evidence(trial.run, options.device, "the patched program")
    if first_fault(trial.run)[1]:
        [finding, *_] = diagnose(report.project, observation(locate(runner, plan, trial.run)))
        report.results.append(Result(finding, Status.DECLINED, "the patched program has this fault"))
    report.notes += _not_shown(report, baseline, trial.run, before, edits)
    report.notes += about_runs(trial.run, report.project, runner.sandbox, options.until_failure)


def _as_far_as(runner: Runner, plan: Plan) -> Plan:
    """The patch may bring in a late failure of its own."""
    longer, run = search(runner, replace(plan, edits=()))
    return replace(longer, edits=plan.edits) if run.lead.failure else plan


def _not_shown(report: Report, baseline: Baseline, run: Run, before: Before, edits: tuple[Edit, ...]) -> list[str]:
    notes = list(about_edit(baseline))
    missed = [f"{shown(span[0])}:{span[1]}" for edit in edits for span in edit.statements if not run.ran_any(*span)]
    if missed:
        notes.append(f"these edited lines never ran: {', '.join(missed[:10])}{', and more' * (len(missed) > 10)}")
    if others := [shown(file) for file in before if file.suffix != ".py"]:
        notes.append(f"each run had its own version of {', '.join(others)}, but it was not shown that they were read")
    return notes
