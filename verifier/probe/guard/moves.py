"""Copies and deletes where an overlay refuses a rename: of an existing folder, or between two overlays."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from typing import Any

from .patching import replace


def allow_moves() -> None:
    replace({(os, "rename"): _rename, (os, "replace"): _rename})


def _rename(original: Callable[..., None], src: Any, dst: Any, **folders: Any) -> None:
    try:
        original(src, dst, **folders)
    except OSError as error:
        if error.errno != errno.EXDEV or any(folder is not None for folder in folders.values()):
            raise
        _move(os.fsdecode(src), os.fsdecode(dst))


def _move(source: str, target: str) -> None:
    import shutil  # not at the top, where it would come before a project's module of that name

    if stat.S_ISDIR(os.lstat(source).st_mode):
        if os.path.lexists(target):
            os.rmdir(target)  # fails as the rename would, unless it is an empty folder
        shutil.copytree(source, target, symlinks=True)
        shutil.rmtree(source)
    else:
        if os.path.lexists(target):
            os.unlink(target)
        shutil.copy2(source, target, follow_symlinks=False)
        os.unlink(source)
