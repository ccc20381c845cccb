"""Notes which of the watched statements run."""

from __future__ import annotations

import atexit
import dis
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Protocol

from ..schema.events import LineRan
from ..schema.places import Span
from .frames import real_path
from .log import Log


def _stop_tracing(frame: FrameType | None) -> None:
    """Tracing slows every call down. In Python 3.9, a frame that keeps its tracer stays on its last traced line."""
    sys.settrace(None)
    while frame is not None:
        frame.f_trace, frame = None, frame.f_back


class Follower(Protocol):
    def wants(self, frame: FrameType) -> bool: ...

    def on_line(self, frame: FrameType, event: str, argument: Any) -> None: ...


class LineTracer:
    def __init__(self, log: Log, watched: Iterable[Span], to_the_end: bool) -> None:
        self.log = log
        self.listeners: list[Callable[[FrameType, str, Any], None]] = []
        self.follower: Follower | None = None
        self.watch(watched, to_the_end)

    def watch(self, watched: Iterable[Span], to_the_end: bool) -> None:
        self.to_the_end = to_the_end
        self.unseen = {(str(path), first, last) for path, first, last in watched}
        self.lines: dict[str, set[int]] = {}
        for path, first, last in self.unseen:
            self.lines.setdefault(path, set()).update(range(first, last + 1))
        self.traced: dict[CodeType, bool] = {}

    def awaiting(self, spans: Iterable[Span]) -> Callable[[], bool]:
        """Tells whether these lines, if there are any, have all run."""
        awaited = {(str(path), first, last) for path, first, last in spans}
        return lambda: bool(awaited) and awaited.isdisjoint(self.unseen)

    def listen(self, listener: Callable[[FrameType, str, Any], None]) -> None:
        """The listener gets each trace event of the functions that hold a watched line, for the whole run."""
        self.listeners.append(listener)
        self.to_the_end = True

    @property
    def is_wanted(self) -> bool:
        return bool(self.unseen or self.to_the_end or self.follower)

    def start(self) -> None:
        atexit.register(sys.settrace, None)  # or it fails aloud while Python takes its modules apart
        if self.lines or self.follower:
            threading.settrace(self.on_call)
            self.trace_this_thread()

    def trace_this_thread(self) -> None:
        sys.settrace(self.on_call)

    def pause(self) -> None:
        if self.is_wanted and not self.follower:
            self.suspend()

    def resume(self) -> None:
        if self.is_wanted and not self.follower:
            self.trace_the_stack()

    def suspend(self) -> None:
        _stop_tracing(sys._getframe())

    def trace_the_stack(self) -> None:
        """Also in the functions that are under way."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            frame.f_trace = self._for_watched_lines(frame)
        self.trace_this_thread()

    def follow(self, follower: Follower, running: list[FrameType]) -> None:
        """Shows it each line of those frames, and of the later ones on this thread that it wants."""
        self.follower = follower
        self.trace_this_thread()
        for frame in running:
            frame.f_trace = self.on_followed_line

    def unfollow(self) -> None:
        self.follower = None
        if not self.is_wanted:
            _stop_tracing(sys._getframe())

    def on_followed_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self.follower:
            self.follower.on_line(frame, event, argument)
        self.on_line(frame, event, argument)
        return self.on_followed_line

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self.follower and self.follower.wants(frame):
            return self.on_followed_line
        return self._for_watched_lines(frame)

    def _for_watched_lines(self, frame: FrameType) -> Any:
        code = frame.f_code
        lines = self.lines.get(real_path(code.co_filename))
        if lines is None:
            return None
        if not self.is_wanted:  # another thread has seen the last line
            return _stop_tracing(frame)
        if code not in self.traced:
            self.traced[code] = any(line in lines for _, line in dis.findlinestarts(code))
        return self.on_line if self.traced[code] else None

    def on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        path, line = real_path(frame.f_code.co_filename), frame.f_lineno
        if event == "line" and (seen := {s for s in self.unseen if s[0] == path and s[1] <= line <= s[2]}):
            self.unseen = self.unseen - seen  # another thread may be going through the old set
            self.log.write(LineRan(Path(path), line))
            if not self.is_wanted:
                _stop_tracing(frame)
                return None
        for listener in self.listeners:
            listener(frame, event, argument)
        return self.on_line
