"""Markdown in which the user's code, names and output stay text: no mention, link, reference or markup.

Forges look for mentions after they have undone escapes, so only code is safe.
"""

import re
from collections.abc import Iterable, Sequence

from fixgraph.report.escaping import printable

LONGEST_SENTENCE, LONGEST_LINE, MOST_LINES = 1000, 200, 60
WORD = re.compile(r"(?:`[^`]+`|\S)+")
# An ordinary word, a number or some code, with its punctuation. `GH-1` and `JIRA-1` would be references.
HARMLESS = re.compile(
    r"""[("]?(?:[A-Za-z]+(?:-[A-Za-z]+)*\d*|\d+(?:[.,]\d+)*(?:e[+-]\d+)?%?|`[^`]+`)(?:'[st]?)?[)"]*[.,;:]?""", re.ASCII
)


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _one_line(text: str) -> str:
    return _clipped(" ".join(printable(text).split()), LONGEST_SENTENCE)


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    text = _one_line(text) or " "
    ticks, space = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{space}{text}{space}{ticks}"


def prose(sentence: str) -> str:
    """For fixgraph's own sentences, which mark code with backticks. Any other odd word becomes code too."""

    def tamed(found: re.Match[str]) -> str:
        if HARMLESS.fullmatch(found[0]):
            return found[0]
        word = found[0].rstrip(".,;:") or found[0]
        return code(word) + found[0].removeprefix(word)[:1]

    return WORD.sub(tamed, _one_line(sentence))


def block(text: str, language: str = "text") -> str:
    lines = [_clipped(line, LONGEST_LINE) for line in printable(text).split("\n")]
    shown = "\n".join(lines[:MOST_LINES] + [f"… and {len(lines) - MOST_LINES} more lines"] * (len(lines) > MOST_LINES))
    return "\n".join([_ticks(shown, 3) + language, shown, _ticks(shown, 3)])


def shell(lines: Iterable[str]) -> str:
    """Not clipped, as it is meant to be run."""
    text = printable("\n".join(lines))
    return "\n".join([_ticks(text, 3) + "sh", text, _ticks(text, 3)])


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def table(*rows: Sequence[str]) -> str:
    """A bar ends a cell even inside code."""
    head, *body = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)
    return "\n".join([head, "|" + "---|" * len(rows[0]), *body])
