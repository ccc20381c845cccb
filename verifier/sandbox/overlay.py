"""Lays out a root folder in which every disk is behind an overlay. probe/guard/mounts.py mounts it.

A folder with a mount below it cannot be a lower layer. Such a *split* folder is rebuilt in the scratch folder,
and each of its entries is covered by itself.
"""

import contextlib
import functools
import glob
import os
import re
import shutil
import stat
from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any

from verifier.probe.guard.shadow import mode_of
from verifier.sandbox.folders import SMALL_FILE, SMALL_FILES_IN_ALL, put
from verifier.sandbox.supervisor.connections import SERVICES

PASSED = {Path("/dev"), Path("/proc"), Path("/sys")}
# Containers mount single drivers and settings into these, which hold too many files to rebuild for each run.
SYSTEM = ("/bin", "/etc", "/lib", "/lib64", "/run", "/sbin", "/snap", "/usr", "/var/lib")
SHARED_MEMORY, REMOVABLE = Path("/dev/shm"), Path("/run/media")


class MountKind(StrEnum):
    OVERLAY = "overlay"
    MEMORY = "memory"  # an overlay whose changes stay in memory
    READ_ONLY = "read-only"
    PASSED = "passed"
    SCRATCH = "scratch"  # passed, without the mounts below it
    REBUILT = "rebuilt"
    COPIED = "copied"


def _mount_points() -> set[Path]:
    fields = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return {Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), f))) for f in fields}


def _sockets(of_all_servers: bool) -> list[Path]:
    """The Unix sockets that a run may reach. Nothing can connect to a socket through an overlay."""
    paths = [path for pattern in SERVICES for path in glob.glob(pattern)]
    if of_all_servers:
        paths += map(os.fsdecode, re.findall(rb"(?m)^(?:\S+ +){7}(/.*)", Path("/proc/net/unix").read_bytes()))
    return sorted({Path(os.path.realpath(path)) for path in paths if stat.S_ISSOCK(mode_of(path))})


def _is_mapped(path: Path) -> bool:
    """The kernel changes a file in an overlay only if the namespace knows both its owner and its group."""
    status = path.stat()
    return os.geteuid() == 0 or (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())


class Overlay:
    def __init__(self, project: Path, places: Iterable[Path], scratch: Iterable[Path], network: bool) -> None:
        """`places` exist, and the program is likely to write there. It really does write to `scratch`."""
        self.project, self.places, self.scratch = project, {project, *places}, sorted(scratch)
        mounts = _mount_points()
        self.split = {folder for mount in mounts for folder in mount.parents}
        self.known = {folder for path in (*mounts, *self.places, *self.scratch) for folder in (path, *path.parents)}
        self.kinds: dict[Path, MountKind] = {}  # in the order of mounting
        self.copied_bytes = 0
        self._plan(Path("/"))
        for disk in sorted(mount for mount in mounts - self.split if mount.is_relative_to(REMOVABLE)):
            self.kinds[disk] = MountKind.OVERLAY
        if SHARED_MEMORY in mounts:
            self.kinds[SHARED_MEMORY] = MountKind.MEMORY
        if self.kinds[self._covering(project)] in (MountKind.PASSED, MountKind.MEMORY):
            self.kinds[project] = MountKind.OVERLAY
        self.sockets = _sockets(network)

    def _plan(self, path: Path) -> None:
        try:
            status = path.lstat()
        except OSError:  # the user cannot reach it either
            return
        if path in PASSED:
            self.kinds[path] = MountKind.PASSED
        elif stat.S_ISDIR(status.st_mode):
            self._plan_folder(path)
        elif stat.S_ISLNK(status.st_mode):
            self.kinds[path] = MountKind.COPIED
        elif not stat.S_ISREG(status.st_mode):
            self.kinds[path] = MountKind.PASSED
        else:
            fits = status.st_size <= SMALL_FILE and self.copied_bytes < SMALL_FILES_IN_ALL
            copied = fits and os.access(path, os.R_OK | os.W_OK)
            self.copied_bytes += status.st_size if copied else 0
            self.kinds[path] = MountKind.COPIED if copied else MountKind.READ_ONLY

    def _plan_folder(self, folder: Path) -> None:
        holds_project = self.project.is_relative_to(folder) or folder.is_relative_to(self.project)
        if folder not in self.split:
            self.kinds[folder] = MountKind.OVERLAY if os.access(folder, os.X_OK) else MountKind.READ_ONLY
        elif any(map(folder.is_relative_to, SYSTEM)) and not holds_project:
            self.kinds[folder] = MountKind.READ_ONLY
        else:
            self.kinds[folder] = MountKind.REBUILT
            entries = {path for path in self.known if path.parent == folder != path}
            for entry in sorted(entries.union(folder.iterdir() if os.access(folder, os.R_OK) else ())):
                self._plan(entry)

    @property
    def writable(self) -> dict[str, bool]:
        return {str(path): kind not in (MountKind.PASSED, MountKind.READ_ONLY) for path, kind in self.kinds.items()}

    def _covering(self, path: Path) -> Path:
        return next(folder for folder in (path, *path.parents) if folder in self.kinds)

    def do_without(self, refused: Iterable[Path]) -> None:
        """Nothing may be written where no overlay could be mounted, except to shared memory."""
        for folder in refused:
            self.kinds[folder] = MountKind.PASSED if self.kinds[folder] is MountKind.MEMORY else MountKind.READ_ONLY

    def takes_writes_to(self, place: Path) -> bool:
        """Whether a program could change here all that it can change on the real disk."""
        kind = self.kinds[self._covering(place)]
        if kind is MountKind.PASSED:
            return True
        if kind is MountKind.REBUILT and place == self.project:  # its folders are mounts, which cannot be removed
            return False
        if kind is MountKind.REBUILT:
            return all(inner is not MountKind.READ_ONLY for path, inner in self.kinds.items() if path.parent == place)
        is_public = bool(place.stat().st_mode & stat.S_ISVTX)  # as /tmp is, where people change only their own
        return kind is not MountKind.READ_ONLY and (is_public or _is_mapped(place))

    def _layers(self, folder: Path) -> dict[Path, Path]:
        return {path: folder / str(number) for number, path in enumerate(self.kinds)}

    def trees(self, folder: Path) -> dict[Path, Path]:
        """Where a layout in `folder` keeps the changes, by the path that they were meant for."""
        layers = self._layers(folder)
        uppers = {path: layers[path] / "upper" for path, kind in self.kinds.items() if kind is MountKind.OVERLAY}
        return {Path("/"): folder / "root"} | uppers

    def upper(self, trees: Mapping[Path, Path], path: Path) -> Path:
        top = self._covering(path)
        top = top if top in trees else Path("/")
        return trees[top] / path.relative_to(top)

    def lay_out(self, folder: Path, files: Mapping[Path, bytes | None], cwd: Path) -> dict[str, Any]:
        """Builds the root and the layers in `folder`, and returns what `mounts.enter` needs."""
        root, upper = folder / "root", functools.partial(self.upper, self.trees(folder))
        layers = self._layers(folder)
        for path, kind in self.kinds.items():
            _make_entry(root / path.relative_to("/"), path, kind)
            if kind in (MountKind.OVERLAY, MountKind.MEMORY):
                (layers[path] / "upper").mkdir(parents=True)
        for place in self.places:  # the kernel could not copy up a folder of root's on the way there
            if self.kinds[self._covering(place)] is MountKind.OVERLAY:
                upper(place if place.is_dir() else place.parent).mkdir(parents=True, exist_ok=True)
        for path, data in files.items():
            put(upper(path), path, data)
            if data is None and self.kinds[self._covering(path)] is MountKind.OVERLAY:
                os.mknod(upper(path), stat.S_IFCHR, 0)  # a whiteout
        mounts = [
            (kind, str(path), str(layers[path]))
            for path, kind in self.kinds.items()
            if kind not in (MountKind.REBUILT, MountKind.COPIED) and not (path in files and kind is MountKind.READ_ONLY)
        ]
        hidden = (
            path for path in self.sockets if self.kinds[self._covering(path)] in (MountKind.OVERLAY, MountKind.MEMORY)
        )
        mounts += [(MountKind.PASSED, str(path), "") for path in hidden]
        mounts += [(MountKind.SCRATCH, str(path), "") for path in self.scratch]
        return {"root": str(root), "mounts": mounts, "cwd": str(cwd)}


def _make_entry(entry: Path, real: Path, kind: MountKind) -> None:
    if kind is MountKind.COPIED:
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(real, entry, follow_symlinks=False)
    elif os.path.isdir(real):
        entry.mkdir(parents=True, exist_ok=True)
    elif os.path.exists(real):
        entry.touch()
