"""What `apply` does, from the options to a report."""

from functools import partial
from pathlib import Path

from codemods.findings import Decline, Finding
from codemods.rules import only_scans
from fixgraph.errors import FixgraphError
from fixgraph.jobs.start import with_consent
from fixgraph.jobs.user import REFUSED, User
from fixgraph.patch.diffs import unified_diff
from fixgraph.patch.stack import Patch
from fixgraph.patch.touched import touched_by
from fixgraph.project.files import room_for_deep_code, shown
from fixgraph.project.options import Options, project_root
from fixgraph.project.revisions import before_the_branch
from fixgraph.project.writing import ReadOnlyFiles, replace_files
from fixgraph.repair import results
from fixgraph.repair.diagnosis import files_that_ran
from fixgraph.report.model import Report, Result, Status
from fixgraph.scan.scanner import scanned
from fixgraph.ways_to_run import repair_by_running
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
    touched = None
    if options.changed_since is not None:
        touched = touched_by(report.project, before_the_branch(options.paths, options.changed_since))
        findings = [finding for finding in findings if any(map(touched.has, finding.places))]
        files = counted(len(touched.spans), "file")
        report.notes.append(f"only the code that has changed since {options.changed_since} was tried, in {files}")
    if options.no_verify:
        patch = _unverified(report, patch, findings, user)
    elif touched.spans if touched else report.project.sources:
        try:
            to_run = [finding for finding in findings if not only_scans(finding)]
            patch, is_blocked = repair_by_running(report, patch, to_run, touched, options, user)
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
