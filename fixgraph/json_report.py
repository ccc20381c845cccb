"""A report as JSON. Its fields are a promise to users: add to them, and never change one."""

import json
from typing import Any

from codemods.findings import Label
from codemods.rules import all_rules
from fixgraph.files import shown
from fixgraph.report import Report, Result

SCHEMA = 1


def render(report: Report) -> str:
    trace = report.trace
    run = trace and {
        "command": report.command,
        "torch": trace.torch_version,
        "devices": trace.devices,
        "steps": trace.steps,
        "backward_passes": len(trace.finished),
    }
    document = {
        "schema": SCHEMA,
        "findings": [_finding(report, result) for result in report.results],
        "run": run,
        "diff": report.diff.decode(errors="surrogateescape"),
        "partial_diff": report.partial_diff.decode(errors="surrogateescape"),
        "written": [shown(path) for path in sorted(report.files) if report.written],
        "notes": report.notes,
        "errors": report.errors,
    }
    return json.dumps(document, indent=2)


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
        "checks": [{"name": c.name, "outcome": c.outcome, "evidence": c.evidence} for c in result.checks],
        "notes": result.notes,
    }
