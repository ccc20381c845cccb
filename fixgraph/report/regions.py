"""Places and edits by the lines of the file on disk, which is all that a code scanner knows of a notebook."""

import io
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass

from codemods.source.file import Source
from fixgraph.patch.diffs import LineMap
from fixgraph.report.model import Report
from verifier.record import Place


@dataclass(frozen=True)
class Region:
    """All count from 1, and the end is the first character that is not in it."""

    line: int
    column: int
    end_line: int
    end_column: int


def region_of(report: Report, place: Place) -> Region:
    source = report.project.sources.get(place.path)
    if source and source.notebook and (cell := source.cell_at(place.line)):
        line = source.notebook.stored_line(*cell)
        return Region(line, 1, line, 1)
    start, end = report.columns(place)
    return Region(place.line, start + 1, place.line, max(start, end) + 1)


def _lines(source: Source) -> list[str]:
    encoding, _ = tokenize.detect_encoding(io.BytesIO(source.data).readline)
    return io.StringIO(source.stored.decode("utf-8-sig" if source.notebook else encoding), newline="").readlines()


def replacements(original: Source, before: Source, after: Source) -> Iterator[tuple[Region, str]]:
    """An edit as replacements in the original file. If it changes an earlier edit's lines, it includes that edit."""
    first, old, new = map(_lines, (original, before, after))
    back, changes = LineMap(old, first), [block[1:] for block in LineMap(old, new).blocks if block[0] != "equal"]
    moved = [(back.unchanged(start, end), first_new, end_new) for start, end, first_new, end_new in changes]
    changes = [(*span, first_new, end_new) for span, first_new, end_new in moved if span]
    if len(changes) < len(moved):
        changes = [block[1:] for block in LineMap(first, new).blocks if block[0] != "equal"]
    for start, end, first_new, end_new in changes:
        is_open = end == len(first) and not first[-1].endswith(("\n", "\r"))
        ending = (end, len(first[-1]) + 1) if is_open else (end + 1, 1)
        yield Region(start + 1, 1, *ending), "".join(new[first_new:end_new])
