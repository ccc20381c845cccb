"""A report as the public dataclasses, and those as JSON."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING

from codemods.rules import all_rules
from fixgraph import public
from fixgraph.project.files import shown
from fixgraph.report.model import ModuleCoverage, Report, Result

if TYPE_CHECKING:
    from verifier.trace import Run
    from verifier.verdict import Check


def render(report: Report) -> str:
    return as_json(asdict(published(report)))


def as_json(document: object) -> str:
    """GitHub's runner obeys `##[` anywhere in a line."""
    return json.dumps(document, indent=2).replace("##[", "#\\u0023[")


def published(report: Report) -> public.Report:
    verdict = report.verdict
    return public.Report(
        schema=1,
        findings=[_finding(report, result) for result in report.results],
        verdict=public.Verdict(not report.rejected, _checks(verdict.checks)) if verdict else None,
        run=_run(report, report.run) if report.run else None,
        harness=_coverage(report.coverage) if report.coverage else None,
        diff=report.diff.decode(errors="surrogateescape"),
        partial_diff=report.partial_diff.decode(errors="surrogateescape"),
        written=[shown(path) for path in sorted(report.files) if report.written],
        notes=report.notes,
        errors=report.errors,
        exit_code=report.exit_code,
        pull_request=report.pull_request,
        tried=report.tried,
    )


def _run(report: Report, run: "Run") -> public.Run:
    lead = run.lead
    return public.Run([*report.command], lead.torch_version, run.devices, lead.steps, len(lead.finished), run.ranks)


def _coverage(coverage: ModuleCoverage) -> public.Coverage:
    return public.Coverage(
        modules=coverage.modules,
        trained=coverage.trained,
        unbuilt=coverage.unbuilt,
        for_inference=coverage.for_inference,
        out_of_time=coverage.out_of_time,
        saved=list(map(shown, coverage.saved)),
        starter=coverage.starter,
    )


def _checks(checks: Iterable["Check"]) -> list[public.Check]:
    return [public.Check(check.name, check.outcome.value, check.evidence) for check in checks]


def _finding(report: Report, result: Result) -> public.Finding:
    finding = result.finding
    labels = (finding.at, *finding.labels)
    return public.Finding(
        rule=finding.rule,
        name=all_rules()[finding.rule].NAME,
        **vars(report.position(finding.at.place)),
        message=finding.message,
        confidence=finding.confidence.value,
        places=[public.Place(**vars(report.position(label.place)), text=label.text) for label in labels],
        safety=("safe" if finding.fixes[0].safe else "needs-run") if finding.fixes else None,
        status=result.status.value,
        detail=result.detail,
        edit=[*result.edit],
        checks=_checks(result.checks),
        choices=[public.Choice(choice.name or None, choice.effect) for choice in result.choices],
        notes=[*result.notes],
        harness=result.harness,
        on_traceback=result.on_traceback,
        suggested_diff=result.suggestion.as_a_diff if result.suggestion else "",
    )
