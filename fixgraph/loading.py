"""Reads the user's files into a project."""

import contextlib
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from codemods import notebooks
from codemods.analysis.project import Project
from codemods.rules import all_rules
from codemods.silencing import unknown_rules
from codemods.source import MOST_BYTES, MOST_LEVELS, TOO_LARGE, Source, SourceError, position
from fixgraph.errors import FixgraphError
from fixgraph.files import code_files, shown
from fixgraph.options import Options
from fixgraph.report import Report
from fixgraph.settings import rule_named

MOST_NOTEBOOK_BYTES = 200_000_000  # with its outputs
FRAMES_A_LEVEL = 8  # of LibCST and `ast`, which walk a tree by recursion


def read(file: Path) -> Source:
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise SourceError("is not a regular file")
        if file.suffix != notebooks.SUFFIX and status.st_size > MOST_BYTES:
            raise SourceError(TOO_LARGE)
        if status.st_size > MOST_NOTEBOOK_BYTES:
            raise SourceError(f"is larger than the limit of {MOST_NOTEBOOK_BYTES // 10**6} MB; clear its outputs")
        return Source(file, file.read_bytes())
    except OSError as error:
        raise SourceError(f"cannot be read: {error.strerror}") from error


def load(options: Options) -> Report:
    """A report that has the files that parse, and an error for each of the others."""
    sources, errors, named = [], [], {path.resolve() for path in options.paths}
    for file in code_files(options):
        try:
            sources.append(source := read(file))
            errors += [
                f"{shown(file)}{e.position}: {e}. The cell was left alone." for e in source.broken_cells.values()
            ]
        except SourceError as error:
            if file in named or not isinstance(error.__cause__, notebooks.NotPython):
                errors.append(f"{shown(file)}{error.position}: {error}. It was left alone.")
    selected = all_rules().keys() if options.select is None else options.select
    project = Project(sources, frozenset(all_rules().keys() - selected | options.ignore))
    return Report(project, errors=errors, notes=[note for source in sources for note in _futile_comments(source)])


def _futile_comments(source: Source) -> Iterator[str]:
    for line, name in unknown_rules(source):
        place = f"{shown(source.path)}:{position(line, source.cell_at(line))}"
        try:
            advice = f"write `{rule_named(name).CODE}`" if name else "name the rule, as in `ignore[FG301]`"
        except FixgraphError as error:
            advice = str(error)
        yield f"{place}: the comment silences nothing: {advice}"


@contextlib.contextmanager
def room_for_deep_code() -> Iterator[None]:
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual, MOST_LEVELS * FRAMES_A_LEVEL))
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)
