"""Finds the files that a patch changed, and what they held before: in a folder, or at a git revision."""

import filecmp
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from fixgraph.errors import FixgraphError
from fixgraph.project.files import CODE, files_under, shown

Before = dict[Path, bytes | None]  # None: the patch added the file

# What a person edits. Data, logs and checkpoints that differ between two folders are no part of a patch.
EDITED = (*CODE, ".cfg", ".gin", ".ini", ".json", ".sh", ".toml", ".yaml", ".yml")
LARGEST_SETTINGS = 1 << 20


def before_the_patch(path: Path, against: str) -> Before:
    """The old content of each file under `path` that the patch changed."""
    try:
        commit = _commit_named(path, against)
        if commit and Path(against).exists():
            raise FixgraphError(
                f"--against {against} is both a path and a git revision. Write ./{against} or {against}~0"
            )
        if not commit and not Path(against).exists():
            raise FixgraphError(f"--against {against}: no such folder, and no such git revision at {shown(path)}")
        before = dict(_at_revision(path, commit) if commit else _in_folder(path, Path(against).resolve()))
    except OSError as error:
        raise FixgraphError(f"{error.filename}: cannot be read: {error.strerror}") from error
    if not before:
        raise FixgraphError(f"{shown(path)} has the same code as {against}, so there is no patch to verify")
    return before


def before_the_branch(paths: Sequence[Path], revision: str) -> Before:
    """The changed files as they were where the history left `revision`, so that its own later commits do not count."""
    before: Before = {}
    for path in map(Path.resolve, paths):
        if not (commit := _commit_named(path, revision)):
            raise FixgraphError(f"--changed-since {revision}: no such git revision at {shown(path)}. Fetch it first.")
        if not (base := _git(path, "merge-base", commit, "HEAD", check=False)):
            raise FixgraphError(f"--changed-since {revision}: it shares no commit with HEAD. Fetch more history.")
        before |= _at_revision(path, base.decode().strip())
    return before


def _commit_named(path: Path, revision: str) -> str:
    """Empty if there is none."""
    found = _git(path, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}", check=False)
    return found.decode().strip()


def _in_folder(path: Path, old_root: Path) -> Iterator[tuple[Path, bytes | None]]:
    if path.is_dir() and not old_root.is_dir():
        raise FixgraphError(f"--against {shown(old_root)} is a file, and {shown(path)} a folder")
    if path.is_file():
        pairs = {path: old_root / path.name if old_root.is_dir() else old_root}
    else:
        names = {file.relative_to(root) for root in (path, old_root) for file in _outside(root, path, old_root)}
        pairs = {path / name: old_root / name for name in sorted(names)}
    for new, old in pairs.items():
        if new.suffix not in CODE and not all(f.exists() and f.stat().st_size < LARGEST_SETTINGS for f in (new, old)):
            continue
        if not (new.exists() and old.exists() and filecmp.cmp(new, old, shallow=False)):
            yield new, old.read_bytes() if old.exists() else None


def _outside(root: Path, *others: Path) -> Iterator[Path]:
    """One version may be kept inside the other."""
    inner = [other for other in others if other != root and other.is_relative_to(root)]
    return (file for file in files_under(root, EDITED) if not any(map(file.is_relative_to, inner)))


def _at_revision(path: Path, commit: str) -> Iterator[tuple[Path, bytes | None]]:
    folder, only = (path, ".") if path.is_dir() else (path.parent, path.name)
    changed = _git(path, "diff", "--name-only", "--no-renames", "--relative", "-z", commit, "--", only)
    untracked = _git(path, "ls-files", "--others", "--exclude-standard", "-z", "--", only)
    known = set(_git(path, "ls-tree", "-r", "--name-only", "-z", commit, "--", only).split(b"\0"))
    for name in sorted(set((changed + untracked).split(b"\0"))):
        file = folder / os.fsdecode(name)
        if name in known and file.suffix in EDITED:
            yield file, _git(path, "cat-file", "--filters", f"{commit}:./{os.fsdecode(name)}")
        elif file.suffix in CODE:
            yield file, None


def _git(path: Path, *arguments: str, check: bool = True) -> bytes:
    command = ["git", "--literal-pathspecs", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=path if path.is_dir() else path.parent, capture_output=True)
    except FileNotFoundError:  # without git, nothing is a revision
        return b""
    if check and done.returncode:
        raise FixgraphError(
            f"git {arguments[0]} failed in {shown(path)}: {done.stderr.decode(errors='replace').strip()}"
        )
    return done.stdout
