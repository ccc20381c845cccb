"""Decides on each call that changes a file: lets it through, gives it a private copy, or denies it."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from verifier.probe.guard.landlock import DEVICES
from verifier.probe.guard.shadow import SHARED_MEMORY, WORTH_A_COPY, Shadow, mode_of
from verifier.sandbox.folders import remove
from verifier.sandbox.supervisor.paths import AT_FDCWD, in_view, resolve
from verifier.sandbox.supervisor.seccomp import FLAGS_AT, SystemCall


@dataclass(frozen=True)
class Rules:
    scratch: Sequence[str] = ()
    passed: Sequence[str] = ()  # where writes are real: the scratch folders, and what the user has allowed
    overlaid: Mapping[str, bool] = field(default_factory=dict)  # the nearest folder decides
    shadow: str = ""  # its folder
    traces: str = ""


AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW = 0x100, 0x400
LARGEST_COPY = 1 << 30  # bytes. Libraries that open data for update by default try again to read it
NO_FILE = re.compile(rf"/proc/\d+/|/memfd:|/dev/(?:{DEVICES})(?:/|$)|{SHARED_MEMORY}$")


class FileChange(Enum):
    UPDATE = auto()  # of a file that has to exist
    UPDATE_OR_CREATE = auto()
    OVERWRITE = auto()
    CREATE = auto()  # fails if the name is taken
    REMOVE = auto()
    REPLACE = auto()  # the name, whether it is taken or not
    METADATA = auto()
    LINK = auto()  # gives it a second name, by which it could be changed


OPENING = (FileChange.UPDATE, FileChange.UPDATE_OR_CREATE, FileChange.OVERWRITE)
NEEDS_A_FILE = (FileChange.UPDATE, FileChange.REMOVE, FileChange.METADATA, FileChange.LINK)


class PathArgument(NamedTuple):
    """Which of a call's arguments name a file."""

    change: FileChange
    path: int | None
    folder: int | None = None
    follows: bool = False  # a link at the end of the path
    flags: tuple[int, int] | None = None  # an argument, and the bit in it that turns `follows` around


def _each(names: str, *operands: PathArgument) -> dict[str, tuple[PathArgument, ...]]:
    return dict.fromkeys(names.split(), operands)


CALLS = {
    **_each("open truncate", PathArgument(FileChange.UPDATE, 0, follows=True)),
    **_each("openat", PathArgument(FileChange.UPDATE, 1, 0, follows=True)),
    **_each("creat", PathArgument(FileChange.OVERWRITE, 0, follows=True)),
    **_each("mkdir mknod", PathArgument(FileChange.CREATE, 0)),
    **_each("mkdirat mknodat", PathArgument(FileChange.CREATE, 1, 0)),
    **_each("symlink", PathArgument(FileChange.CREATE, 1)),
    **_each("symlinkat", PathArgument(FileChange.CREATE, 2, 1)),
    **_each("rmdir unlink", PathArgument(FileChange.REMOVE, 0)),
    **_each("unlinkat", PathArgument(FileChange.REMOVE, 1, 0)),
    **_each("rename", PathArgument(FileChange.REMOVE, 0), PathArgument(FileChange.REPLACE, 1)),
    **_each("renameat renameat2", PathArgument(FileChange.REMOVE, 1, 0), PathArgument(FileChange.REPLACE, 3, 2)),
    **_each("link", PathArgument(FileChange.LINK, 0), PathArgument(FileChange.CREATE, 1)),
    **_each(
        "linkat",
        PathArgument(FileChange.LINK, 1, 0, flags=(4, AT_SYMLINK_FOLLOW)),
        PathArgument(FileChange.CREATE, 3, 2),
    ),
    **_each("chmod chown utime utimes setxattr removexattr", PathArgument(FileChange.METADATA, 0, follows=True)),
    **_each("lchown lsetxattr lremovexattr", PathArgument(FileChange.METADATA, 0)),
    **_each("fchmod fchown fsetxattr fremovexattr", PathArgument(FileChange.METADATA, None, 0)),
    **_each("fchmodat futimesat", PathArgument(FileChange.METADATA, 1, 0, follows=True)),
    **_each("fchownat", PathArgument(FileChange.METADATA, 1, 0, follows=True, flags=(4, AT_SYMLINK_NOFOLLOW))),
    **_each("utimensat", PathArgument(FileChange.METADATA, 1, 0, follows=True, flags=(3, AT_SYMLINK_NOFOLLOW))),
}


class Writes:
    """Allows, redirects or denies the writes of one run."""

    def __init__(self, rules: Rules, deny: Callable[[SystemCall, str], None]) -> None:
        self.overlaid, self.passed, self.deny = rules.overlaid, tuple(f"{path}/" for path in rules.passed), deny
        self.shadow = Shadow(rules.shadow, rules.passed) if rules.shadow else None
        self.shared: set[str] = set()  # what the run has made in the real /dev/shm

    def decide(self, call: SystemCall) -> int | None:
        for operand in CALLS[call.name]:
            change, follow = operand.change, operand.follows
            if operand.flags and call.arguments[operand.flags[0]] & operand.flags[1]:
                follow = not follow
            if call.name in FLAGS_AT:
                flags = call.arguments[FLAGS_AT[call.name]]
                change = _change_of_open(flags)
                follow = not (change is FileChange.CREATE or flags & os.O_NOFOLLOW)
            path = "" if operand.path is None else call.text(operand.path)
            folder = AT_FDCWD if operand.folder is None else call.integer(operand.folder)
            if call.name in FLAGS_AT and change is FileChange.OVERWRITE:
                with contextlib.suppress(OSError):  # then it is judged like any other
                    if (descriptor := self._redirected(call, path)) is not None:
                        return descriptor
            if error := self.error(call, change, path, folder, follow):
                return -error
        return None

    def _redirected(self, call: SystemCall, path: str) -> int | None:
        """A library's native code may add a file to a checkpoint that Python has begun in the shadow."""
        if not (self.shadow and path.startswith("/") and not f"{path}/".startswith(self.passed)):
            return None
        folder = self.shadow.find(os.path.dirname(path))
        if folder.untouched or not folder.slot.startswith(self.shadow.root + "/"):
            return None
        has_files = any(entry.is_file(follow_symlinks=False) for entry in [*os.scandir(folder.slot)])
        if os.path.isdir(folder.name) and not has_files:  # it only lies on the way to another
            return None
        place, (flags, mode) = self.shadow.own(path, keep_content=False), call.arguments[FLAGS_AT[call.name] :][:2]
        if not place.startswith(self.shadow.root + "/"):
            return None
        ours = os.open(place, flags & 0x7FFFFFFF | os.O_NOFOLLOW | os.O_NONBLOCK, mode & 0o777)
        try:
            return call.hand_over(ours, flags)
        finally:
            os.close(ours)

    def error(
        self, call: SystemCall, change: FileChange, given: str, folder: int = AT_FDCWD, follow: bool = False
    ) -> int:
        """0 if the change may go ahead."""
        path, by_stand_in = resolve(call, given, folder, follow)
        if self.shadow and by_stand_in.startswith(self.shadow.root + "/"):
            _copy_on_write(self.shadow, by_stand_in, change, follow)
            path = resolve(call, given, folder, follow).path
        if self._allows(call, path, change):
            return 0
        present = mode_of(in_view(call, path))
        if present and change is FileChange.CREATE:
            return errno.EEXIST
        if not present and change in NEEDS_A_FILE:
            return errno.ENOENT
        if change is FileChange.LINK:
            return errno.EXDEV  # programs then copy the file
        self.deny(call, path)
        return errno.EACCES

    def _is_overlaid(self, call: SystemCall, path: str) -> bool:
        """The warm start forks outside the overlay, and OpenMP registers each fork in /dev/shm at once."""
        if path.startswith(SHARED_MEMORY) and os.path.samefile(in_view(call, SHARED_MEMORY), SHARED_MEMORY):
            return False
        while path not in self.overlaid and path != "/":
            path = os.path.dirname(path)
        return self.overlaid.get(path, False)

    def _allows(self, call: SystemCall, path: str, change: FileChange) -> bool:
        if f"{path}/".startswith(self.passed) or self._is_overlaid(call, path):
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


def _change_of_open(flags: int) -> FileChange:
    if not flags & os.O_CREAT:
        return FileChange.UPDATE
    return (
        FileChange.CREATE
        if flags & os.O_EXCL
        else FileChange.OVERWRITE
        if flags & os.O_TRUNC
        else FileChange.UPDATE_OR_CREATE
    )


def _copy_on_write(shadow: Shadow, path: str, change: FileChange, follow: bool) -> None:
    """Afterwards the path leads into the scratch folder, unless the copy would be too large."""
    content = shadow.find(path).content
    size = os.lstat(content).st_size if stat.S_ISREG(mode_of(content)) else 0
    if not follow:
        shadow.slot(path)
    elif change is FileChange.OVERWRITE or size <= (LARGEST_COPY if change in OPENING else WORTH_A_COPY):
        shadow.own(path, keep_content=change is not FileChange.OVERWRITE)
