"""Ends the run when torch refuses a write, or the use of a view that was written to."""

from __future__ import annotations

from typing import Any

import torch

from .ending import Ending, kind_of
from .layers import running_layer
from .operations import Operation, Watcher
from .places import stack
from .tensors import base_of, storage_key


def is_weight(tensor: torch.Tensor) -> bool:
    """A parameter may be frozen only for the moment. One that never had a gradient is as good as a buffer."""
    base = base_of(tensor)
    return base.is_leaf and (base.requires_grad or base.grad is not None)


def describe_write(operation: Operation, tensor: torch.Tensor) -> dict[str, Any]:
    """Must be called before the write, which may give the tensor a graph."""
    return {
        "stack": stack(),
        "operation": operation.name,
        "weights": is_weight(tensor),
        "to_parameter": isinstance(base_of(tensor), torch.nn.Parameter),
        "layer": running_layer() if operation.kwargs.get("inplace") else (),
        "untracked": tensor.requires_grad and not torch.is_grad_enabled(),
    }


class Refusals(Watcher):
    def __init__(self, ending: Ending) -> None:
        self.ending = ending
        self.writes: dict[int | None, dict[str, Any]] = {}  # the last to each storage, since the last backward

    def before(self, operation: Operation) -> None:
        if operation.written and torch.is_grad_enabled():
            for tensor in operation.written:
                self.writes[storage_key(tensor)] = describe_write(operation, tensor)

    def after_backward(self, backward: Any) -> None:
        self.writes.clear()

    def failed(self, operation: Operation, error: RuntimeError) -> None:
        if kind_of(error) and operation.name not in ("backward", "grad"):  # a pass reports its own
            involved = map(storage_key, [*operation.written, *operation.inputs])
            self.ending.fail(error, write=next((self.writes[key] for key in involved if key in self.writes), None))
