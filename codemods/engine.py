"""Asks the rules: about the source alone, or about a fault that a run has shown."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from codemods import suppression
from codemods.findings import Confidence, Finding, StaticFinding
from codemods.rules import diagnosers, flow_scanners, function_scanners, only_scans
from codemods.scan.flow_selection import flows_from
from codemods.source.file import Source
from codemods.source.procedures import procedures_in
from codemods.source.project import Project
from verifier.record import Observation


def scan(project: Project, paths: Iterable[Path] | None = None, include_possible: bool = True) -> list[Finding]:
    """Scans these files, or all. A finding may lie in another file, in a function that they call."""
    sources = filter(None, map(project.sources.get, project.sources if paths is None else paths))
    fixes_of = dict(found for source in sources for found in _scan_file(project, source, include_possible))
    wanted = (f for f in one_for_each_fault(fixes_of) if include_possible or f.confidence is Confidence.LIKELY)
    kept = (
        f for f in wanted if not (suppression.on_its_line(project, f) or suppression.for_the_whole_file(project, f))
    )
    found = (finding.with_fixes(fixes_of[finding]) for finding in kept)
    return [f if f.fixes else replace(f, declined=f.declined or _why_no_fix(f), suggested=None) for f in found]


def _why_no_fix(finding: Finding) -> str:
    return "this rule makes no edit" if only_scans(finding) else "only a run shows which edit is right"


def _scan_file(project: Project, source: Source, include_possible: bool) -> Iterator[StaticFinding]:
    for flow in flows_from(project, source, include_possible):
        for flow_rule in flow_scanners():
            yield from flow_rule.scan_flow(project, flow)
    for function_rule in function_scanners():
        for procedure in procedures_in(source):
            yield from function_rule.scan_function(project, procedure)


def one_for_each_fault(findings: Iterable[Finding]) -> list[Finding]:
    """The most confident finding for each place, sorted by file and line."""
    found: dict[tuple[Path, int, int], Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.confidence is not Confidence.LIKELY):
        place = finding.at.place
        found.setdefault((place.path, place.line, place.column or 0), finding)
    return [found[key] for key in sorted(found)]


def diagnose(project: Project, seen: Observation, chosen: str | None = None) -> list[Finding]:
    """The findings with fixes, best first, then one that needs the user's choice. `chosen` is from `--state`."""
    project.coverage, found = seen.coverage, []
    for finding in _findings(project, seen):
        if reason := suppression.on_its_line(project, finding):
            return [_silenced(finding, reason)]
        for choice in (choice for choice in finding.choices if choice.name == chosen):
            reason = f"fixgraph found no way to {chosen} the value of {project.where(finding.at.place)}"
            found = [replace(finding, fixes=choice.fixes, declined="" if choice.fixes else reason, choices=())]
            return [_silenced(finding, why)] if (why := suppression.for_the_whole_file(project, finding)) else found
        found.append(finding)
    questions = [finding for finding in found if finding.choices and not finding.fixes]
    best, *others = [finding for finding in found if finding.fixes] + questions[:1] or found[:1]
    if reason := suppression.for_the_whole_file(project, best):
        return [_silenced(best, reason)]
    return [best, *(finding for finding in others if not suppression.for_the_whole_file(project, finding))]


def _findings(project: Project, seen: Observation) -> Iterator[Finding]:
    """One finding from each rule that recognises the fault."""
    for rule in diagnosers():
        if isinstance(seen, rule.FAULT) and (finding := rule.diagnose(project, seen)):
            remedy = getattr(rule, "REMEDY", "fix it")
            reason = finding.declined or ("" if finding.fixes else f"fixgraph found no way to {remedy}")
            message = finding.message + (f" (in the installed package `{seen.package}`)" if seen.package else "")
            yield replace(finding, message=message, declined=reason_with_place(project, finding, reason))


def reason_with_place(project: Project, finding: Finding, reason: str) -> str:
    """Puts the finding's place before the reason, unless that already names a line."""
    is_placed = not finding.choices and re.search(r"\w:(cell )?\d", reason)
    return reason if is_placed or not reason else f"at {project.where(finding.at.place)}, {reason}"


def _silenced(finding: Finding, reason: str) -> Finding:
    return replace(finding, fixes=(), choices=(), declined=reason, is_silenced=True)
