"""The program's call stack, without the frames of torch, the probe and the standard library."""

from __future__ import annotations

import contextlib
import functools
import itertools
import linecache
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType, ModuleType

from ..schema.places import Place, Stack

PROBE = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep
STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__)) + os.sep


@functools.cache
def real_path(filename: str) -> str:
    return os.path.realpath(filename)


@functools.cache
def path_of(filename: str) -> Path:
    return Path(real_path(filename))


@functools.cache
def is_program(filename: str) -> bool:
    path = real_path(filename)
    torch_folder = os.path.dirname(real_path(sys.modules["torch"].__file__ or "")) + os.sep
    standard = path.startswith(STANDARD_LIBRARY) and "site-packages" not in path
    return not (standard or filename.startswith("<frozen") or path.startswith((PROBE, torch_folder)))


@functools.cache
def is_of_the_project(filename: str, project: Path) -> bool:
    """Rules libraries out by name first, since resolving thousands of paths takes as long as a small run."""
    if "site-packages" in filename or filename.startswith((STANDARD_LIBRARY, "<")):
        return False
    return real_path(filename).startswith(f"{project}{os.sep}")


def imported_files(project: Path) -> list[Path]:
    paths = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType)
    return [path_of(path) for path in paths if isinstance(path, str) and is_of_the_project(path, project)]


_engine_calls: list[tuple[int, FrameType]] = []  # under way, each with its thread


@contextlib.contextmanager
def in_backward(caller: FrameType) -> Iterator[None]:
    _engine_calls.append(call := (threading.get_ident(), caller))
    try:
        yield
    finally:
        _engine_calls.remove(call)


def is_in_backward() -> bool:
    return bool(_engine_calls) and bool(sys.modules["torch"]._C._current_graph_task_id() != -1)


def is_backward_code() -> bool:
    """Whether the engine has called a function of the program's, such as a hook, and not only torch's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not _engine_calls[-1][1]:
        if is_program(frame.f_code.co_filename):
            return True
        frame = frame.f_back
    return False


def frames(start: FrameType | bool | None = True) -> Iterator[FrameType]:
    """From `start` outwards, by default from here. A device's thread goes on with the frames that wait for it."""
    starts = [sys._getframe(1) if isinstance(start, bool) else start]
    if is_in_backward() and _engine_calls[0][0] != threading.get_ident():
        starts.append(_engine_calls[0][1])
    for frame in starts:
        while frame is not None:
            if is_program(frame.f_code.co_filename):
                yield frame
            frame = frame.f_back


def caller() -> FrameType:
    """The frame that called into the probe, whether it is the program's or torch's."""
    frame = sys._getframe(1)
    while frame.f_back is not None and real_path(frame.f_code.co_filename).startswith(PROBE):
        frame = frame.f_back
    return frame


def place_of(frame: FrameType) -> Place:
    code, path = frame.f_code, path_of(frame.f_code.co_filename)
    if hasattr(code, "co_positions"):
        first, last, column, end_column = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))
        return Place(path, first or frame.f_lineno, last, column, end_column)
    return Place(path, frame.f_lineno)


# Asked for at each operation. The code objects are kept so that their ids stay theirs.
_stacks: dict[tuple[tuple[int, int], ...], tuple[Stack, list[CodeType]]] = {}


@functools.cache
def _unique(places: Stack) -> Stack:
    """Interns equal stacks. One call may have several offsets, as the interpreter specialises the code."""
    return places


def stack() -> Stack:
    here = list(frames())
    key = tuple([(id(frame.f_code), frame.f_lasti) for frame in here])
    if key not in _stacks:
        _stacks[key] = _unique(tuple(map(place_of, here))), [frame.f_code for frame in here]
    return _stacks[key][0]


@functools.cache
def text_of(place: Place) -> str:
    """The file's name and the line's text. This identifies a line across a patch, which may change its number."""
    return f"{place.path.name}: {linecache.getline(str(place.path), place.line).strip()}"


def forget_texts() -> None:
    """Once a file has been replaced."""
    for cached in (text_of, _unique):
        cached.cache_clear()
    linecache.clearcache()
