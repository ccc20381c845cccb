"""Takes the probe to the program's other threads, and to the one on which autograd runs a device's backward pass.

Function modes, saved-tensor hooks and Python's tracing are each set for one thread.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from typing import Any

import torch
from torch.autograd import Variable

from . import frames, graph
from .lines import LineTracer
from .operations import BackwardCall, Operations, Watcher


def watch_new_threads(operations: Operations, watchers: list[Watcher]) -> None:
    thread: Any = threading.Thread
    bootstrap = thread._bootstrap_inner  # `run` is not the place, since subclasses replace it

    @functools.wraps(bootstrap)
    def watched(self: threading.Thread) -> None:
        with operations, contextlib.ExitStack() as contexts:
            operations.thread.is_unconcerned = True
            for watcher in watchers:
                contexts.enter_context(watcher.on_thread())
            bootstrap(self)

    thread._bootstrap_inner = watched


def watch_backward_code(operations: Operations) -> None:
    """A mode is off while it handles `backward`. Switched on around the engine, it goes along to a device's thread."""
    engine: Any = Variable._execution_engine

    class WatchedEngine:
        def __getattr__(self, name: str) -> Any:
            return getattr(engine, name)

        def run_backward(self, *args: Any, **kwargs: Any) -> Any:
            with operations.switched_on(), frames.in_backward(sys._getframe()):
                return engine.run_backward(*args, **kwargs)

    Variable._execution_engine = WatchedEngine()  # type: ignore[assignment]


class DeviceThreadTracing(Watcher):
    """Python did not start a device's thread, so tracing has to be switched on from there, by a tiny backward pass."""

    def __init__(self, tracer: LineTracer) -> None:
        self.tracer = tracer
        self.traced: set[tuple[torch.device, object]] = set()

    def before_backward(self, backward: BackwardCall) -> None:
        tensors = [*backward.roots, *graph.leaves_in(backward.nodes)] if self.tracer.is_wanted else []
        for device in {tensor.device for tensor in tensors}:
            if (device, self.tracer.follower) not in self.traced:
                self.traced.add((device, self.tracer.follower))
                leaf = torch.zeros((), device=device, requires_grad=True)
                leaf.register_hook(lambda _: self.tracer.trace_this_thread())
                engine: Any = Variable._execution_engine
                engine.run_backward((leaf,), (torch.ones_like(leaf),), False, False, (), True, True)
