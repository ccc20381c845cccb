"""Where the program is: its stack without the frames of torch, the probe and the standard library."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Optional

# File, line, then last line, column and end column where the interpreter knows them (3.11 and up).
Place = tuple[str, int, Optional[int], Optional[int], Optional[int]]
Stack = tuple[Place, ...]  # innermost first

PROBE = os.path.dirname(os.path.realpath(__file__)) + os.sep
STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__)) + os.sep


@functools.cache
def real_path(filename: str) -> str:
    return os.path.realpath(filename)


@functools.cache
def is_program(filename: str) -> bool:
    path = real_path(filename)
    torch_folder = os.path.dirname(real_path(sys.modules["torch"].__file__ or "")) + os.sep
    standard = path.startswith(STANDARD_LIBRARY) and "site-packages" not in path
    return not (standard or filename.startswith("<frozen") or path.startswith((PROBE, torch_folder)))


def frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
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


@functools.cache
def _place(filename: str, code: CodeType, offset: int, line: int) -> Place:
    if hasattr(code, "co_positions"):
        first, last, column, end_column = next(itertools.islice(code.co_positions(), offset // 2, None))
        return real_path(filename), first or line, last, column, end_column
    return real_path(filename), line, None, None, None


def stack() -> Stack:
    return tuple(_place(f.f_code.co_filename, f.f_code, f.f_lasti, f.f_lineno) for f in frames())
