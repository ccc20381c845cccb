"""Follows the first run through its set-up, and has the process saved after each slow part."""

from __future__ import annotations

import ast
import inspect
import os
import time
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from ..instrument.crossings import cut_kind
from ..instrument.frames import PROBE, is_of_the_project, real_path
from ..instrument.lines import LineTracer
from ..instrument.operations import BackwardCall, Operation, Watcher
from .statements import Cursor, call_of, first_line, parsed

MOST_EVENTS = 1000  # in one statement. Tracing each line would slow a long loop down
SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# After these, functions may have been compiled or run without a trace: by TorchScript, or in a worker.
HIDE_CALLS = (("get_source_lines_and_file", "torch._sources"), ("start", "multiprocessing.process"))


def _leaves_autograd(operation: Operation) -> bool:
    """Whether a weight's values go anywhere else. They do not if it is initialised, or stays on its device."""
    weights = {id(tensor) for tensor in operation.values if tensor.requires_grad}
    return bool(weights) and (cut_kind(operation) is not None or not weights.issuperset(map(id, operation.outputs)))


class SetUp(Watcher):
    def __init__(self, tracer: LineTracer, project: Path, slow_seconds: float, save: Callable[[SetUp], None]) -> None:
        self.tracer, self.project, self.slow_seconds, self.save = tracer, project, slow_seconds, save
        self.watched, self.process, self.since = tracer.unseen, os.getpid(), time.monotonic()
        self.called: dict[int, CodeType] = {}
        self.script, self.cursors = "", list[Cursor]()  # the script's, and that of its `main()`
        self.has_hidden_calls = self.has_weights = self.has_cuts = False

    def attach(self) -> None:
        self.tracer.log.history = []
        self.tracer.follow(self, [])

    def end(self) -> None:
        if self.tracer.follower is self:
            for cursor in self.cursors:
                cursor.frame.f_trace_lines = True
            self.cursors, self.called, self.tracer.log.history = [], {}, None
            self.tracer.unfollow()

    def after(self, operation: Operation) -> None:
        if self.tracer.follower is self:
            self.has_weights = self.has_weights or any(t.requires_grad for t in (*operation.inputs, *operation.outputs))
            self.has_cuts = self.has_cuts or _leaves_autograd(operation)
            if operation.built_at is not None or torch.is_inference_mode_enabled() or os.getpid() != self.process:
                self.end()

    def before_backward(self, backward: BackwardCall) -> None:
        self.end()

    @property
    def functions_that_ran(self) -> set[tuple[str, int]]:
        """The project's, each by its file and first line. A file's own code is on line 0."""
        ours = (code for code in list(self.called.values()) if is_of_the_project(code.co_filename, self.project))
        return {(real_path(code.co_filename), code.co_firstlineno * (code.co_name != "<module>")) for code in ours}

    def wants(self, frame: FrameType) -> bool:
        code, caller = frame.f_code, frame.f_back
        if self.cursors and caller is self.cursors[-1].frame and not caller.f_trace_lines:
            caller.f_trace_lines = self.cursors[-1].advance()
        if id(code) in self.called:
            return False
        self.called[id(code)], module = code, frame.f_globals.get("__name__")
        self.has_hidden_calls |= (code.co_name, module) in HIDE_CALLS
        if module != "__main__" or real_path(code.co_filename).startswith(PROBE):
            return False
        return self._enters_the_script(frame) if code.co_name == "<module>" else self._enters_main(frame)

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
        elif event == "line" and cursor.advance():
            if time.monotonic() - self.since >= self.slow_seconds and os.getpid() == self.process:
                self.save(self)
        else:
            cursor.events += 1
            frame.f_trace_lines = cursor.events < MOST_EVENTS or self.script in self.tracer.lines
