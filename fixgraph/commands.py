"""What `check` and `apply` do, from the paths to a report."""

import contextlib
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from codemods.engine import scan
from codemods.findings import Confidence, Decline, Finding
from fixgraph import results
from fixgraph.consent import confirm
from fixgraph.diffs import unified_diff
from fixgraph.errors import FixgraphError
from fixgraph.files import load, shown
from fixgraph.harness.applying import by_harnesses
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
    announce(f"running {'harnesses ' * job.is_harness}in {job.cwd}: {shlex.join(job.command)}")
    with Sandbox(job) as sandbox:
        progress("")
        confirm(sandbox)
        yield Runner(sandbox, progress)


def apply(options: Options, dry_run: bool, announce: Tell, progress: Tell) -> Report:
    project, errors = load(options.paths)
    report, patch, findings = Report(project, errors=errors), Patch.empty(project), _likely(scan(project))
    script, is_stuck = None, False
    try:
        with contextlib.ExitStack() as stack:
            if job := make_job(project, options):
                script = stack.enter_context(started(job, announce, progress))
                repair = Repair(patch, script, options.steps, [finding.at.place for finding in findings], options.state)
                findings = _by_the_script(report, repair, findings, options)
                patch, is_stuck = repair.patch, repair.stuck is not None
            if not is_stuck:
                patch = by_harnesses(
                    report, patch, findings, script, options, partial(started, announce=announce, progress=progress)
                )
    except (FixgraphError, CannotRun) as error:
        report.results = []
        errors.append(str(error))
        return report
    _conclude(report, patch, options.paths, dry_run, held_back=is_stuck)
    return report


def _by_the_script(report: Report, repair: Repair, findings: list[Finding], options: Options) -> list[Finding]:
    """Returns the findings that it did not reach."""
    sandbox = repair.runner.sandbox
    repair.run(options.until_failure)
    report.command, report.run = sandbox.job.command, repair.last
    results.require_evidence(repair.last, options.device)
    report.results += results.observed(repair)
    report.errors += repair.errors
    if repair.stuck:
        return []
    if not repair.mended and not repair.leak:
        steps = counted(repair.last.lead.steps, "step")
        report.notes.append(f"no graph fault in {steps} on {', '.join(repair.last.devices)}")
    report.notes += about_runs(repair.last, report.project, sandbox, options.until_failure)
    left = results.still_suspected(repair.patch, findings, report.results)
    reached = [finding for finding in left if repair.last.ran_any(*repair.patch.span(finding.at.place))]
    report.results += map(results.cleared, reached)
    return [finding for finding in left if finding not in reached]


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
