"""A report as one HTML page that needs no other file, no network and no script."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from fixgraph.patch.rewrites import Hunk
from fixgraph.project.files import shown
from fixgraph.report import sentences, text_format
from fixgraph.report.escaping import element
from fixgraph.report.model import Report, Result
from fixgraph.report.plots import plots
from fixgraph.version import __version__
from verifier.plural import counted
from verifier.verdict import Check

POLICY = "default-src 'none'; style-src 'unsafe-inline'"
ROWS = {"-": "span.row.removed", "+": "span.row.added", " ": "span.row"}
ABOUT_PLOTS = (
    "The loss is the one handed to each step's first backward. A run that is forced on keeps its graphs and its saved "
    "tensors, as `retain_graph=True` and a copy would."
)


def render(report: Report) -> str:
    summary = sentences.summary(report) or "No result."
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=POLICY),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", f"fixgraph: {summary}"),
        element("style", resources.files(__package__).joinpath("page.css").read_text("utf-8")),
    )
    body = element(
        "body",
        prose("h1", summary),
        element("table", *(element("tr", element("th", name), element("td", fact)) for name, fact in _facts(report))),
        *(element("p.error", f"error: {error}") for error in report.errors),
        *(element("section", *_result(report, result)) for result in report.results),
        *([element("section", element("h2", "Notes"), bullets(report.notes))] if report.notes else ()),
    )
    return f"<!DOCTYPE html>\n{tostring(element('html', head, body, lang='en'), 'unicode', method='html')}\n"


def prose(selector: str, sentence: str) -> Element:
    parts = enumerate(sentence.split("`"))
    return element(selector, *(element("code", part) if index % 2 else part for index, part in parts))


def bullets(items: Iterable[str]) -> Element:
    return element("ul", *(prose("li", sentence) for sentence in items))


def _facts(report: Report) -> Iterator[tuple[str, str]]:
    if run := report.run:
        yield "Command", shlex.join(report.command)
        ranks = f", on each of {run.ranks} ranks" * (run.ranks > 1)
        yield "Run", f"{counted(run.lead.steps, 'step')} on {', '.join(run.devices)}{ranks}"
        yield "torch", run.lead.torch_version
    yield "fixgraph", __version__


def diagnostic(report: Report, result: Result) -> Iterator[Element]:
    finding = result.finding
    yield element("h2", sentences.title(finding))
    yield prose("p", sentences.message(finding))
    yield element("pre", "\n".join(line.plain for line in text_format.story(report, finding)))
    for hunk in result.rewrite.hunks() if result.rewrite else ():
        yield from diff(hunk)
    yield prose(f"p.{result.status}", sentences.outcome(result))
    for hunk in result.suggestion.hunks() if result.suggestion else ():
        yield from diff(hunk, f"{sentences.SUGGESTED.capitalize()}:")
    if result.harness:
        yield prose("p", f"The evidence is from a harness: {sentences.harness_in_words(result.harness)}")
    if remarks := [*(f"choice: {sentences.choice_in_words(choice)}" for choice in result.choices), *result.notes]:
        yield bullets(remarks)


def _result(report: Report, result: Result) -> Iterator[Element]:
    yield from diagnostic(report, result)
    if result.checks:
        yield from (element("h3", "Checks"), checks(result.checks))
    if result.traces:
        yield from (element("h3", "Before and after"), plots(result.traces), prose("p.faint", ABOUT_PLOTS))


def diff(hunk: Hunk, heading: str = "Edit to") -> Iterator[Element]:
    yield element("h3", f"{heading} {shown(hunk.path)}" + f", cell {hunk.cell}" * bool(hunk.cell))
    yield element("pre", *(element(ROWS[row.sign], row.sign + row.text, data_line=row.line) for row in hunk.rows))


def checks(outcomes: Sequence[Check]) -> Element:
    rows = (
        element(
            "tr",
            element("th", check.name),
            element(f"td.outcome.{check.outcome.replace(' ', '-')}", check.outcome),
            prose("td", check.evidence),
        )
        for check in outcomes
    )
    return element("table.checks", *rows)
