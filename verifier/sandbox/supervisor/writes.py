"""Decides on each call that changes a file: lets it through, gives it a private copy, or denies it."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Callable, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from verifier.probe.guard.landlock import DEVICES, SHARED_MEMORY
from verifier.probe.guard.shadow import WORTH_A_COPY, Shadow, mode_of
from verifier.sandbox.folders import remove
from verifier.sandbox.supervisor.paths import AT_FDCWD, in_view, resolve
from verifier.sandbox.supervisor.seccomp import FLAGS_AT, Call

AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW = 0x100, 0x400
LARGEST_COPY = 1 << 30  # bytes. Libraries that open data for update by default try again to read it
NO_FILE = re.compile(rf"/proc/\d+/|/memfd:|/dev/(?:{DEVICES})(?:/|$)|{SHARED_MEMORY}$")


class Change(Enum):
    UPDATE = auto()  # of a file that has to exist
    UPDATE_OR_CREATE = auto()
    OVERWRITE = auto()
    CREATE = auto()  # fails if the name is taken
    REMOVE = auto()
    REPLACE = auto()  # the name, whether it is taken or not
    METADATA = auto()
    LINK = auto()  # gives it a second name, by which it could be changed


OPENING = (Change.UPDATE, Change.UPDATE_OR_CREATE, Change.OVERWRITE)
NEEDS_A_FILE = (Change.UPDATE, Change.REMOVE, Change.METADATA, Change.LINK)


class Operand(NamedTuple):
    """Which of a call's arguments name a file."""

    change: Change
    path: int | None
    folder: int | None = None
    follows: bool = False  # a link at the end of the path
    flags: tuple[int, int] | None = None  # an argument, and the bit in it that turns `follows` around


def _each(names: str, *operands: Operand) -> dict[str, tuple[Operand, ...]]:
    return dict.fromkeys(names.split(), operands)


CALLS = {
    **_each("open truncate", Operand(Change.UPDATE, 0, follows=True)),
    **_each("openat", Operand(Change.UPDATE, 1, 0, follows=True)),
    **_each("creat", Operand(Change.OVERWRITE, 0, follows=True)),
    **_each("mkdir mknod", Operand(Change.CREATE, 0)),
    **_each("mkdirat mknodat", Operand(Change.CREATE, 1, 0)),
    **_each("symlink", Operand(Change.CREATE, 1)),
    **_each("symlinkat", Operand(Change.CREATE, 2, 1)),
    **_each("rmdir unlink", Operand(Change.REMOVE, 0)),
    **_each("unlinkat", Operand(Change.REMOVE, 1, 0)),
    **_each("rename", Operand(Change.REMOVE, 0), Operand(Change.REPLACE, 1)),
    **_each("renameat renameat2", Operand(Change.REMOVE, 1, 0), Operand(Change.REPLACE, 3, 2)),
    **_each("link", Operand(Change.LINK, 0), Operand(Change.CREATE, 1)),
    **_each("linkat", Operand(Change.LINK, 1, 0, flags=(4, AT_SYMLINK_FOLLOW)), Operand(Change.CREATE, 3, 2)),
    **_each("chmod chown utime utimes setxattr removexattr", Operand(Change.METADATA, 0, follows=True)),
    **_each("lchown lsetxattr lremovexattr", Operand(Change.METADATA, 0)),
    **_each("fchmod fchown fsetxattr fremovexattr", Operand(Change.METADATA, None, 0)),
    **_each("fchmodat futimesat", Operand(Change.METADATA, 1, 0, follows=True)),
    **_each("fchownat", Operand(Change.METADATA, 1, 0, follows=True, flags=(4, AT_SYMLINK_NOFOLLOW))),
    **_each("utimensat", Operand(Change.METADATA, 1, 0, follows=True, flags=(3, AT_SYMLINK_NOFOLLOW))),
}


class Writes:
    """Of one run."""

    def __init__(self, writable: Mapping[str, bool], shadow: Shadow | None, deny: Callable[[Call, str], None]) -> None:
        """The nearest folder in `writable` decides."""
        self.writable, self.shadow, self.deny = writable, shadow, deny
        self.shared: set[str] = set()  # what the run has made in the real /dev/shm

    def decide(self, call: Call) -> int | None:
        for operand in CALLS[call.name]:
            change, follow = operand.change, operand.follows
            if operand.flags and call.arguments[operand.flags[0]] & operand.flags[1]:
                follow = not follow
            if call.name in FLAGS_AT:
                flags = call.arguments[FLAGS_AT[call.name]]
                change = _change_of_open(flags)
                follow = not (change is Change.CREATE or flags & os.O_NOFOLLOW)
            path = "" if operand.path is None else call.text(operand.path)
            folder = AT_FDCWD if operand.folder is None else call.integer(operand.folder)
            if error := self.error(call, change, path, folder, follow):
                return -error
        return None

    def error(self, call: Call, change: Change, given: str, folder: int = AT_FDCWD, follow: bool = False) -> int:
        """0 if the change may go ahead."""
        path, by_stand_in = resolve(call, given, folder, follow)
        if self.shadow and by_stand_in.startswith(self.shadow.root + "/"):
            _copy_on_write(self.shadow, by_stand_in, change, follow)
            path = resolve(call, given, folder, follow).path
        if self._allows(path, change):
            return 0
        present = mode_of(in_view(call, path))
        if present and change is Change.CREATE:
            return errno.EEXIST
        if not present and change in NEEDS_A_FILE:
            return errno.ENOENT
        if change is Change.LINK:
            return errno.EXDEV  # programs then copy the file
        self.deny(call, path)
        return errno.EACCES

    def _allows(self, path: str, change: Change) -> bool:
        folder = path
        while folder not in self.writable:
            folder = os.path.dirname(folder)
        if self.writable[folder]:
            return True
        if path.startswith(SHARED_MEMORY + "/"):
            top = "/".join(path.split("/")[:4])
            if not os.path.lexists(top) and change not in NEEDS_A_FILE:
                self.shared.add(top)
            return top in self.shared
        return bool(NO_FILE.match(path)) and (change in OPENING or not path.startswith("/dev/"))

    def close(self) -> None:
        for path in map(Path, self.shared):
            with contextlib.suppress(OSError):
                remove(path) if path.is_dir() else path.unlink()


def _change_of_open(flags: int) -> Change:
    if not flags & os.O_CREAT:
        return Change.UPDATE
    return Change.CREATE if flags & os.O_EXCL else Change.OVERWRITE if flags & os.O_TRUNC else Change.UPDATE_OR_CREATE


def _copy_on_write(shadow: Shadow, path: str, change: Change, follow: bool) -> None:
    """Afterwards the path leads into the scratch folder, unless the copy would be too large."""
    content = shadow.find(path).content
    size = os.lstat(content).st_size if stat.S_ISREG(mode_of(content)) else 0
    if not follow:
        shadow.slot(path)
    elif change is Change.OVERWRITE or size <= (LARGEST_COPY if change in OPENING else WORTH_A_COPY):
        shadow.own(path, keep_content=change is not Change.OVERWRITE)
