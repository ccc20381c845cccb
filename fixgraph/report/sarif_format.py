"""A report as SARIF 2.1.0, for code scanning."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from codemods.rules import Rule, all_rules
from fixgraph.patch.rewrites import Rewrite
from fixgraph.report import rule_text, sentences
from fixgraph.report.json_format import as_json
from fixgraph.report.model import Report, Result, Status
from fixgraph.report.regions import Region, region_of, replacements
from fixgraph.version import __version__
from verifier.record import Place

Json = dict[str, Any]

SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
BASE = "%SRCROOT%"
# In a message, brackets make a link and braces a placeholder.
LITERAL = str.maketrans({"[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})


def render(report: Report) -> str:
    rules = [_rule(rule) for rule in all_rules().values()]
    told = [("error", error) for error in report.errors] + [("note", note) for note in report.notes]
    told += [("error" if report.rejected else "note", sentences.summary(report))] * bool(report.verdict)
    invocation = {
        "executionSuccessful": not report.errors,
        "exitCode": report.exit_code,
        "toolExecutionNotifications": [{"level": level, "message": _message(text)} for level, text in told],
    }
    run = {
        "tool": {"driver": {"name": "fixgraph", "version": __version__, "rules": rules}},
        "invocations": [invocation],
        "originalUriBaseIds": {BASE: {"uri": Path.cwd().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": [_result(report, result) for result in report.results if result.status is not Status.CLEARED],
    }
    return as_json({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(rule: Rule) -> Json:
    page = rule_text.page(rule)
    return {
        "id": rule.CODE,
        "name": rule.NAME,
        "shortDescription": {"text": rule_text.fault(rule)},
        "fullDescription": {"text": rule.__doc__},
        "help": {"text": page, "markdown": page},
    }


def _message(text: str) -> Json:
    return {"text": text.translate(LITERAL)}


def _artifact(path: Path) -> Json:
    if not path.is_relative_to(Path.cwd()):
        return {"uri": path.as_uri()}
    return {"uri": quote(os.fsencode(path.relative_to(Path.cwd()).as_posix())), "uriBaseId": BASE}


def _region(region: Region) -> Json:
    return dict(zip(("startLine", "startColumn", "endLine", "endColumn"), vars(region).values(), strict=True))


def _location(report: Report, place: Place) -> Json:
    physical = {"artifactLocation": _artifact(place.path), "region": _region(region_of(report, place))}
    return {"physicalLocation": physical}


def _result(report: Report, result: Result) -> Json:
    finding = result.finding
    return {
        "ruleId": finding.rule,
        "ruleIndex": list(all_rules()).index(finding.rule),
        "level": report.level(result),
        "message": _message(sentences.in_a_few_lines(report, result)),
        "locations": [_location(report, finding.at.place)],
        "relatedLocations": [
            _location(report, label.place) | {"id": number, "message": _message(label.text)}
            for number, label in enumerate(finding.labels, 1)
        ],
        "fixes": _fixes(report, result),
        "properties": {"confidence": finding.confidence, "status": result.status},
    }


def _fixes(report: Report, result: Result) -> list[Json]:
    """A fix that is on disk is not offered again."""
    if result.status is Status.FOUND:
        why = "unverified: the program was not run. `fixgraph apply` verifies it"
        rewrite = Rewrite.by(result.finding.fixes[0]) if result.finding.fixes else None
    else:
        why, rewrite = sentences.outcome(result), None if result.is_fixed and report.written else result.rewrite
    changes = [
        {
            "artifactLocation": _artifact(after.path),
            "replacements": [
                {"deletedRegion": _region(region), "insertedContent": {"text": text}}
                for region, text in replacements(report.project.sources[after.path], before, after)
            ],
        }
        for before, after in (rewrite.changed if rewrite else ())
    ]
    return [{"description": _message(why), "artifactChanges": changes}] if changes else []
