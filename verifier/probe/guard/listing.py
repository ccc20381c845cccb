"""`os.scandir` for a folder of the shadow, in which a stand-in must not look like a link."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from typing import Any


class Listed:
    """Behaves as an `os.DirEntry`, which cannot be subclassed."""

    def __init__(self, name: Any, path: Any, full_path: str) -> None:
        self.name, self.path, self._full_path = name, path, full_path

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._full_path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def _mode(self, follow_symlinks: bool) -> int:
        try:
            return self.stat(follow_symlinks=follow_symlinks).st_mode
        except FileNotFoundError:
            return 0

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._mode(follow_symlinks))

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._mode(False))

    def is_junction(self) -> bool:
        return False


class Listing:
    def __init__(self, asked: Any, folder: str, names: Iterable[str]) -> None:
        """`asked` is the program's own argument, which the entries' paths start with."""
        start = "" if isinstance(asked, int) else os.fspath(asked)
        spell: Any = os.fsencode if isinstance(start, bytes) else str
        self._entries = (Listed(spell(name), os.path.join(start, spell(name)), f"{folder}/{name}") for name in names)

    def __iter__(self) -> Listing:
        return self

    def __next__(self) -> Listed:
        return next(self._entries)

    def __enter__(self) -> Listing:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries.close()
