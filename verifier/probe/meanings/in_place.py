"""Lets through an in-place write that autograd refuses, or takes one out of place."""

from __future__ import annotations

import torch

from ..instrument.frames import frames, stack
from ..instrument.operations import BackwardCall, Operation, Watcher, written_leaves
from ..instrument.tensors import base_of
from ..instrument.weak import by_tensor
from ..schema.meaning import MeaningKind
from .active import ActiveMeaning


class WritableViews(Watcher):
    """Lets the program write to what `chunk`, its relatives and custom functions return, and allows `out=`."""

    def __init__(self) -> None:
        # A custom function that returns its input gives a guarded view. So do a module's backward hooks.
        self.guarded, self.copies = by_tensor(), by_tensor()

    def before(self, operation: Operation) -> None:
        call = operation.call
        if isinstance(operation.kwargs.get("out"), torch.Tensor):
            operation.call = lambda *args, out, **kwargs: out.copy_(call(*args, **kwargs))
        for view in operation.written if torch.is_grad_enabled() else ():
            if self.guarded.pop(view, False):
                self.copies[view] = view.clone()
        if self.copies:
            operation.substitute(lambda tensor: self.copies.get(tensor, tensor))

    def after(self, operation: Operation) -> None:
        for tensor in operation.outputs if operation.name == "apply" else ():
            self.guarded[tensor] = tensor.requires_grad and tensor._base is not None
        if operation.name not in ("chunk", "split", "split_with_sizes", "unbind") or not operation.args:
            return
        whole, unbinds = operation.args[0], operation.name == "unbind"
        dim = (*operation.args[1 if unbinds else 2 :], operation.kwargs.get("dim", 0))[0]
        parts, start = [], 0
        for part in operation.result:
            parts.append(whole.select(dim, start) if unbinds else whole.narrow(dim, start, part.shape[dim]))
            start += 1 if unbinds else part.shape[dim]
        operation.result = tuple(parts)


class WrittenLeaves(Watcher):
    """A write to a leaf is made under `no_grad`, or to a copy that stands for the leaf until the next backward."""

    def __init__(self, meanings: list[ActiveMeaning]) -> None:
        self.meanings = meanings
        self.copies = by_tensor()

    def before(self, operation: Operation) -> None:
        for leaf in written_leaves(operation):
            kinds = [meaning.kind for meaning in self.meanings if stack() in meaning.used]
            if MeaningKind.UNTRACKED in kinds:
                operation.call = torch.no_grad()(operation.call)
            elif kinds and 0 in operation.written[0].stride():  # an expanded view has no room for the result
                self.copies[operation.written[0]] = operation.written[0].contiguous()
            elif kinds and leaf not in self.copies:
                self.copies[leaf] = leaf.clone()
        if self.copies and operation.name not in ("get grad", "set grad", "get data"):
            operation.substitute(self._standing_for)

    def _standing_for(self, tensor: torch.Tensor) -> torch.Tensor:
        copy: torch.Tensor | None = self.copies.get(tensor, self.copies.get(base_of(tensor)))
        if copy is None or tensor in self.copies:
            return tensor if copy is None else copy
        return copy.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def after_backward(self, backward: BackwardCall) -> None:
        if not backward.event.returns:
            self.copies.clear()


class LocalWrites(Watcher):
    """A write goes to a copy, which stands for the tensor until its function returns."""

    def __init__(self, meanings: list[ActiveMeaning]) -> None:
        self.meanings = meanings
        self.copies = by_tensor()  # each with the function's frame

    def before(self, operation: Operation) -> None:
        for tensor in [tensor for tensor, (frame, _) in self.copies.items() if frame not in frames()]:
            del self.copies[tensor]
        for tensor in operation.written:
            if tensor not in self.copies and any(stack() in meaning.used for meaning in self.meanings):
                self.copies[tensor] = next(frames()), tensor.clone()
        if self.copies:
            operation.substitute(lambda tensor: self.copies.get(tensor, (None, tensor))[1])
