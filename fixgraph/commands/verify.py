"""What `verify` does: puts somebody's patch through the checks that `apply` uses."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from codemods.engine import scan
from codemods.source import notebooks
from codemods.source.file import Source, SourceError
from codemods.source.project import Project
from fixgraph.errors import FixgraphError
from fixgraph.harness.for_verify import in_harnesses
from fixgraph.jobs.job import only_job
from fixgraph.jobs.notebook_job import about_notebooks
from fixgraph.jobs.start import started, with_consent
from fixgraph.jobs.user import User
from fixgraph.patch.changed_statements import edits_between
from fixgraph.project.files import CODE, load, room_for_deep_code, shown
from fixgraph.project.options import Options
from fixgraph.project.revisions import Before, before_the_patch
from fixgraph.repair import results
from fixgraph.repair.caveats import about_a_patch, about_runs
from fixgraph.repair.diagnosis import finding_for
from fixgraph.repair.longer_runs import judge_until_read, suspected_lines_ahead
from fixgraph.report.model import Report, Result, Status
from verifier.compare.reference_runs import References
from verifier.diagnose.baseline import examine, locate, search
from verifier.exceptions import CannotRun
from verifier.plan import EditedLines, Job, Plan
from verifier.run.runner import Runner
from verifier.trace import Run
from verifier.trace.first_fault import first_fault
from verifier.verdict import try_patch


@room_for_deep_code()
def verify(options: Options, against: str, user: User) -> Report:
    return with_consent(partial(_verify, against=against, user=user), options, user)


def _verify(options: Options, against: str, user: User) -> Report:
    [path] = options.paths
    project = load(options)  # a file that does not parse matters only if the patch has changed it
    before = before_the_patch(path.resolve(), against)
    inner = Path(against).resolve()
    if inner.is_relative_to(path.resolve()) and inner.is_dir():
        kept = (source for file, source in project.sources.items() if not file.is_relative_to(inner))
        project = Project(kept, project.rules_off)
    # A patch to notebooks alone is judged by running one of them, whatever scripts there are.
    patched = [source for file, source in project.sources.items() if file in before]
    only_notebooks = patched and all(source.notebook for source in patched)
    job = (only_notebooks and only_job(Project(patched), options)) or only_job(project, options)
    report = Report(project, command=job.command if job else ())
    report.notes += about_notebooks(job, project) if job else ()
    before, edits = _as_the_runs_see_it(before, job, report)
    if not before:
        raise FixgraphError(f"{shown(path)} has the same code as {against}, as far as it is run, so there is no patch")
    try:
        if job is None:
            in_harnesses(report, options, before, edits, user)
            return report
        with started(job, report, user) as runner:
            _judge(report, runner, options, before, edits)
    except CannotRun as error:
        report.errors.append(str(error))
    return report


def _parsed(file: Path, data: bytes, version: str) -> Source:
    try:
        return Source(file, data)
    except SourceError as error:
        raise _unreadable(file, error, version) from error


def _unreadable(file: Path, error: SourceError, version: str) -> FixgraphError:
    return FixgraphError(f"{shown(file)}{error.position}: {version} the patch, it {error}")


def _as_the_runs_see_it(stored: Before, job: Job | None, report: Report) -> tuple[Before, tuple[EditedLines, ...]]:
    """The old files and the edits. For a notebook only the code counts, and only if the job runs it."""
    before, edits = dict(stored), list[EditedLines]()
    for file, data in stored.items():
        if file.suffix == notebooks.SUFFIX and not (job and job.notebooks and file in job.notebooks.scripts):
            report.notes.append(f"{shown(file)} differs too, but was not run")
            del before[file]
        elif file.suffix in CODE and file.exists():
            old = None if data is None else _parsed(file, data, "before")
            new = _parsed(file, file.read_bytes(), "after")
            for text in new.broken_cells.keys() - (old.broken_cells if old else ()):
                raise _unreadable(file, new.broken_cells[text], "after")
            # A new file that no run imports, such as a test, cannot have changed what the job does.
            edits += [replace(edit, optional=old is None) for edit in edits_between(old, new)]
            before[file] = old.data if old else None
            if before[file] == new.data:
                del before[file]
    return before, tuple(edits)


def _judge(report: Report, runner: Runner, options: Options, before: Before, edits: tuple[EditedLines, ...]) -> None:
    original = _project_before(report.project, before)
    findings = scan(original, [path for path in before if path in original.sources], include_possible=False)
    suspects = [[(place.path, place.line, place.end_line or place.line) for place in f.places] for f in findings]
    plan = Plan(options.steps, before, watched=tuple(span for spans in suspects for span in spans))
    plan, run = search(runner, plan) if options.until_failure else (plan, runner.run(plan, "running the original"))
    if not options.until_failure and (ahead := suspected_lines_ahead(original, run, suspects)):
        plan, longer = search(runner, plan, ahead)
        run = longer if longer.lead.failure else run
    baseline = examine(runner, plan, run)
    results.require_evidence(baseline.original, options.device, "the original program")
    plan = baseline.for_patch(Plan(options.steps, edits=edits))
    if options.until_failure and not baseline.process.failure:
        plan = _as_far_as(runner, plan)
    trial = try_patch(runner, plan, "running the patched program")
    references, judged = References(runner, baseline), [(baseline, range(len(edits)))]
    trial, [verdict] = judge_until_read(report.project, references, trial, judged)
    report.run, report.verdict = trial.run, verdict
    if verdict.failed:
        return
    results.require_evidence(trial.run, options.device, "the patched program")
    if first_fault(trial.run)[1]:
        finding = finding_for(report.project, locate(runner, plan, trial.run))
        report.results.append(Result(finding, Status.DECLINED, "the patched program has this fault"))
    report.notes += about_a_patch(references, verdict.match)
    report.notes += _not_shown(trial.run, before, edits)
    report.notes += about_runs(trial.run, report.project, runner.sandbox, options.until_failure)


def _project_before(project: Project, before: Before) -> Project:
    return project.with_files(
        {path: data for path, data in before.items() if data and path in project.sources and path.suffix == ".py"}
    )


def _as_far_as(runner: Runner, plan: Plan) -> Plan:
    """The patch may bring in a late failure of its own."""
    longer, run = search(runner, replace(plan, edits=()))
    return replace(longer, edits=plan.edits) if run.lead.failure else plan


def _not_shown(run: Run, before: Before, edits: tuple[EditedLines, ...]) -> list[str]:
    notes = []
    spans = (span for edit in edits for span in edit.statements if not run.ran_any(*span))
    missed = [f"{shown(span[0])}:{run.frame(*span).position}" for span in spans]
    if missed:
        listed = ", ".join(missed[:10]) + ", and more" * (len(missed) > 10)
        notes.append(f"these edited lines never ran, and are not verified: {listed}")
    if others := [shown(file) for file in before if file.suffix not in CODE]:
        notes.append(f"each run had its own version of {', '.join(others)}, but it was not shown that they were read")
    return notes
