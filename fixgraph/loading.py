"""Reads the user's files into a project."""

import contextlib
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from codemods import notebooks
from codemods.analysis.project import Project
from codemods.outline import MOST_LEVELS
from codemods.rules import all_rules
from codemods.source import MOST_BYTES, TOO_LARGE, Source, SourceError
from codemods.sources import Sources
from fixgraph.files import code_files
from fixgraph.options import Options

MOST_NOTEBOOK_BYTES = 200_000_000  # with its outputs
FRAMES_A_LEVEL = 8  # of LibCST and `ast`, which walk a tree by recursion


def _stored(file: Path) -> bytes:
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise SourceError("is not a regular file")
        if file.suffix != notebooks.SUFFIX and status.st_size > MOST_BYTES:
            raise SourceError(TOO_LARGE)
        if status.st_size > MOST_NOTEBOOK_BYTES:
            raise SourceError(f"is larger than the limit of {MOST_NOTEBOOK_BYTES // 10**6} MB; clear its outputs")
        return file.read_bytes()
    except OSError as error:
        raise SourceError(f"cannot be read: {error.strerror}") from error


def read(file: Path) -> Source:
    return Source(file, _stored(file))


def read_all(options: Options) -> tuple[Sources, dict[Path, SourceError]]:
    """With the files that could not be read. Only the notebooks are parsed yet."""
    stored, errors, named = dict[Path, bytes](), {}, {path.resolve() for path in options.paths}
    parsed = []
    for file in code_files(options):
        try:
            stored[file] = _stored(file)
            parsed += [Source(file, stored[file])] if file.suffix == notebooks.SUFFIX else []
        except SourceError as error:
            stored.pop(file, None)
            if file in named or not isinstance(error.__cause__, notebooks.NotPython):
                errors[file] = error
    return Sources(stored, parsed), errors


def project_of(sources: Sources, broken: Iterable[Path], options: Options) -> Project:
    selected = all_rules().keys() if options.select is None else options.select
    return Project(sources.changed(without=broken), frozenset(all_rules().keys() - selected | options.ignore))


def load(options: Options) -> Project:
    """The files that parse."""
    sources, _ = read_all(options)
    return project_of(sources, [path for path in sources if not sources.get(path)], options)


@contextlib.contextmanager
def room_for_deep_code() -> Iterator[None]:
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual, MOST_LEVELS * FRAMES_A_LEVEL))
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)
