"""Redirects Python's file operations to the shadow tree. The kernel denies any write that is missed here."""

from __future__ import annotations

import functools
import io
import itertools
import os
import posix
import stat
from collections.abc import Callable, Iterator
from typing import Any

from ..instrument.imports import after_import
from .patching import change_argument, replace
from .shadow import WORTH_A_COPY, WRITING, Shadow, mode_of

Function = Callable[..., Any]


def is_path(value: object) -> bool:
    return isinstance(value, (str, bytes, os.PathLike)) and bool(os.fspath(value))


def redirect_files(shadow: Shadow) -> None:
    def read(path: str, *_: Any, follow_symlinks: bool = True, **__: Any) -> str:
        return shadow.find(path, follow_symlinks).content

    def create(path: str, *_: Any, **__: Any) -> str:
        content = shadow.find(path, follow=False).content
        return content if mode_of(content) else shadow.slot(path)  # what exists makes the call fail

    def take_away(given: Any, *_: Any, **__: Any) -> str:
        path = os.fsdecode(given)
        is_folder = stat.S_ISDIR(mode_of(shadow.find(path, follow=False).content))
        return shadow.own(path) if is_folder else shadow.slot(path)

    def retouch(path: str, *_: Any, follow_symlinks: bool = True, **__: Any) -> str | None:
        """A change of mode or time is left undone if it would take a large copy."""
        entry = shadow.find(path, follow_symlinks)
        if not entry.untouched:
            return entry.slot
        return shadow.own(path) if posix.lstat(entry.content).st_size <= WORTH_A_COPY else None

    def opened(path: str, flags: int, *_: Any, **__: Any) -> str:
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return create(path)
        if flags & WRITING:
            return shadow.own(path, keep_content=not flags & os.O_TRUNC)
        # What is done through a folder's descriptor must stay in the shadow too.
        entry = shadow.find(path)
        return shadow.own(path) if stat.S_ISDIR(mode_of(entry.content)) else entry.content

    places: dict[str, dict[str, Function | None]] = {
        "stat access listdir statvfs listxattr getxattr": {"path": read},
        "lstat readlink": {"path": functools.partial(read, follow_symlinks=False)},
        "chmod chown utime setxattr": {"path": retouch},
        "chdir truncate": {"path": lambda path, *_, **__: shadow.own(path)},
        "mkdir mkfifo": {"path": create},
        "remove unlink rmdir": {"path": take_away},
        "rename replace": {"src": take_away, "dst": take_away},
        "link": {"src": lambda path, *_, **__: shadow.own(path), "dst": create},
        "symlink": {"src": None, "dst": create},
        "open": {"path": opened},
    }
    handlers: dict[tuple[Any, str], Function] = {
        (os, name): functools.partial(_call, paths) for names, paths in places.items() for name in names.split()
    }
    handlers[io, "open_code"] = functools.partial(_call, {"path": read})
    replace(handlers | {(os, "scandir"): functools.partial(_scandir, shadow), (io, "open"): _open})
    # It checks that the folder which it opens is the one that it has just looked at.
    after_import({"shutil": lambda shutil: change_argument(shutil, "rmtree", 0, "path", take_away)})


def _call(places: dict[str, Function | None], original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """`places` has the function's leading parameters, each with what gives its path in the shadow."""
    paths = [*args[: len(places)], *(kwargs.pop(name) for name in [*places][len(args) :] if name in kwargs)]
    rest, is_relative = args[len(places) :], any(kwargs[name] is not None for name in kwargs if "dir_fd" in name)
    for index, (path, place) in enumerate(zip(paths, places.values())):
        if place and is_path(path) and not is_relative:
            if (found := place(os.fsdecode(path), *rest, **kwargs)) is None:
                return None
            paths[index] = os.fsencode(found) if isinstance(os.fspath(path), bytes) else found
    return original(*paths, *rest, **kwargs)


def _open(original: Function, file: Any, *args: Any, **kwargs: Any) -> Any:
    """By way of an opener, so that the file keeps the name that the program gave."""
    *args_before, opener = args if len(args) == 7 else (*args, kwargs.pop("opener", None))
    return original(file, *args_before, **kwargs, opener=opener or (lambda path, flags: os.open(path, flags, 0o666)))


def _scandir(shadow: Shadow, original: Function, path: Any = None) -> Any:
    """A stand-in must not look like a link, or a search for data would not enter it."""
    folder = "." if path is None else path
    if not is_path(folder):
        return original(path)
    entry = shadow.find(os.fsdecode(folder))
    if entry.untouched and entry.content == os.fspath(folder):
        return original(path)
    return ShadowScandir(ShadowDirEntry(name, os.path.join(folder, name)) for name in os.listdir(folder))


class ShadowDirEntry:
    """Behaves as an `os.DirEntry`, which cannot be subclassed."""

    def __init__(self, name: Any, path: Any) -> None:
        self.name, self.path, self.stat = name, path, functools.partial(os.stat, path)

    def __fspath__(self) -> Any:
        return self.path

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False


class ShadowScandir(itertools.chain):  # type: ignore[type-arg]
    def __enter__(self) -> Iterator[ShadowDirEntry]:
        return self

    def close(self, *_: object) -> None:
        pass

    __exit__ = close
