"""Ends the run when torch refuses a write, or the use of a view that was written to."""

from __future__ import annotations

from typing import Any

import torch

from ..instrument.frames import stack
from ..instrument.modules import is_made_inside_the_call, running_layer
from ..instrument.operations import Operation, Watcher
from ..instrument.tensors import base_of, is_weight, storage_key
from ..instrument.torch_errors import kind_of
from ..schema.events import Write
from .ending import Ending


def describe_write(operation: Operation, tensor: torch.Tensor) -> Write:
    """Must be called before the write, which may give the tensor a graph."""
    return Write(
        stack=stack(),
        operation=operation.name,
        weights=is_weight(tensor),
        to_parameter=isinstance(base_of(tensor), torch.nn.Parameter),
        layer=running_layer() if operation.kwargs.get("inplace") else (),
        in_a_container=bool(operation.kwargs.get("inplace")) and is_made_inside_the_call(tensor),
        untracked=tensor.requires_grad and not torch.is_grad_enabled(),
    )


class RefusedWrites(Watcher):
    def __init__(self, ending: Ending) -> None:
        self.ending = ending
        self.writes: dict[int | None, Write] = {}  # the last to each storage, since the last backward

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
