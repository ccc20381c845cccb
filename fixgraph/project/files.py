"""Finds the user's files, and reads them into a project."""

import contextlib
import fnmatch
import os
import stat
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

import rignore

from codemods.rules import all_rules
from codemods.source import notebooks
from codemods.source.file import MOST_BYTES, TOO_LARGE, Source, SourceError
from codemods.source.file_set import Sources
from codemods.source.outline import MOST_LEVELS
from codemods.source.project import Project
from fixgraph.errors import FixgraphError
from fixgraph.project.options import Options, project_root
from verifier.sandbox.folders import is_environment

CODE = (".py", notebooks.SUFFIX)
NOT_THE_USERS = {"__pycache__", "node_modules", "site-packages"}


def shown(path: Path) -> str:
    """The path as the user would type it from the current folder."""
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else str(path)


def code_files(options: Options) -> list[Path]:
    """The real paths of the files to read. A path that the user names is taken even if a pattern excludes it."""
    root, found = project_root(options.paths), list[Path]()
    for path in options.paths:
        if not path.is_dir() and path.suffix not in CODE:
            raise FixgraphError(f"{path}: neither a Python file nor a notebook")
        real = path.resolve()
        around = (real, *(folder for folder in real.parents if root in folder.parents))
        if not (options.force_exclude and any(_is_excluded(outer, root, options.exclude) for outer in around)):
            found += files_under(real, CODE, root, options.exclude) if path.is_dir() else [real]
    if not found and not options.force_exclude:
        paths = ", ".join(map(str, options.paths))
        raise FixgraphError(f"no Python files in {paths}, apart from any that .gitignore or `exclude` leaves out")
    return sorted(
        {Path(os.path.realpath(file)) if os.path.islink(file) else file for file in found}, key=lambda file: file.parts
    )


def files_under(
    top: Path, suffixes: tuple[str, ...], root: Path | None = None, exclude: Sequence[str] = ()
) -> Iterator[Path]:
    """The files with these suffixes. Given the project's `root`, it skips what git ignores and `exclude` names."""

    def is_left_out(path: Path) -> bool:
        is_foreign = (
            path.name.startswith(".")
            or path.name in NOT_THE_USERS
            or (not path.name.endswith(suffixes) and is_environment(path))
        )
        return is_foreign or bool(root and _is_excluded(path, root, exclude))

    walk = rignore.walk(
        top,
        ignore_hidden=False,
        read_ignore_files=False,
        read_git_ignore=bool(root),
        read_git_exclude=bool(root),
        read_global_git_ignore=False,
        # Inside a repository, this keeps out the .gitignore files above its top.
        require_git=any((folder / ".git").exists() for folder in (top, *top.parents)),
        should_exclude_entry=is_left_out,
    )
    return (path for path in walk if path.name.endswith(suffixes) and not os.path.isdir(path))


def texts_under(root: Path, suffixes: tuple[str, ...], but: Container[Path] = ()) -> dict[Path, str]:
    """The project's pages and the like, from the top down, as far as they can be read. They only give hints."""
    texts, left = {}, MOST_BYTES_OF_HINTS
    for path in sorted(files_under(root, suffixes, root), key=lambda path: (len(path.parts), path)):
        with contextlib.suppress(OSError):
            if path not in but and path.is_file() and (size := path.stat().st_size) < min(left, MOST_BYTES):
                texts[path], left = path.read_text("utf-8-sig", "replace"), left - size
    return texts


def _is_excluded(path: Path, root: Path, patterns: Sequence[str]) -> bool:
    """A pattern may give the name, the path from the root, or the absolute path."""
    whole = os.path.relpath(path, root) if patterns else ""
    spellings = path.name, whole, f"./{whole}", f"/{whole}", str(path)
    return any(fnmatch.filter(spellings, pattern.removesuffix("/**").rstrip("/")) for pattern in patterns)


MOST_BYTES_OF_HINTS = 8 << 20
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
    """The files, and the errors of those that could not be read. Only the notebooks are parsed yet."""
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
