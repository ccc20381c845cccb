"""Asks the rules: about the source alone, or about a fault that a run has shown."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from codemods import silencing
from codemods.analysis.packages import package_at_fault
from codemods.analysis.project import Project
from codemods.analysis.suspects import flows_from
from codemods.findings import Confidence, Finding
from codemods.observations import Observation
from codemods.rules import all_rules, scanners


def scan(project: Project, paths: Iterable[Path] | None = None, include_possible: bool = True) -> list[Finding]:
    """What starts in these files, or in all. A fault may lie in a function of another file that they call."""
    sources = filter(None, map(project.sources.get, project.sources if paths is None else paths))
    flows = (flow for source in sources for flow in flows_from(project, source, include_possible))
    suspicions = {s.finding: s for flow in flows for rule in scanners() for s in rule.scan(project, flow)}
    wanted = (f for f in one_for_each_fault(suspicions) if include_possible or f.confidence is Confidence.LIKELY)
    kept = (f for f in wanted if not (silencing.on_its_line(project, f) or silencing.wholesale(project, f)))
    return [suspicions[finding].with_fixes() for finding in kept]


def one_for_each_fault(findings: Iterable[Finding]) -> list[Finding]:
    """The surest for each place, in the order of the files."""
    found: dict[tuple[Path, int, int], Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.confidence is not Confidence.LIKELY):
        place = finding.at.place
        found.setdefault((place.path, place.line, place.column or 0), finding)
    return [found[key] for key in sorted(found)]


def diagnose(project: Project, seen: Observation, chosen: str | None = None) -> list[Finding]:
    """The findings that have fixes, best first, and then one that says why none may hold. `chosen` names a choice."""
    best, *others = _diagnoses(project, seen, chosen)
    if reason := silencing.wholesale(project, best):
        return [_silenced(best, reason)]
    return [best, *(finding for finding in others if not silencing.wholesale(project, finding))]


def _silenced(finding: Finding, reason: str) -> Finding:
    return replace(finding, fixes=(), choices=(), declined=reason, is_silenced=True)


def _diagnoses(project: Project, seen: Observation, chosen: str | None) -> list[Finding]:
    found = [finding for rule in all_rules().values() if (finding := rule.diagnose(project, seen))]
    if package := package_at_fault(seen):
        found = [replace(f, message=f"{f.message} (in the installed package `{package}`)") for f in found]
    for finding in found:
        if reason := silencing.on_its_line(project, finding):
            return [_silenced(finding, reason)]
        for choice in (choice for choice in finding.choices if choice.name == chosen):
            reason = "" if choice.fixes else f"the source shows no way to {chosen} this value"
            return [replace(finding, fixes=choice.fixes, declined=reason, choices=())]
    open_questions = [finding for finding in found if finding.choices and not finding.fixes]
    return [finding for finding in found if finding.fixes] + open_questions[:1] or found[:1]
