"""Finds, reads and replaces the user's files."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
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
    for folder, subfolders, files in os.walk(path):
        subfolders[:] = [
            name
            for name in subfolders
            if not (name.startswith(".") or name in NOT_THE_USERS or _is_environment(Path(folder, name)))
        ]
        yield from (Path(folder, name) for name in files if name.endswith(".py") and not name.startswith("."))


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


def replace_files(original: Project, patched: Mapping[Path, bytes]) -> None:
    """Each file is replaced atomically, and none unless all are ready and still hold what was read."""
    staged: dict[Path, Path] = {}
    try:
        for path, data in patched.items():
            if not os.access(path, os.W_OK):
                raise FixgraphError(f"{shown(path)} is read-only or gone; nothing was written")
            with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".fixgraph-", delete=False) as file:
                staged[path] = Path(file.name)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            shutil.copymode(path, staged[path])
        # The evidence is about all the files as they were read, not only the edited ones.
        for path, source in original.sources.items():
            if not path.exists() or path.read_bytes() != source.data:
                raise FixgraphError(f"{shown(path)} changed while fixgraph was working; nothing was written")
        for path, temporary in staged.items():
            temporary.replace(path)
    except OSError as error:
        raise FixgraphError(f"cannot write {shown(path)}: {error.strerror}") from error
    finally:
        for temporary in staged.values():
            temporary.unlink(missing_ok=True)
