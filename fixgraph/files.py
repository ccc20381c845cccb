"""Finds and reads the user's files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from codemods.analysis.project import Project
from codemods.source import Source, SourceError
from fixgraph.errors import FixgraphError

NOT_THE_USERS = {"__pycache__", "node_modules", "site-packages"}


def shown(path: Path) -> str:
    """The path as the user would type it from the current folder."""
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else str(path)


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _python_files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise FixgraphError(f"{path}: no such file or folder")
    if not path.is_dir():
        if path.suffix != ".py":
            raise FixgraphError(f"{path}: not a Python file")
        yield path
    yield from files_under(path, (".py",))


def files_under(path: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(path):
        subfolders[:] = [
            name
            for name in subfolders
            if not (name.startswith(".") or name in NOT_THE_USERS or _is_environment(Path(folder, name)))
        ]
        yield from (Path(folder, name) for name in files if name.endswith(suffixes) and not name.startswith("."))


def load(paths: Sequence[Path]) -> tuple[Project, list[str]]:
    """The files that parse, and a message for each of the others."""
    files = sorted({file.resolve() for path in paths for file in _python_files(path)})
    if not files:
        raise FixgraphError(f"no Python files in {', '.join(map(str, paths))}")
    sources, errors = [], []
    for file in files:
        try:
            sources.append(Source(file, file.read_bytes()))
        except OSError as error:
            errors.append(f"{shown(file)}: cannot be read: {error.strerror}")
        except SourceError as error:
            errors.append(f"{shown(file)}:{error.line or 1}: does not parse, and was left alone: {error}")
    return Project(sources), errors
