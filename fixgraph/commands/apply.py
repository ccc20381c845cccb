"""What `apply` does, from the options to a report."""

import contextlib
from functools import partial
from pathlib import Path

from codemods.findings import Decline, Finding
from codemods.rules import only_scans
from fixgraph.errors import FixgraphError
from fixgraph.harness.for_apply import by_harnesses
from fixgraph.jobs.job import make_job
from fixgraph.jobs.notebook_job import about_notebooks
from fixgraph.jobs.start import started, with_consent
from fixgraph.jobs.user import REFUSED, User
from fixgraph.patch.diffs import unified_diff
from fixgraph.patch.stack import Patch
from fixgraph.project.files import room_for_deep_code, shown
from fixgraph.project.options import Options, project_root
from fixgraph.project.writing import ReadOnlyFiles, replace_files
from fixgraph.repair import results
from fixgraph.repair.caveats import about_files_not_given, about_runs
from fixgraph.repair.diagnosis import files_that_ran
from fixgraph.repair.loop import Repair
from fixgraph.report.model import Report, Result, Status
from fixgraph.scan.scanner import scanned
from verifier.exceptions import CannotRun
from verifier.plural import counted


@room_for_deep_code()
def apply(options: Options, user: User) -> Report:
    return with_consent(partial(_apply, user=user), options, user)


def _apply(options: Options, user: User) -> Report:
    if options.no_verify and options.command:
        raise FixgraphError("--no-verify runs nothing, so it takes no command")
    if options.no_verify and (options.harness or options.save_harness):
        raise FixgraphError("--no-verify runs nothing, so it takes neither --harness nor --save-harness")
    (report, findings), read_only = scanned(options, with_edits=True), ReadOnlyFiles(enforced=not options.dry_run)
    patch, is_blocked = Patch(report.project, report.project, permit=read_only.permit), False
    if options.no_verify:
        patch = _unverified(report, patch, findings, user)
    elif report.project.sources:
        try:
            patch, is_blocked = _verified(report, patch, [f for f in findings if not only_scans(f)], options, user)
            left = results.still_suspected(patch, [*filter(only_scans, findings)], report.results)
            report.results += [results.unproven(Patch.empty(report.project), f, "no run can show this") for f in left]
        except (FixgraphError, CannotRun) as error:
            report.results = []
            report.errors.append(str(error))
            return report
    _excuse_unrelated_files(report, options)
    if options.dry_run:
        report.notes += [f"{shown(path)} is read-only, so `apply` would not write it" for path in read_only.met]
    elif any(result.remains for result in report.results):
        report.errors += [f"{shown(path)}: is read-only. It was left alone." for path in read_only.met]
    _conclude(report, patch, options, user, held_back=is_blocked)
    return report


def _excuse_unrelated_files(report: Report, options: Options) -> None:
    """A file that does not parse is only an error if the user named it, or the program uses it."""
    if report.run:
        related = {*(path.resolve() for path in options.paths), *files_that_ran(report.project, report.run).sources}
        for path in sorted(report.unread.keys() - related - report.run.imported):
            report.errors = [error for error in report.errors if error not in report.unread[path]]
            report.notes += report.unread[path]


def _unverified(report: Report, patch: Patch, findings: list[Finding], user: User) -> Patch:
    given_up = {}
    while finding := next((f for f in findings if f.fixes and f.fixes[0].safe), None):
        fix, reported = finding.fixes[0], patch.in_original(finding)
        try:
            edited = patch.with_fix(fix)
            result = Result(
                reported, Status.UNVERIFIED, "the program was not run", edited.since(patch), notes=fix.notes
            )
            if not user.decide(report.project, result):
                raise Decline(REFUSED)
            report.results.append(result)
            patch, findings = edited, results.scanned_again(edited, findings)
        except Decline as reason:
            given_up[results.identity(reported)] = Result(reported, Status.DECLINED, str(reason))
        findings = [f for f in findings if results.identity(patch.in_original(f)) not in given_up]
    report.results += given_up.values()
    report.results += [
        results.unproven(patch, f, "without a run, the source does not show that an edit here is safe")
        for f in findings
    ]
    return patch


def _verified(
    report: Report, patch: Patch, findings: list[Finding], options: Options, user: User
) -> tuple[Patch, bool]:
    """The edits that held, and whether a fault that stops the script holds them back."""
    script = None
    with contextlib.ExitStack() as stack:
        if job := make_job(patch.project, options):
            report.notes += about_notebooks(job, patch.project)
            script, watched = stack.enter_context(started(job, report, user)), [finding.places for finding in findings]
            ask = partial(user.decide, report.project)
            repair = Repair(patch, script, options.steps, watched, ask, options.state)
            findings, patch = _by_the_script(report, repair, findings, options), repair.patch
            if repair.blocking:
                return patch, True
        return by_harnesses(report, patch, findings, script, options, user), False


def _by_the_script(report: Report, repair: Repair, findings: list[Finding], options: Options) -> list[Finding]:
    """Returns the findings that it did not reach."""
    sandbox = repair.runner.sandbox
    repair.run(options.until_failure)
    report.command, report.run = sandbox.job.command, repair.last
    results.require_evidence(repair.last, options.device)
    report.results += results.observed(repair)
    report.errors += repair.errors
    if repair.blocking:
        report.notes += about_files_not_given(repair.blocking, report.project)
        return []
    if repair.leak and repair.leak.is_silenced:
        report.notes.append(f"the graph grows with each step, and {repair.leak.declined}")
    if not repair.accepted and not repair.leak:
        steps = counted(repair.last.lead.steps, "step")
        report.notes.append(f"no graph fault in {steps} on {', '.join(repair.last.devices)}")
    report.notes += about_runs(repair.last, repair.patch.project, sandbox, options.until_failure)
    left = results.still_suspected(repair.patch, findings, report.results)
    reached = [f for f in left if all(repair.last.ran_any(*repair.patch.span(place)) for place in f.places)]
    for finding in reached:
        if results.is_part_of_a_fault(repair, finding.at.place):
            report.notes.append(results.part_of_a_fault_note(report, finding))
        else:
            report.results.append(results.cleared(finding))
    return [finding for finding in left if finding not in reached]


def _conclude(report: Report, patch: Patch, options: Options, user: User, held_back: bool) -> None:
    files, folder = patch.stored, Path.cwd()
    if not all(path.is_relative_to(folder) for path in files):
        folder = project_root([*options.paths, *files])
        report.notes.append(f"the diff's paths start from {shown(folder)}, as `git apply` takes no `..`")
    diff = unified_diff(patch.original, files, folder)
    if held_back:
        report.partial_diff = diff
        return
    report.files, report.diff = files, diff
    if files and not options.dry_run:
        user.about_to_write(files)
        try:
            replace_files(patch.original, files)
            report.written = True
        except FixgraphError as error:
            report.errors.append(str(error))
    for path in (path for path in files if report.written and patch.project.sources[path].notebook):
        report.notes.append(f"if {shown(path)} is open, reload it from disk and restart its kernel")
