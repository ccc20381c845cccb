"""Records the calls of networks, so that a repeated forward pass can be held against the first."""

from __future__ import annotations

from collections import deque
from typing import Any

import torch

from .leaves import Leaves
from .operations import Backward, Watcher
from .progress import Progress
from .tensors import is_readable, sketch, tensors_in, unobserved

MOST_ROWS = 256


def _records(module: torch.nn.Module) -> dict[str, str]:
    """The module's counters and logs: its plain numbers, and the lengths of its lists."""
    if type(module).__module__.startswith("torch."):
        return {}
    return {
        f"{type(module).__name__}.{name}": repr(len(value) if isinstance(value, (list, deque)) else value)
        for name, value in vars(module).items()
        if type(value) in (int, float, list, deque)
    }


def _rows(tensor: torch.Tensor) -> list[float]:
    """One number for each example, which is the same in any batch that holds the example."""
    if not is_readable(tensor) or not tensor.numel() or tensor.is_complex():
        return []
    table = torch.atleast_2d(tensor.detach())[:MOST_ROWS].flatten(1)[:, :MOST_ROWS].cpu().double()
    return [float(f"{value:.12g}") for value in (table * torch.arange(table.shape[1], device="cpu").cos()).sum(1)]


class Forwards(Watcher):
    """Lists, with each backward, the outermost calls of networks since the last one, and their inputs."""

    def __init__(self, leaves: Leaves, progress: Progress) -> None:
        self.leaves, self.progress = leaves, progress
        self.depth = 0  # in modules that have weights
        self.calls: list[dict[str, Any]] = []
        self.recorded: list[str] = []

    def attach(self) -> None:
        # Global pre-hooks are not shown keyword arguments, so the call itself is wrapped.
        call: Any = torch.nn.Module._call_impl

        def recorded(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            if not self.progress.recording:
                return call(module, *args, **kwargs)
            weight = next(module.parameters(), None)
            if self.depth == 0 and weight is not None:
                self._record(module, weight, list(tensors_in([args, kwargs])))
            before = _records(module)
            self.depth += weight is not None
            try:
                return call(module, *args, **kwargs)
            finally:
                self.depth -= weight is not None
                self.recorded += [name for name, value in _records(module).items() if before.get(name) != value]

        torch.nn.Module._call_impl = recorded  # type: ignore[assignment]

    def _record(self, module: torch.nn.Module, weight: torch.Tensor, inputs: list[torch.Tensor]) -> None:
        with unobserved():
            self.calls.append(
                {
                    "network": self.leaves.of(weight).key,
                    "name": type(module).__name__,
                    "inputs": [repr(sketch(tensor)) for tensor in inputs],
                    "computed": [tensor.grad_fn is not None for tensor in inputs],
                    "rows": _rows(inputs[0]) if inputs and torch.is_grad_enabled() else [],
                    "autocast": torch._C._is_any_autocast_enabled(),
                }
            )

    def before_backward(self, backward: Backward) -> None:
        backward.event["forwards"], self.calls = self.calls, []
        backward.event["recorded"], self.recorded = self.recorded, []
