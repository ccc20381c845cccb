"""Tells a report in the user's own lines."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.text import Text

from codemods.findings import Finding
from fixgraph.patch.rewrites import Rewrite
from fixgraph.project.files import shown
from fixgraph.report import sentences
from fixgraph.report.escaping import inert
from fixgraph.report.model import Report, Result, Status
from verifier.record import Label, Place

if TYPE_CHECKING:
    from verifier.verdict import Check

OUTCOME_STYLES = {"held": "green", "failed": "red"}
STATUS_STYLES = {Status.VERIFIED: "green", Status.CLEARED: "green", Status.DECLINED: "red"}
ROW_STYLES = {"-": "red", "+": "green", " ": ""}


def line(text: str, heading: str = "", style: str = "") -> Text:
    return Text.assemble((inert(heading), f"bold {style}"), inert(text))


def render(report: Report, verbose: bool = False) -> Iterator[Text]:
    for on_traceback, results in groupby(report.results, key=lambda result: result.on_traceback):
        if on_traceback is not None:
            yield from (line("", "On the traceback's path:" if on_traceback else "Elsewhere:"), Text())
        for result in results:
            yield from (*diagnostic(report, result, verbose), Text())
    # The summary gives the first failure, but not the output of a crash.
    told = [check for check in report.verdict.failed[:1] if "\n" not in check.evidence] if report.verdict else []
    if report.verdict and (checks := _checks((c for c in report.verdict.checks if verbose or c not in told), verbose)):
        yield from (*checks, Text())
    yield from (line(note, "note: ") for note in report.notes)
    if report.coverage and report.coverage.starter:
        yield line(f"\n{report.coverage.starter}", "starter file:")
    if summary := sentences.summary(report):
        yield line(summary)


def diagnostic(report: Report, result: Result, verbose: bool) -> Iterator[Text]:
    finding = result.finding
    yield line(sentences.message(finding), f"{sentences.title(finding)}: ", "red" if result.remains else "cyan")
    yield from story(report, finding)
    yield from diff(result.rewrite) if result.rewrite else ()
    if result.detail:
        yield line(result.detail, sentences.HEADINGS[result.status], STATUS_STYLES.get(result.status, "yellow"))
    yield from diff(result.suggestion, f"{sentences.SUGGESTED}: ") if result.suggestion else ()
    if result.harness:
        yield line(sentences.harness_in_words(result.harness), "evidence from a harness: ")
    yield from (line(sentences.choice_in_words(choice), "  choice: ") for choice in result.choices)
    yield from _checks(result.checks, verbose)
    yield from (line(note, "note: ") for note in result.notes)


def _checks(checks: Iterable["Check"], verbose: bool) -> list[Text]:
    return [
        line(check.evidence, f"  {check.name:<16}{check.outcome}: ", OUTCOME_STYLES.get(check.outcome, "dim"))
        for check in checks
        if verbose or check.needs_attention
    ]


def diff(rewrite: Rewrite, heading: str = "fix: ") -> Iterator[Text]:
    for hunk in rewrite.hunks(context=1):
        yield line(shown(hunk.path) + f", cell {hunk.cell}" * bool(hunk.cell), heading)
        width = max(len(str(row.line)) for row in hunk.rows)
        for row in hunk.rows:
            code = inert(row.sign + row.text.expandtabs(4))
            yield Text.assemble((f"{row.line:>{width}} ", "dim"), (code, ROW_STYLES[row.sign]))


def story(report: Report, finding: Finding) -> Iterator[Text]:
    at = finding.at.place
    texts: dict[Place, list[str]] = {}
    for label in (finding.at, *finding.labels):
        texts.setdefault(label.place, []).append(label.text)
    width = max(len(str(report.position(place).line)) for place in texts)
    ordered = sorted(texts, key=lambda place: (place.path != at.path, place.path, place.line))
    for _, group in groupby(ordered, key=lambda place: (place.path, report.position(place).cell)):
        places = list(group)
        yield line(str(report.position(at if at in places else places[0])), f"{' ' * width}--> ", "blue")
        for place in places:
            if place.line <= len(report.lines(place.path)):  # code given to `exec` has no file
                yield from _snippet(report, Label(place, "; ".join(texts[place])), width, place == at)


def _snippet(report: Report, label: Label, width: int, primary: bool) -> Iterator[Text]:
    place = label.place
    text = report.lines(place.path)[place.line - 1]
    indent, length = (cell_len(text[:stop].expandtabs(4)) for stop in report.columns(place))
    yield line(text.expandtabs(4), f"{report.position(place).line:>{width}} | ", "blue")
    marks = " " * indent + ("^" if primary else "-") * max(1, length - indent)
    yield Text.assemble(
        (f"{' ' * width} | ", "bold blue"), (inert(f"{marks} {label.text}"), "red" if primary else "blue")
    )
