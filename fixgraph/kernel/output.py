"""The answer of `%fixgraph`, as HTML that takes the colours of the page around it, and as plain text."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from fixgraph.kernel.magic import Answer
from fixgraph.kernel.next_steps import NextStep, Replayed
from fixgraph.kernel.program import NAME
from fixgraph.patch.rewrites import Rewrite
from fixgraph.report import html_format, text_format
from fixgraph.report.escaping import element, printable
from fixgraph.report.model import Report, Result

PLACE = re.compile(rf"""(?:File ")?(?:[^\s"'`>]*/)?{re.escape(NAME)}(?:"?[:,] ?cell (\d+))?""")


def in_kernel_terms(text: str) -> str:
    text = re.sub(
        r"(?<=training in )cell \d+(, cell \d+)*", lambda cells: re.sub(r"cell (\d+)", r"In [\1]", cells[0]), text
    )
    return PLACE.sub(lambda found: f"In [{found[1]}]" if found[1] else "the cells", text)


def answer(replayed: Replayed, typed: Sequence[str], verbose: bool) -> Answer:
    """`typed` are the flags so far, which each line to type keeps."""
    lines = {id(step): shlex.join(["%fixgraph", *typed, *step.flags]) for step in replayed.steps if step.flags}
    style = element("style", resources.files(__package__).joinpath("output.css").read_text("utf-8"))
    # MathJax would take a `$` of the user's for the start of a formula.
    page = element("div.fixgraph.tex2jax_ignore.mathjax_ignore", style, *_elements(replayed, lines, verbose))
    for node in page.iter():
        node.text, node.tail = (text and in_kernel_terms(text) for text in (node.text, node.tail))
    text = in_kernel_terms(printable("\n".join(_lines(replayed, lines, verbose))))
    cell = replayed.new_cell
    return Answer(text, tostring(page, "unicode", method="html"), cell.text if cell and cell.is_safe else "")


def _rewrite_for(step: NextStep) -> Rewrite | None:
    return Rewrite.by(step.choice.fixes[0]) if step.choice else None


def _results(report: Report) -> Iterator[Result]:
    """Without the choices that have an edit, since those are among the next steps."""
    for result in report.results:
        by_hand = tuple(choice for choice in result.finding.choices if not choice.fixes)
        yield replace(result, finding=replace(result.finding, choices=by_hand))


def _summary(report: Report) -> list[str]:
    return ["Nothing to fix in what ran."] * bool(report.run and not (report.results or report.errors))


def _lines(replayed: Replayed, to_type: dict[int, str], verbose: bool) -> Iterator[str]:
    report = replayed.report
    for result in _results(report):
        yield from (*(line.plain for line in text_format.diagnostic(report, result, verbose)), "")
    yield from (f"note: {note}" for note in report.notes)
    yield from (*(f"error: {error}" for error in report.errors), *_summary(report))
    for step in replayed.steps:
        rewrite = _rewrite_for(step)
        yield from (
            "",
            step.sentence,
            *(line.plain for line in (text_format.diff(rewrite, "edit: ") if rewrite else ())),
        )
        yield from [f"    {to_type[id(step)]}"] if step.flags else ()
    if replayed.new_cell and not replayed.new_cell.is_safe:
        yield from ("", "The new cell:", replayed.new_cell.text)


def _elements(replayed: Replayed, to_type: dict[int, str], verbose: bool) -> Iterator[Element]:
    report = replayed.report
    for result in _results(report):
        yield from html_format.diagnostic(report, result)
        if result.checks:
            checks = element("details", element("summary", "Checks"), html_format.checks(result.checks))
            checks.attrib |= {"open": ""} if verbose else {}
            yield checks
    yield from (element("pre.error", f"error: {error}") for error in report.errors)
    yield from (element("p", sentence) for sentence in _summary(report))
    for step in replayed.steps:
        hunks = rewrite.hunks(context=1) if (rewrite := _rewrite_for(step)) else ()
        line = [element("pre.to-type", to_type[id(step)])] if step.flags else []
        diffs = (part for hunk in hunks for part in html_format.diff(hunk))
        yield element("div.next", html_format.prose("p", step.sentence), *diffs, *line)
    if replayed.new_cell:
        yield element("details", element("summary", "The new cell"), element("pre", replayed.new_cell.text))
    if report.notes:
        yield element("div.faint", html_format.bullets(report.notes))
