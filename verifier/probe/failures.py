"""Recognises torch's graph errors, and ends the run at the first."""

from __future__ import annotations

import re
from typing import Any

import torch

from .log import Log
from .operations import Operation, Watcher
from .places import stack
from .tensors import storage_key, tensors_in

# Only the parts of the messages that stay the same across releases.
KINDS = {
    "second backward": r"backward through the graph a second time",
    "overwritten": r"modified by an inplace operation",
    "view": r"(is a view and|A view was created in).* modified inplace",
    "leaf": r"leaf Variable that requires grad is being used in an in-place operation",
}


def kind_of(error: BaseException) -> str | None:
    return next((kind for kind, pattern in KINDS.items() if re.search(pattern, str(error))), None)


def describe_write(operation: Operation, tensor: torch.Tensor) -> dict[str, Any]:
    """Must be called before the write, which may give the tensor a graph."""
    base = tensor if tensor._base is None else tensor._base
    return {
        "stack": stack(),
        "operation": operation.name,
        "weights": isinstance(base, torch.nn.Parameter) or (base.is_leaf and base.requires_grad),
        "untracked": tensor.requires_grad and not torch.is_grad_enabled(),
    }


class Failures(Watcher):
    def __init__(self, log: Log) -> None:
        self.log = log
        self.operations = 0
        self.writes: dict[int | None, dict[str, Any]] = {}  # the last to each storage, since the last backward

    def before(self, operation: Operation) -> None:
        self.operations += 1
        if torch.is_grad_enabled():
            for tensor in operation.written:
                self.writes[storage_key(tensor)] = describe_write(operation, tensor)

    def after_backward(self, backward: Any) -> None:
        self.writes.clear()

    def failed(self, operation: Operation, error: RuntimeError) -> None:
        if kind_of(error) and operation.name not in ("backward", "grad"):  # a pass reports its own
            involved = map(storage_key, tensors_in([operation.written, operation.args, operation.kwargs]))
            self.stop(error, write=next((self.writes[key] for key in involved if key in self.writes), None))

    def stop(self, error: BaseException, write: dict[str, Any] | None = None) -> None:
        self.log.write(
            "failure",
            kind=kind_of(error),
            message=str(error).split(". ")[0].split(": [")[0],
            stack=stack(),
            write=write,
            operations=self.operations,
        )
        self.log.stop()
