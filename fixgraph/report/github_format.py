"""A report as the workflow commands by which GitHub Actions annotates lines."""

from collections.abc import Iterator

from fixgraph.project.files import shown
from fixgraph.report import sentences
from fixgraph.report.escaping import inert, printable
from fixgraph.report.model import Report, Status
from fixgraph.report.regions import region_of

IN_MESSAGES = str.maketrans({"%": "%25", "\n": "%0A"})
IN_PROPERTIES = IN_MESSAGES | str.maketrans({":": "%3A", ",": "%2C"})


def render(report: Report) -> str:
    return "\n".join(_commands(report))


def _command(level: str, message: str, **properties: object) -> str:
    listed = ",".join(f"{name}={printable(str(value)).translate(IN_PROPERTIES)}" for name, value in properties.items())
    return f"::{level} {listed}::{inert(message).translate(IN_MESSAGES)}"


def _commands(report: Report) -> Iterator[str]:
    for result in (result for result in report.results if result.status is not Status.CLEARED):
        place = result.finding.at.place
        region = region_of(report, place)
        yield _command(
            report.level(result).replace("note", "notice"),
            sentences.in_a_few_lines(report, result),
            title=f"fixgraph ({sentences.title(result.finding)})",
            file=shown(place.path),
            line=region.line,
            col=region.column,
            endColumn=region.end_column,
        )
    if report.verdict:
        yield _command("error" if report.rejected else "notice", sentences.summary(report), title="fixgraph")
    yield from (_command("error", error, title="fixgraph") for error in report.errors)
