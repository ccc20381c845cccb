"""Shows each torch call of the program to the probe's watchers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .graph import Node
from .tensors import tensors_in, unobserved

OPERATORS = "add sub mul div truediv floordiv mod pow and or xor lshift rshift"
WRITING_DUNDERS = {"__setitem__", *(f"__i{name}__" for name in OPERATORS.split())}
HARMLESS_UNDERSCORES = {"requires_grad_", "detach_", "share_memory_", "rename_"}


@dataclass
class Operation:
    name: str  # "add_", or "get grad" and "set data" for attributes
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    written: list[torch.Tensor]
    result: Any = None


@dataclass
class Backward:
    index: int
    nodes: list[Node]
    retained: bool
    event: dict[str, Any]  # what the trace will say about this pass; watchers add to it


class Watcher:
    """One thing that the probe looks out for. Its own torch calls are not shown to anyone."""

    def attach(self) -> None: ...

    def before(self, operation: Operation) -> None: ...

    def after(self, operation: Operation) -> None: ...

    def failed(self, operation: Operation, error: RuntimeError) -> None: ...

    def before_backward(self, backward: Backward) -> None: ...

    def after_backward(self, backward: Backward) -> None: ...

    def backward_failed(self, backward: Backward) -> None: ...


def _name(function: Any) -> str:
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        return f"{name.strip('_')} {getattr(function.__self__, '__name__', '')}"
    return name


def _written(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    in_place = name.endswith("_") and not name.endswith("__") and name not in HARMLESS_UNDERSCORES
    if in_place or name in WRITING_DUNDERS or name == "set data" or kwargs.get("inplace"):
        return list(tensors_in(args[:1]))
    return list(tensors_in(kwargs.get("out")))


class Operations(TorchFunctionMode):
    def __init__(self, watchers: list[Watcher]) -> None:
        super().__init__()
        self.watchers = watchers

    def attach(self) -> None:
        TorchFunctionMode.__enter__(self)  # and never left

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = _name(func)
        if name.startswith("get ") and name != "get grad":
            return func(*args, **kwargs)
        operation = Operation(name, args, kwargs, _written(name, args, kwargs))
        with unobserved():
            for watcher in self.watchers:
                watcher.before(operation)
        try:
            operation.result = func(*args, **kwargs)
        except RuntimeError as error:
            with unobserved():
                for watcher in self.watchers:
                    watcher.failed(operation, error)
            raise
        with unobserved():
            for watcher in self.watchers:
                watcher.after(operation)
        return operation.result
