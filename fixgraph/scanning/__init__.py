"""Scans the user's files: each by itself, on all cores, and only if the cache does not have it."""

from functools import partial
from pathlib import Path

from codemods.analysis.project import Project
from codemods.engine import one_for_each_fault, scan
from codemods.findings import Finding
from fixgraph.files import shown
from fixgraph.loading import project_of, read_all
from fixgraph.options import Options
from fixgraph.report import Report
from fixgraph.scanning.cache import Cache
from fixgraph.scanning.entries import Entry, entry_for, left_alone
from fixgraph.scanning.workers import on_all_cores


def scanned(options: Options, include_possible: bool = False, with_edits: bool = False) -> tuple[Report, list[Finding]]:
    """The report has the files that parse, and an error for each of the others."""
    sources, unread = read_all(options)
    cache = Cache(options, include_possible, sources) if options.cache else None
    entries = cache.fresh_entries() if cache else dict[Path, Entry]()
    if stale := [path for path in sources if path not in entries]:
        entries |= on_all_cores(partial(entry_for, sources, include_possible), sources, stale)
        if cache:
            cache.save(entries)
    project = project_of(sources, (path for path, entry in entries.items() if not entry.parses), options)
    report = Report(project)
    errors = {path: [left_alone(error)] for path, error in unread.items()}
    errors |= {path: entry.errors for path, entry in entries.items() if entry.errors}
    report.unread = {path: [shown(path) + error for error in errors[path]] for path in sorted(errors)}
    report.errors = [error for its in report.unread.values() for error in its]
    report.notes = [shown(path) + note for path in sources for note in entries[path].notes]
    findings = (f for path in sources for f in _findings(project, path, entries[path], include_possible, with_edits))
    return report, one_for_each_fault(findings)


def _findings(project: Project, path: Path, entry: Entry, include_possible: bool, with_edits: bool) -> list[Finding]:
    findings = [finding for finding in entry.unpacked() if finding.rule not in project.rules_off]
    if with_edits and any(finding.fixes for finding in findings):  # an entry only says that there are some
        return scan(Project(project.sources, project.rules_off), [path], include_possible)
    return findings
