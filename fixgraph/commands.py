"""What `check` and `apply` do, from the paths to a report."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from codemods.engine import ignore_comment, scan
from codemods.findings import Confidence, Decline, Finding
from fixgraph.diffs import unified_diff
from fixgraph.errors import FixgraphError
from fixgraph.files import load, replace_files, shown
from fixgraph.job import Device, Options, make_job, project_root
from fixgraph.patch import Patch
from fixgraph.repair import Repair
from fixgraph.report import Report, Result, Status
from verifier.errors import CannotRun
from verifier.evidence import counted
from verifier.plan import Job
from verifier.trace import Trace
from verifier.workspace import can_overlay

Tell = Callable[[str], None]


def _likely(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.confidence is Confidence.LIKELY]


def check(paths: Sequence[Path], include_possible: bool) -> Report:
    project, errors = load(paths)
    findings = scan(project) if include_possible else _likely(scan(project))
    return Report(project, [Result(finding, Status.FOUND, finding.declined) for finding in findings], errors)


def apply_unverified(paths: Sequence[Path], dry_run: bool) -> Report:
    project, errors = load(paths)
    report, patch = Report(project, errors=errors), Patch(project, project)
    findings = _likely(scan(project))
    while finding := next((f for f in findings if f.fixes and f.fixes[0].safe), None):
        try:
            edited = patch.with_fix(finding.fixes[0])
        except Decline as reason:
            findings[findings.index(finding)] = replace(finding, fixes=(), declined=str(reason))
            continue
        detail, notes = "the program was not run", finding.fixes[0].notes
        report.results.append(
            Result(patch.in_original(finding), Status.UNVERIFIED, detail, edited.summary, notes=notes)
        )
        patch, findings = edited, _likely(scan(edited.project))
    report.results += [_unproven(patch, f, "only a run can show that this edit is right") for f in findings]
    _conclude(report, patch, paths, dry_run)
    return report


def apply(options: Options, dry_run: bool, announce: Tell, progress: Tell) -> Report:
    project, errors = load(options.paths)
    report, findings = Report(project, errors=errors), _likely(scan(project))
    try:
        if job := make_job(project, options):
            announce(f"running in {job.cwd}: {shlex.join(job.command)}")
            report.command = job.command
            repair = Repair(project, job, options.steps, [finding.at.place for finding in findings], progress)
            repair.run()
            _report_repair(report, repair, findings, options)
            _conclude(report, repair.patch, options.paths, dry_run, held_back=repair.stuck is not None)
        else:
            report.results = [_unproven(Patch(project, project), f, "nothing was run") for f in findings]
            how = f"fixgraph apply {shlex.join(map(str, options.paths))} -- python train.py"
            (report.notes if findings else report.errors).append(f"found no training script. Say what to run: {how}")
    except (FixgraphError, CannotRun) as error:
        report.errors.append(str(error))
    return report


def _unproven(patch: Patch, finding: Finding, why: str) -> Result:
    """A finding from the source, with the edit that is not written."""
    try:
        if not finding.fixes:
            raise Decline(finding.declined)
        return Result(patch.in_original(finding), Status.HELD_BACK, why, patch.with_fix(finding.fixes[0]).summary)
    except Decline as reason:
        return Result(patch.in_original(finding), Status.DECLINED, str(reason))


def _report_repair(report: Report, repair: Repair, findings: list[Finding], options: Options) -> None:
    trace = report.trace = repair.trace
    _require_evidence(trace, options.device)
    verdicts = repair.verdicts(trace, repair.patch, [mended.fault for mended in repair.mended])
    for mended, verdict in zip(repair.mended, verdicts, strict=True):
        if repair.stuck:
            result = Result(mended.finding, Status.HELD_BACK, "another fault still stops the program", mended.summary)
        else:
            before = f"failed in step {mended.fault.original.failed_step} before"
            detail = f"on {', '.join(trace.devices)}: {before}; {counted(trace.steps, 'step')} now"
            result = Result(mended.finding, Status.VERIFIED, detail, mended.summary, verdict.checks, mended.fix.notes)
        report.results.append(result)
    if repair.stuck:
        report.results.append(Result(repair.stuck, Status.DECLINED, repair.stuck.declined))
        return
    observed = {
        (label.place.path, label.place.line) for r in report.results for label in (r.finding.at, *r.finding.labels)
    }
    remaining = (
        {repair.patch.in_original(finding).at.place.line for finding in scan(repair.patch.project)}
        if repair.mended
        else None
    )
    for finding in findings:
        place = finding.at.place
        if (place.path, place.line) in observed or (remaining is not None and place.line not in remaining):
            continue
        if trace.ran_any(*repair.patch.span(place)):
            detail = f"the line ran and did no harm. To silence it in `check`, add `{ignore_comment(finding)}`"
            report.results.append(Result(finding, Status.CLEARED, detail))
        else:
            report.results.append(_unproven(Patch(report.project, report.project), finding, "no run reached this line"))
    report.notes += _limits(trace, repair.job, bool(repair.mended))


def _require_evidence(trace: Trace, device: Device) -> None:
    output = f" Its output ends:\n{trace.output}" if trace.output else ""
    if trace.crash:
        raise FixgraphError(f"the program {trace.crash}, and not because of a graph fault.{output}")
    if not trace.backwards and not trace.failure:
        raise FixgraphError(f"the program ended without a backward pass, so there is nothing to verify.{output}")
    if device is Device.CUDA and not all(name.startswith("cuda") for name in trace.devices):
        raise FixgraphError(f"--device cuda was asked for, but the backward passes ran on {', '.join(trace.devices)}")


def _limits(trace: Trace, job: Job, mended: bool) -> list[str]:
    notes = []
    if not mended:
        notes.append(f"no graph fault in {counted(trace.steps, 'step')} on {', '.join(trace.devices)}")
    if trace.stopped:
        notes.append(f"steps after step {trace.steps} were not run; --steps runs more")
    if trace.gpu_present and not any(name.startswith("cuda") for name in trace.devices):
        notes.append("there is a GPU, but the program did not train on it")
    if trace.compiled:
        notes.append("torch.compile was switched off for the runs")
    if not can_overlay(job.project):
        notes.append("the runs used a scratch copy of the project, which does not catch writes to absolute paths")
    return notes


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
