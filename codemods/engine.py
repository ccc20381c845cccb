"""Asks the rules: about the source alone, or about a fault that a run has shown."""

from dataclasses import replace

from codemods import silencing
from codemods.analysis.packages import package_at_fault
from codemods.analysis.project import Project
from codemods.findings import Confidence, Finding
from codemods.observations import Observation
from codemods.rules import Scanner, all_rules
from codemods.source import Place


def scan(project: Project) -> list[Finding]:
    found: dict[tuple[Place, str], Finding] = {}
    scanners = [rule for rule in all_rules().values() if isinstance(rule, Scanner)]
    for routine in project.routines():
        for rule in scanners:
            for finding in rule.scan(project, routine):
                key = finding.at.place, finding.rule
                if key not in found or (found[key].confidence, finding.confidence) == (
                    Confidence.POSSIBLE,
                    Confidence.LIKELY,
                ):
                    found[key] = finding
    kept = (f for f in found.values() if not (silencing.on_its_line(project, f) or silencing.wholesale(project, f)))
    return sorted(kept, key=lambda finding: (finding.at.place.path, finding.at.place.line))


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
