"""Sends Python's file operations through the shadow."""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import os
import posix
import stat
from collections.abc import Callable, Iterator
from typing import Any

from .listing import Listing
from .patching import replace
from .shadow import STAND_IN, Shadow, mode_of

Function = Callable[..., Any]
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
WORTH_A_COPY = 1 << 20  # bytes, for a mere change of mode or time


def is_path(value: object) -> bool:
    return isinstance(value, (str, bytes, os.PathLike)) and bool(os.fspath(value))


@contextlib.contextmanager
def _reported_as(path: Any, second: Any = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = os.fspath(path)
        if second is not None:
            error.filename2 = os.fspath(second)
        raise


def _opener(path: Any, flags: int) -> int:
    return os.open(path, flags, 0o666)


class Redirect:
    def __init__(self, shadow: Shadow) -> None:
        self.shadow = shadow
        self.opened: dict[int, str] = {}  # by descriptor, for calls with a `dir_fd`

    def install(self) -> None:
        places: dict[str, Callable[[str, bool], str | None]] = {
            "stat access listdir statvfs getxattr listxattr": self.to_read,
            "lstat readlink": lambda path, _: self.to_read(path, False),
            "chmod chown utime setxattr removexattr chflags": self.to_retouch,
            "lchmod lchown lchflags": lambda path, _: self.to_retouch(path, False),
            "mkdir mkfifo mknod": lambda path, _: self.to_create(path),
            "remove unlink": lambda path, _: self.to_unlink(path),
            "rmdir": lambda path, _: self.to_move(path),
            "chdir truncate": lambda path, _: self.shadow.own(path),
        }
        handlers: dict[tuple[Any, str], Function] = {
            (os, name): functools.partial(self.one_path, place)
            for names, place in places.items()
            for name in names.split()
        }
        handlers |= {(os, "rename"): self.rename, (os, "replace"): self.rename, (os, "link"): self.link}
        handlers |= {(os, "symlink"): self.symlink, (os, "scandir"): self.scandir, (os, "open"): self.open_descriptor}
        handlers |= {(io, "open"): _open, (io, "open_code"): _open_code}
        replace(handlers)
        io.FileIO = FileIO  # type: ignore[misc]

    def to_read(self, path: str, follow: bool = True) -> str:
        return self.shadow.find(path, follow).content

    def to_retouch(self, path: str, follow: bool) -> str | None:
        """None if the change is better left undone."""
        entry = self.shadow.find(path, follow)
        if entry.untouched:
            status = posix.lstat(entry.content)
            is_small_file = stat.S_ISREG(status.st_mode) and status.st_size <= WORTH_A_COPY
            return self.shadow.own(path) if is_small_file else None
        return entry.slot

    def to_create(self, path: str) -> str:
        content = self.to_read(path, follow=False)
        return content if mode_of(content) else self.shadow.slot(path)  # what exists makes the call fail

    def to_unlink(self, path: str) -> str:
        if stat.S_ISDIR(mode_of(self.to_read(path, follow=False))):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        return self.shadow.slot(path)

    def to_move(self, path: str) -> str:
        is_folder = stat.S_ISDIR(mode_of(self.to_read(path, follow=False)))
        return self.shadow.own(path) if is_folder else self.shadow.slot(path)

    def full(self, path: Any, folder: int | None) -> str:
        if folder is None:
            return os.fsdecode(path)
        return os.path.join(self.opened.get(folder) or posix.readlink(f"/proc/self/fd/{folder}"), os.fsdecode(path))

    def one_path(self, place: Function, original: Function, path: Any = None, *args: Any, **kwargs: Any) -> Any:
        path = "." if path is None and original is posix.listdir else self._folder_of(path, original)
        if not is_path(path):
            return original(path, *args, **kwargs)
        with _reported_as(path):
            found = place(self.full(path, kwargs.pop("dir_fd", None)), kwargs.get("follow_symlinks", True))
            if found is None:
                return None
            return original(os.fsencode(found) if isinstance(os.fspath(path), bytes) else found, *args, **kwargs)

    def _folder_of(self, path: Any, original: Function) -> Any:
        return self.opened.get(path, path) if isinstance(path, int) and original is posix.listdir else path

    def rename(self, original: Function, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None) -> None:
        with _reported_as(src, dst):
            original(self.to_move(self.full(src, src_dir_fd)), self.to_move(self.full(dst, dst_dir_fd)))

    def link(self, original: Function, src: Any, dst: Any, **options: Any) -> None:
        with _reported_as(src, dst):
            source = self.shadow.find(self.full(src, options.get("src_dir_fd")))
            target = self.to_create(self.full(dst, options.get("dst_dir_fd")))
            if source.untouched and mode_of(source.content):  # a hard link would let writes reach the real file
                posix.symlink(STAND_IN + source.content, target)
            else:
                original(source.content, target)

    def symlink(self, original: Function, src: Any, dst: Any, *args: Any, dir_fd: Any = None, **kwargs: Any) -> None:
        with _reported_as(src, dst):
            original(src, self.to_create(self.full(dst, dir_fd)), *args, **kwargs)

    def scandir(self, original: Function, path: Any = None) -> Any:
        path = "." if path is None else path
        folder = self.opened.get(path) if isinstance(path, int) else os.fsdecode(path)
        if not folder:
            return original(path)
        with _reported_as(folder):
            entry = self.shadow.find(folder)
            if entry.untouched and entry.content == folder and not isinstance(path, int):
                return original(path)
            return Listing(path, entry.name, posix.listdir(entry.content))

    def open_descriptor(self, original: Function, path: Any, flags: int, mode: int = 0o777, dir_fd: Any = None) -> Any:
        if not is_path(path):
            return original(path, flags, mode)
        with _reported_as(path):
            full = self.full(path, dir_fd)
            entry = self.shadow.find(full, follow=not flags & (os.O_NOFOLLOW | os.O_EXCL))
            present = mode_of(entry.content)
            must_fail = present and (stat.S_ISLNK(present) or (flags & os.O_CREAT and flags & os.O_EXCL))
            if flags & WRITING and not (must_fail and entry.untouched):
                place = entry.slot if must_fail else self.shadow.own(full, keep_content=not flags & os.O_TRUNC)
            else:
                place = entry.content
            descriptor = original(place, flags, mode)
        self.opened[descriptor] = entry.name or "/"
        return descriptor


def _open(original: Function, file: Any, *args: Any, **kwargs: Any) -> Any:
    """By way of an opener, so that the file keeps the name that the program gave."""
    *args_before, opener = args if len(args) == 7 else (*args, kwargs.pop("opener", None))
    return original(file, *args_before, **kwargs, opener=opener or _opener)


def _open_code(original: Function, path: str) -> Any:
    return open(path, "rb")


class _AnyFileIO(type(io.FileIO)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__base__) if cls is FileIO else bool(super().__instancecheck__(instance))


class FileIO(io.FileIO, metaclass=_AnyFileIO):
    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
        super().__init__(file, mode, closefd, opener or _opener)
