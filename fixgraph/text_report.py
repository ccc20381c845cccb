"""Tells a report in the user's own lines."""

import re
import textwrap
from collections.abc import Iterator
from itertools import groupby

from rich.cells import cell_len
from rich.text import Text

from codemods.findings import Confidence, Finding, Label
from codemods.rules import all_rules
from codemods.source import Place, characters
from fixgraph.files import shown
from fixgraph.report import Report, Result, Status
from verifier.checks import reproduced
from verifier.evidence import Outcome
from verifier.trace import Run
from verifier.verdict import Check, Verdict
from verifier.words import counted

# Text from the user's code and output must not drive the terminal.
CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")

OUTCOME_STYLES = {Outcome.HELD: "green", Outcome.FAILED: "red", Outcome.NOT_APPLICABLE: "dim"}
HEADINGS = {
    Status.FOUND: ("no fix from the source alone: ", "yellow"),
    Status.VERIFIED: ("verified ", "green"),
    Status.UNVERIFIED: ("unverified: ", "yellow"),
    Status.DECLINED: ("not fixed: ", "red"),
    Status.HELD_BACK: ("not written: ", "yellow"),
    Status.CLEARED: ("cleared: ", "green"),
}


def line(text: str, heading: str = "", style: str = "") -> Text:
    return Text.assemble((CONTROL.sub("", heading), f"bold {style}"), CONTROL.sub("", text))


def render(report: Report) -> Iterator[Text]:
    for result in report.results:
        yield from _diagnostic(report, result)
        yield Text()
    if report.verdict:
        yield from (*map(_check, report.verdict.checks), Text())
    if report.partial_diff:
        yield line("\n" + report.partial_diff.decode(errors="replace"), "partial diff, not written:")
    yield from (line(note, "note: ") for note in report.notes)
    if report.coverage and report.coverage.starter:
        yield line(f"\n{report.coverage.starter}", "starter file:")
    if report.results or not report.errors:
        yield line(_summary(report))


def _diagnostic(report: Report, result: Result) -> Iterator[Text]:
    finding = result.finding
    doubt = "" if finding.confidence is Confidence.OBSERVED else f" ({finding.confidence})"
    name = f"{finding.rule} {all_rules()[finding.rule].NAME}: "
    yield line(finding.message + doubt, name, "red" if result.remains else "cyan")
    yield from _places(report, finding)
    if result.diff:
        yield line(result.diff.decode(errors="replace").rstrip())
    elif result.edit:
        yield line(textwrap.dedent("\n".join(result.edit)).replace("\n", "\n     "), "fix: ")
    if result.detail:
        yield line(result.detail, *HEADINGS[result.status])
    if result.harness:
        yield line(result.harness.in_words, "evidence from a harness: ")
    for choice in result.choices:
        how = f"`--state {choice.name}`: " if choice.fixes else f"{choice.name} it: " * bool(choice.name)
        yield line(how + choice.effect, "  choice: ")
    yield from map(_check, result.checks)
    yield from (line(note, "note: ") for note in result.notes)


def _check(check: Check) -> Text:
    return line(f"{check.name}: {check.evidence}", f"  {check.outcome:<15}", OUTCOME_STYLES[check.outcome])


def _places(report: Report, finding: Finding) -> Iterator[Text]:
    at = finding.at.place
    texts: dict[Place, list[str]] = {}
    for label in (finding.at, *finding.labels):
        texts.setdefault(label.place, []).append(label.text)
    width = max(len(str(place.line)) for place in texts)
    ordered = sorted(texts, key=lambda place: (place.path != at.path, place.path, place.line))
    for path, group in groupby(ordered, key=lambda place: place.path):
        places = list(group)
        first = at if at in places else places[0]
        yield line(f"{shown(path)}:{first.line}:{report.column(first)}", f"{' ' * width}--> ", "blue")
        for place in places:
            if place.line <= len(report.lines(path)):  # code given to `exec` has no file
                yield from _snippet(report, Label(place, "; ".join(texts[place])), width, place == at)


def _snippet(report: Report, label: Label, width: int, primary: bool) -> Iterator[Text]:
    place = label.place
    text = report.lines(place.path)[place.line - 1]
    start, end = report.column(place) - 1, len(text.rstrip())
    if place.end_line == place.line and place.end_column is not None:
        end = characters(text, place.end_column)
    indent, length = (cell_len(text[:stop].expandtabs(4)) for stop in (start, end))
    yield line(text.expandtabs(4), f"{place.line:>{width}} | ", "blue")
    marks = ("^" if primary else "-") * max(1, length - indent)
    yield Text.assemble(
        (f"{' ' * width} | ", "bold blue"), (f"{' ' * indent}{marks} {label.text}", "red" if primary else "blue")
    )


def _verdict(verdict: Verdict, run: Run) -> str:
    if verdict.failed:
        return (
            f"The patch is rejected: {verdict.failed[0].evidence.splitlines()[0].removesuffix('. Its output ends:')}."
        )
    where = f"on {', '.join(run.devices)}, in {counted(run.lead.steps, 'step')}"
    if verdict.held(reproduced.NAME):
        return f"The patch is verified {where}."
    return f"The patch changes nothing that was measured {where}. The original showed no fault."


def _summary(report: Report) -> str:
    fixed = sum(result.status in (Status.VERIFIED, Status.UNVERIFIED) for result in report.results)
    remaining = sum(result.remains for result in report.results)
    parts = [_verdict(report.verdict, report.run)] if report.verdict and report.run else []
    if fixed:
        where = ", ".join(map(shown, sorted(report.files)))
        parts.append(f"{counted(fixed, 'fix', 'fixes')} {'written to' if report.written else 'proposed for'} {where}.")
    if remaining:
        checked_only = all(result.status is Status.FOUND for result in report.results)
        ending = ". `fixgraph apply` runs the program to confirm and fix them." if checked_only else " left."
        parts.append(counted(remaining, "finding") + ending)
    return " ".join(parts) or "Nothing to fix."
