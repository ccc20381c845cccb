"""What `check` and `apply` do, from the paths to a report."""

import contextlib
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from codemods.engine import scan
from codemods.findings import Confidence, Decline, Finding
from fixgraph import results
from fixgraph.consent import confirm
from fixgraph.diffs import unified_diff
from fixgraph.errors import FixgraphError
from fixgraph.files import load, shown
from fixgraph.job import Options, make_job, project_root
from fixgraph.patch import Patch
from fixgraph.repair import Repair
from fixgraph.report import Report, Result, Status
from fixgraph.unshown import about_runs
from fixgraph.writing import replace_files
from verifier.errors import CannotRun
from verifier.launch import Runner
from verifier.plan import Job
from verifier.sandbox import Sandbox
from verifier.words import counted

Tell = Callable[[str], None]


def _likely(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.confidence is Confidence.LIKELY]


def check(paths: Sequence[Path], include_possible: bool) -> Report:
    project, errors = load(paths)
    findings = scan(project) if include_possible else _likely(scan(project))
    notes = [] if findings or errors else ["many faults show only in a run; `fixgraph apply --dry-run` makes one"]
    return Report(project, [Result(finding, Status.FOUND, finding.declined) for finding in findings], errors, notes)


def apply_unverified(paths: Sequence[Path], dry_run: bool) -> Report:
    project, errors = load(paths)
    report, patch = Report(project, errors=errors), Patch.empty(project)
    findings = _likely(scan(project))
    while finding := next((f for f in findings if f.fixes and f.fixes[0].safe), None):
        try:
            edited = patch.with_fix(finding.fixes[0])
        except Decline as reason:
            findings[findings.index(finding)] = replace(finding, fixes=(), declined=str(reason))
            continue
        detail, notes = "the program was not run", finding.fixes[0].notes
        report.results.append(
            Result(patch.in_original(finding), Status.UNVERIFIED, detail, edited.lines_since(patch), notes=notes)
        )
        patch, findings = edited, _likely(scan(edited.project))
    report.results += [results.unproven(patch, f, "the source alone shows no safe fix") for f in findings]
    _conclude(report, patch, paths, dry_run)
    return report


@contextlib.contextmanager
def started(job: Job, announce: Tell, progress: Tell) -> Iterator[Runner]:
    announce(f"running in {job.cwd}: {shlex.join(job.command)}")
    with Sandbox(job) as sandbox:
        progress("")
        confirm(sandbox)
        yield Runner(sandbox, progress)


def apply(options: Options, dry_run: bool, announce: Tell, progress: Tell) -> Report:
    project, errors = load(options.paths)
    report, findings = Report(project, errors=errors), _likely(scan(project))
    try:
        job = make_job(project, options)
        if job is None:
            report.results = [results.unproven(Patch.empty(project), f, "nothing was run") for f in findings]
            how = f"fixgraph apply {shlex.join(map(str, options.paths))} -- python train.py"
            if project.sources:
                (report.notes if findings else errors).append(f"found no training script. Say what to run: {how}")
            return report
        with started(job, announce, progress) as runner:
            repair = Repair(project, runner, options.steps, [finding.at.place for finding in findings], options.state)
            repair.run(options.until_failure)
        report.command, report.run = job.command, repair.last
        results.require_evidence(repair.last, options.device)
    except (FixgraphError, CannotRun) as error:
        errors.append(str(error))
        return report
    report.results += results.observed(repair)
    errors += repair.errors
    if not repair.stuck:
        report.results += results.suspected(repair, findings)
        if not repair.mended and not repair.leak:
            steps = counted(repair.last.lead.steps, "step")
            report.notes.append(f"no graph fault in {steps} on {', '.join(repair.last.devices)}")
        report.notes += about_runs(repair.last, project, runner.sandbox, options.until_failure)
    _conclude(report, repair.patch, options.paths, dry_run, held_back=repair.stuck is not None)
    return report


def _conclude(report: Report, patch: Patch, paths: Sequence[Path], dry_run: bool, held_back: bool = False) -> None:
    files, folder = patch.files, Path.cwd()
    if not all(path.is_relative_to(folder) for path in files):
        folder = project_root([*paths, *files])
        report.notes.append(f"the diff's paths start from {shown(folder)}, as `git apply` takes no `..`")
    diff = unified_diff(patch.original, files, folder)
    if held_back:
        report.partial_diff = diff
        return
    report.files, report.diff = files, diff
    if files and not dry_run:
        try:
            replace_files(patch.original, files)
            report.written = True
        except FixgraphError as error:
            report.errors.append(str(error))
