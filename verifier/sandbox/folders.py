"""Walks, fills and removes folders that may be huge, or that a program has locked."""

import contextlib
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

MOST_IN_FOLDER, MOST_IN_ALL = 2_000, 20_000  # entries
SMALL_FILE, SMALL_FILES_IN_ALL = 1 << 20, 64 << 20  # bytes


def survey(top: Path, skip: Callable[[Path], bool]) -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    """Folders with their entries, shallow ones first. Past the budget only `top` and packages are entered."""
    waiting, seen = deque([top]), 0
    while waiting:
        folder = waiting.popleft()
        is_code = folder == top or os.path.exists(folder / "__init__.py")
        if seen >= MOST_IN_ALL and not is_code:
            continue
        try:
            with os.scandir(folder) as listing:
                entries = list(listing if is_code else islice(listing, MOST_IN_FOLDER + 1))
        except OSError:
            continue
        if is_code or len(entries) <= MOST_IN_FOLDER:
            yield folder, entries
            subfolders = (Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False))
            waiting += (path for path in subfolders if not (is_environment(path) or skip(path)))
        seen += len(entries)


def remove(top: Path) -> None:
    """Never follows a link, since those of a view lead to the user's files."""
    if top.is_symlink():
        top.unlink()
    for folder, subfolders, _ in os.walk(top):
        for path in (Path(folder, name) for name in subfolders):
            if not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(top, ignore_errors=True)


def put(place: Path, real: Path, data: bytes | None) -> None:
    """Makes `place` hold the patched form of `real`, or nothing."""
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)
    if data is not None:
        place.write_bytes(data)
        if real.exists():
            shutil.copymode(real, place)
            # Python trusts cached bytecode whose source has the same size and, to the second, the same time.
            os.utime(place, (time.time(), max(time.time(), real.stat().st_mtime + 1)))


def is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
