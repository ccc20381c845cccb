"""Follows the first run through its set-up, and has the process saved after each slow part."""

from __future__ import annotations

import ast
import inspect
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from ..instrument.crossings import cut_kind
from ..instrument.frames import PROBE, frames, is_of_the_project, real_path
from ..instrument.lines import LineTracer
from ..instrument.operations import BackwardCall, Operation, Watcher
from . import before_each_statement
from .statements import Cursor, call_of, first_line, parsed

# Tracing slows Python down several times. So it pauses in a statement that has taken this long, with this many events.
TRACED_SECONDS, TRACED_EVENTS = 0.5, 1000
MOST_AWAITED_RETURNS = 20  # in one statement, which is otherwise a loop of short calls
SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _leaves_autograd(operation: Operation) -> bool:
    """Whether a weight's values go anywhere else. They do not if it is initialised, or stays on its device."""
    weights = {id(tensor) for tensor in operation.values if tensor.requires_grad}
    return bool(weights) and (cut_kind(operation) is not None or not weights.issuperset(map(id, operation.outputs)))


class OnReturn:
    """As a frame's tracer it is released when that frame ends, and so it notices that without any tracing."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback = callback

    def __call__(self, *_: object) -> None:
        pass

    def __del__(self) -> None:
        self.callback()


class SetUp(Watcher):
    def __init__(self, tracer: LineTracer, project: Path, slow_seconds: float, save: Callable[[SetUp], None]) -> None:
        self.tracer, self.project, self.slow_seconds, self.save = tracer, project, slow_seconds, save
        self.watched, self.process, self.since = tracer.unseen, os.getpid(), time.monotonic()
        self.used_torch: dict[int, CodeType] = {}  # the functions that were on an operation's stack
        self.script, self.cursors = "", list[Cursor]()  # the script's, and that of its `main()`
        self.has_weights = self.has_cuts = self.is_paused = False

    def attach(self) -> None:
        self.tracer.log.history = []
        self.tracer.follow(self, [])
        before_each_statement.append(self._trace_again)

    def end(self) -> None:
        if self.tracer.follower is self:
            self._trace_again()
            self.cursors, self.used_torch, self.tracer.log.history = [], {}, None
            self.tracer.unfollow()

    def after(self, operation: Operation) -> None:
        if self.tracer.follower is not self:
            return
        self.used_torch.update((id(frame.f_code), frame.f_code) for frame in frames())
        self.has_weights = self.has_weights or any(t.requires_grad for t in (*operation.inputs, *operation.outputs))
        self.has_cuts = self.has_cuts or _leaves_autograd(operation)
        if operation.built_at is not None or torch.is_inference_mode_enabled() or os.getpid() != self.process:
            self.end()
        elif self.is_paused and self.cursors[-1].has_moved_on:
            self._trace_again()

    def before_backward(self, backward: BackwardCall) -> None:
        self.end()

    def _count_event(self) -> None:
        cursor = self.cursors[-1]
        cursor.events += 1
        if cursor.events > TRACED_EVENTS and time.monotonic() > cursor.entered + TRACED_SECONDS:
            self._pause(cursor)

    def _pause(self, cursor: Cursor) -> None:
        """Until the call that the statement has made returns, or else until torch is used by a later statement."""
        stack = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        if cursor.frame in stack:  # and this is not another thread
            self.tracer.suspend()
            self.is_paused, cursor.pauses = True, cursor.pauses + 1
            called = stack[stack.index(cursor.frame) - 1]
            if cursor.pauses < MOST_AWAITED_RETURNS and not real_path(called.f_code.co_filename).startswith(PROBE):
                called.f_trace = OnReturn(self._trace_again)

    def _trace_again(self) -> None:
        stack = [frame for frame, _ in traceback.walk_stack(sys._getframe())] if self.is_paused else []
        if self.is_paused and threading.current_thread() is threading.main_thread():
            self.is_paused = False
            self.cursors[1:] = [cursor for cursor in self.cursors[1:] if cursor.frame in stack]
            self.cursors[-1].advance()  # it may be within a later statement by now
            self.tracer.trace_the_stack()
            self.tracer.follow(self, [cursor.frame for cursor in self.cursors])

    def wants(self, frame: FrameType) -> bool:
        code = frame.f_code
        is_of_main = frame.f_globals.get("__name__") == "__main__" and not real_path(code.co_filename).startswith(PROBE)
        if is_of_main and (self._enters_the_script if code.co_name == "<module>" else self._enters_main)(frame):
            return True
        if self.cursors:
            self._count_event()
        return False

    def _enters_the_script(self, frame: FrameType) -> bool:
        """A notebook has a frame for each statement."""
        if not self.script and is_of_the_project(frame.f_code.co_filename, self.project):
            self.script = real_path(frame.f_code.co_filename)
            body = parsed(Path(self.script).read_bytes(), self.script, is_the_script=True).body
            self.cursors = [Cursor(frame, body)] * bool(body)
        if not self.cursors:
            self.end()
        elif real_path(frame.f_code.co_filename) == self.script:
            self.cursors[0].frame = frame
            return True
        return False

    def _enters_main(self, frame: FrameType) -> bool:
        code = frame.f_code
        if len(self.cursors) != 1 or frame.f_back is not (script := self.cursors[0]).frame or code.co_flags & SUSPENDS:
            return False
        for index, node in enumerate(script.body):
            is_it = isinstance(node, ast.FunctionDef) and first_line(node) == code.co_firstlineno
            if is_it and call_of(code.co_name, script.body[script.index]):
                self.cursors.append(Cursor(frame, node.body, index))  # type: ignore[attr-defined]
                return True
        return False

    def on_line(self, frame: FrameType, event: str, argument: Any) -> None:
        if not self.cursors or frame is not (cursor := self.cursors[-1]).frame:
            return
        if event == "return" and cursor.definition is not None:
            self.cursors.pop()
        elif self.tracer.unseen != self.watched:  # a later run could not tell which of its lines have run
            self.end()
        elif event != "line" or not cursor.advance():
            self._count_event()
        elif time.monotonic() - self.since >= self.slow_seconds and os.getpid() == self.process:
            self.save(self)
