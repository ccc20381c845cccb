"""A report as JSON. Its fields are a promise to users: add to them, and never change one."""

import json
from typing import Any

from codemods.findings import Label
from codemods.rules import all_rules
from fixgraph.files import shown
from fixgraph.report import Coverage, Report, Result
from verifier.verdict import Check

SCHEMA = 1


def render(report: Report) -> str:
    run = report.run and {
        "command": report.command,
        "torch": report.run.lead.torch_version,
        "devices": report.run.devices,
        "steps": report.run.lead.steps,
        "backward_passes": len(report.run.lead.finished),
        "ranks": report.run.ranks,
    }
    document = {
        "schema": SCHEMA,
        "findings": [_finding(report, result) for result in report.results],
        "verdict": report.verdict and {"verified": not report.rejected, "checks": _checks(report.verdict.checks)},
        "run": run,
        "harness": report.coverage and _coverage(report.coverage),
        "diff": report.diff.decode(errors="surrogateescape"),
        "partial_diff": report.partial_diff.decode(errors="surrogateescape"),
        "written": [shown(path) for path in sorted(report.files) if report.written],
        "notes": report.notes,
        "errors": report.errors,
    }
    return json.dumps(document, indent=2)


def _coverage(coverage: Coverage) -> dict[str, Any]:
    return vars(coverage) | {
        "modules": coverage.modules,
        "unbuilt": [vars(module) | {"path": shown(module.path)} for module in coverage.unbuilt],
        "saved": list(map(shown, coverage.saved)),
    }


def _checks(checks: tuple[Check, ...]) -> list[dict[str, str]]:
    return [{"name": check.name, "outcome": check.outcome, "evidence": check.evidence} for check in checks]


def _place(report: Report, label: Label) -> dict[str, Any]:
    return {"path": shown(label.place.path), "line": label.place.line, "column": report.column(label.place)}


def _finding(report: Report, result: Result) -> dict[str, Any]:
    finding = result.finding
    return {
        "rule": finding.rule,
        "name": all_rules()[finding.rule].NAME,
        **_place(report, finding.at),
        "message": finding.message,
        "confidence": finding.confidence,
        "places": [_place(report, label) | {"text": label.text} for label in (finding.at, *finding.labels)],
        "safety": ("safe" if finding.fixes[0].safe else "needs-run") if finding.fixes else None,
        "status": result.status,
        "detail": result.detail,
        "edit": result.edit,
        "checks": _checks(result.checks),
        "choices": [{"state": choice.name or None, "effect": choice.effect} for choice in result.choices],
        "notes": result.notes,
        "harness": result.harness and vars(result.harness),
    }
