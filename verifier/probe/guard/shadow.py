"""A scratch tree that mirrors `/`, and takes the changes that were meant for it.

What is untouched appears as a stand-in: a link to the real file or folder, which native code follows by itself.
A folder is *opened* by replacing its stand-in with a real folder of stand-ins. All state is on disk, so every
process of a run sees the same. This module calls `posix`, because the functions in `os` lead back here.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import sys
import time
import zlib
from collections.abc import Callable, Iterable
from io import BufferedWriter, FileIO
from typing import NamedTuple

if sys.platform != "win32":  # where nothing is run, but `fixgraph check` has to start
    import posix

STAND_IN = "/."  # starts the target of a stand-in, and tells it from a link of the user's
KERNELS = ("/dev", "/proc", "/sys")
SHARED_MEMORY = "/dev/shm"
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
MOST_LINKS = 40
WORTH_A_COPY = 1 << 20  # bytes, for a mere change of mode or time


class ShadowEntry(NamedTuple):
    name: str  # the path as the program knows it, with links resolved
    slot: str  # where its changed form belongs
    content: str  # where it is now

    @property
    def untouched(self) -> bool:
        return self.slot != self.content


def mode_of(path: str) -> int:
    """0 if there is nothing."""
    try:
        return posix.lstat(path).st_mode
    except OSError:
        return 0


def link_target(path: str) -> str:
    try:
        return posix.readlink(path)
    except OSError:
        return ""


class Shadow:
    def __init__(self, folder: str, passed: Iterable[str]) -> None:
        """Writes under the `passed` folders are the run's own, and go straight there."""
        self.root, self.pending, self.passed = folder + "/root", folder + "/pending", set(passed)
        self.found_in_memory = folder + "/shm"  # lists what /dev/shm held before the run

    def create(self) -> None:
        os.makedirs(self.pending)
        _fill(self.root, "/")
        _fill(self.found_in_memory, SHARED_MEMORY)

    def find(self, path: str, follow: bool = True) -> ShadowEntry:
        return self._trail(path, follow)[-1]

    def slot(self, path: str, follow: bool = False) -> str:
        """Where to create, remove or rename `path`. Opens the folders that lead to it."""
        *folders, last = self._trail(path, follow)
        for folder in folders:
            if folder.untouched and stat.S_ISDIR(mode_of(folder.content)):
                self._replace(folder, _fill)
        return last.slot

    def own(self, path: str, keep_content: bool = True) -> str:
        """Where to change `path`: an opened folder, or a private copy of a file."""
        entry = self.find(path)
        mode = mode_of(entry.content)
        if mode and not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):  # a device, pipe or socket
            return entry.content
        self.slot(path, follow=True)
        if mode and entry.untouched:
            self._replace(entry, _fill if stat.S_ISDIR(mode) else _copy_file if keep_content else _empty_file)
        return entry.slot

    def _trail(self, path: str, follow: bool) -> list[ShadowEntry]:
        """Resolves a path as the kernel would, if the changes were real."""
        ahead = (path if path.startswith("/") else f"{posix.getcwd()}/{path}").rstrip("/").split("/")[::-1]
        trail, links = [ShadowEntry("", self.root, self.root)], 0
        while ahead:
            part = ahead.pop()
            name = f"{trail[-1].name}/{part}"
            if part == "..":
                trail = trail[:-1] or trail
            elif name == self.root:
                del trail[1:]
            elif name in self.passed:
                trail.append(ShadowEntry(name, name, name))
            elif name in KERNELS and not self._is_disk_below(name, ahead):
                return [ShadowEntry(*["/".join([name, *reversed(ahead)])] * 3)]
            elif part not in ("", "."):
                entry, target = self._child(trail[-1], part)
                if not (target and (ahead or follow)):
                    trail.append(entry)
                    continue
                if (links := links + 1) > MOST_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                if target.startswith("/"):
                    del trail[1:]
                ahead += reversed(target.split("/"))
        # Nothing above a passed folder needs opening.
        return trail[max((i for i, entry in enumerate(trail) if entry.name in self.passed), default=0) :]

    def _is_disk_below(self, name: str, ahead: list[str]) -> bool:
        """What the run adds to /dev/shm is shared with native code, and the supervisor removes it."""
        is_in_memory = name == "/dev" and ahead[-1:] == ["shm"] and len(ahead) > 1
        return is_in_memory and bool(mode_of(f"{self.found_in_memory}/{ahead[-2]}"))

    def _child(self, parent: ShadowEntry, part: str) -> tuple[ShadowEntry, str]:
        """Also the target, if it is a link to the program."""
        name, slot, content = (f"{path}/{part}" for path in parent)
        if not parent.untouched and not mode_of(slot):
            if mode_of(self._workplace(slot)) and mode_of(name):  # another process is just opening it
                content = name
            elif mode_of(name) and not posix.access(parent.name or "/", os.R_OK):  # its folder cannot be listed
                with contextlib.suppress(OSError):
                    posix.symlink(STAND_IN + name, slot)
        target = link_target(content)
        if target.startswith(STAND_IN + "/"):
            content = target[len(STAND_IN) :]
            target = link_target(content)
        return ShadowEntry(name, slot, content), target

    def _workplace(self, slot: str) -> str:
        return f"{self.pending}/{zlib.crc32(os.fsencode(slot))}"

    def _replace(self, entry: ShadowEntry, make: Callable[[str, str], None]) -> None:
        """Puts something made from the real thing in place of its stand-in, once, however many processes try."""
        workplace = self._workplace(entry.slot)
        while True:
            try:
                posix.mkdir(workplace)
                break
            except FileExistsError:
                time.sleep(0.001)
        made = f"{workplace}/{posix.getpid()}-{time.monotonic_ns()}"
        try:
            if link_target(entry.slot):
                make(made, entry.content)
                if _is_folder(made):  # a folder cannot be renamed over a link
                    posix.unlink(entry.slot)
                posix.rename(made, entry.slot)
        finally:
            if mode_of(made):
                posix.rename(made, f"{self.pending}/{os.path.basename(made)}")
            posix.rmdir(workplace)


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(mode_of(path))


def _fill(folder: str, real: str) -> None:
    posix.mkdir(folder)
    for name in posix.listdir(real) if posix.access(real, os.R_OK) else ():
        path = f"{real.rstrip('/')}/{name}"
        if name == "HEAD" and stat.S_ISREG(mode_of(path)):  # git would take a link for the name of a branch
            _copy_file(f"{folder}/{name}", path)
        else:
            posix.symlink(STAND_IN + path, f"{folder}/{name}")


def _empty_file(file: str, real: str) -> None:
    posix.close(posix.open(file, os.O_CREAT | os.O_EXCL | os.O_WRONLY, stat.S_IMODE(mode_of(real))))


def _copy_file(file: str, real: str) -> None:
    with FileIO(real) as source, BufferedWriter(FileIO(file, "x")) as copy:
        while block := source.read(1 << 20):
            if block == bytes(len(block)):  # a preallocated memory map may be mostly holes
                copy.seek(len(block), os.SEEK_CUR)
            else:
                copy.write(block)
        copy.truncate()
    status = posix.stat(real)
    posix.chmod(file, stat.S_IMODE(status.st_mode))
    posix.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
