"""Notes which of the watched lines run."""

from __future__ import annotations

import dis
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .log import Log
from .places import frames, real_path


class LineTracer:
    def __init__(self, log: Log, watched: list[tuple[str, int, int]]) -> None:
        self.log = log
        self.lines: dict[str, set[int]] = {}
        for path, first, last in watched:
            self.lines.setdefault(path, set()).update(range(first, last + 1))
        self.unseen = {(path, line) for path, lines in self.lines.items() for line in lines}
        self.traced: dict[CodeType, bool] = {}
        self.listeners: list[Callable[[FrameType, str, Any], None]] = []

    def start(self) -> None:
        if self.lines:
            threading.settrace(self.on_call)
            sys.settrace(self.on_call)
            for frame in frames():  # the files that are importing torch have started already
                frame.f_trace = self.on_call(frame, "call", None)

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        lines = self.lines.get(real_path(code.co_filename))
        if lines is None:
            return None
        if code not in self.traced:
            self.traced[code] = any(line in lines for _, line in dis.findlinestarts(code))
        return self.on_line if self.traced[code] else None

    def on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        here = (real_path(frame.f_code.co_filename), frame.f_lineno)
        if event == "line" and here in self.unseen:
            self.unseen.discard(here)
            self.log.write("ran", path=here[0], line=here[1])
        for listener in self.listeners:
            listener(frame, event, argument)
        return self.on_line
