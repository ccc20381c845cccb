"""Watches what edited lines do: the graphs that they cut and the networks that they call."""

from __future__ import annotations

from collections import deque
from typing import Any

import torch

from . import graph
from .leaves import Leaves
from .log import Log
from .operations import Backward, Operation, Watcher
from .places import Stack, stack
from .tensors import sketch, tensors_in, unobserved

Spans = list[tuple[str, int, int]]


def _within(places: Stack, spans: Spans) -> bool:
    return any(path == at[0] and first <= at[1] <= last for at in places for path, first, last in spans)


class Cuts(Watcher):
    """Logs the leaves behind each tensor that an edited line detaches."""

    def __init__(self, log: Log, leaves: Leaves, spans: Spans) -> None:
        self.log, self.leaves, self.spans = log, leaves, spans

    def before(self, operation: Operation) -> None:
        if operation.name == "detach" and operation.args[0].requires_grad and _within(stack()[:1], self.spans):
            tensor = operation.args[0]
            own = [self.leaves.use(tensor).key] if tensor.is_leaf else []
            self.log.write("cut", leaves=own + self.leaves.keys(graph.walk([tensor.grad_fn])))


def _records(module: torch.nn.Module) -> dict[str, str]:
    """The module's counters and logs: its plain numbers, and the lengths of its lists."""
    if type(module).__module__.startswith("torch."):
        return {}
    return {
        f"{type(module).__name__}.{name}": repr(len(value) if isinstance(value, (list, deque)) else value)
        for name, value in vars(module).items()
        if type(value) in (int, float, list, deque)
    }


class Forwards(Watcher):
    """Lists, with each backward, the outermost calls of networks since the last one, and their inputs."""

    def __init__(self, spans: Spans) -> None:
        self.spans = spans
        self.depth = 0
        self.calls: list[dict[str, Any]] = []
        self.recorded: list[str] = []

    def attach(self) -> None:
        # Global pre-hooks are not shown keyword arguments, so the call itself is wrapped.
        call: Any = torch.nn.Module._call_impl

        def recorded(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            if self.depth == 0 and next(module.parameters(), None) is not None:
                self._record(module, [args, kwargs])
            before = _records(module)
            self.depth += 1
            try:
                return call(module, *args, **kwargs)
            finally:
                self.depth -= 1
                self.recorded += [name for name, value in _records(module).items() if before.get(name) != value]

        torch.nn.Module._call_impl = recorded  # type: ignore[assignment]

    def _record(self, module: torch.nn.Module, arguments: Any) -> None:
        with unobserved():
            # Inputs that have a graph come from moved weights, and rightly differ the second time.
            data = [sketch(tensor) for tensor in tensors_in(arguments) if tensor.grad_fn is None]
        self.calls.append(
            {
                "network": id(module),
                "name": type(module).__name__,
                "inputs": repr(data),
                "autocast": torch._C._is_any_autocast_enabled(),
                "edited": _within(stack(), self.spans),
            }
        )

    def before_backward(self, backward: Backward) -> None:
        backward.event["forwards"], self.calls = self.calls, []
        backward.event["recorded"], self.recorded = self.recorded, []
