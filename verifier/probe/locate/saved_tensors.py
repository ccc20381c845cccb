"""Finds the writes that hit saved tensors, and lets backward go on with the values as they were saved.

So one run both locates the fault and gives the reference. A saved tensor is copied
only when a write is about to hit it.
"""

from __future__ import annotations

import weakref
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch

from ..instrument.frames import stack
from ..instrument.graph import node_of
from ..instrument.log import Log, Progress
from ..instrument.offloading import Offloaded, is_worth_offloading
from ..instrument.operations import BackwardCall, Operation, Watcher
from ..instrument.tensors import is_weight, storage_key, tensors_in, unobserved
from ..record.refused_writes import describe_write
from ..schema.events import Overwrite, Write


class Saved:
    def __init__(self, tensor: torch.Tensor, operands: list[int] | None) -> None:
        self.operands = operands  # its places among the arguments of the operation that saved it
        self.tensor = tensor.detach()  # shares memory and version, but makes no cycle with the graph
        self.version = self.seen_version = tensor._version
        self.stack, self.is_weight = stack(), is_weight(tensor)
        self.copy: torch.Tensor | None = None
        self.writes: list[Write] = []
        self.offloaded: Offloaded | None = None
        self.reported = False


class SavedTensors(Watcher):
    def __init__(self, log: Log, progress: Progress, tolerates: bool, with_weights: bool) -> None:
        """Unless it `tolerates` writes, it only offloads. `with_weights` also copies saved weights, for a backward
        that is meant to precede the update."""
        self.log, self.progress, self.tolerates, self.with_weights = log, progress, tolerates, with_weights
        self.contexts: dict[int | None, list[tuple[weakref.ref[Any], str]]] = {}
        self.by_storage: dict[int | None, weakref.WeakSet[Saved]] = {}
        self.writing: dict[int | None, Write] = {}
        self.write_count = self.backward_index = 0
        self.arguments: tuple[Any, ...] | None = None  # a custom function saves after its own operations

    def on_thread(self) -> AbstractContextManager[Any]:
        return torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack)

    def _pack(self, tensor: torch.Tensor) -> Any:
        if self.progress.is_light:  # an earlier run has shown that no write does harm here
            return tensor.detach()
        with unobserved():
            key = storage_key(tensor)
            sharing = [key in map(storage_key, tensors_in(argument)) for argument in self.arguments or ()]
            saved = Saved(tensor, None if self.arguments is None else [i for i, shares in enumerate(sharing) if shares])
            self.by_storage.setdefault(key, weakref.WeakSet()).add(saved)
            if key in self.writing:  # `x *= x` saves the tensor that it is about to overwrite
                saved.copy = saved.tensor.clone()
            elif self.progress.plan.offloads and is_worth_offloading(tensor):
                saved.offloaded = Offloaded(saved.tensor)
        return saved

    def before(self, operation: Operation) -> None:
        self.writing, self.arguments = {}, (*operation.args, *operation.kwargs.values())
        for tensor in operation.written:
            key = storage_key(tensor)
            for saved in self.by_storage.get(key, ()):
                if saved.offloaded:
                    saved.offloaded.restore(tensor)
                    saved.offloaded = None
            if not self.tolerates:
                continue
            self._copy_from_contexts(key)
            if not torch.is_grad_enabled() and not self.by_storage.get(key):
                continue
            self.write_count += 1
            write = describe_write(operation, tensor)
            weights = write.weights or any(saved.is_weight for saved in self.by_storage.get(key, ()))
            write = self.writing[key] = replace(write, weights=weights, order=self.write_count)
            for saved in self.by_storage.get(key, ()) if self.with_weights or not write.weights else ():
                if saved.copy is None:
                    saved.copy = saved.tensor.clone()

    def after(self, operation: Operation) -> None:
        for key, write in self.writing.items():
            for saved in self.by_storage.get(key, ()):
                if saved.tensor._version != saved.seen_version:
                    saved.seen_version = saved.tensor._version
                    saved.writes.append(write)
                elif not saved.writes and not write.weights:  # through `.data`, which backward is meant to see
                    saved.copy = None
        self.writing, self.arguments = {}, None
        for context in {node_of(t) for t in operation.outputs} - {None} if operation.name == "apply" else ():
            for name, value in getattr(context, "__dict__", {}).items():
                if isinstance(value, torch.Tensor) and not is_weight(value):
                    self.contexts.setdefault(storage_key(value), []).append((weakref.ref(context), name))

    def _copy_from_contexts(self, key: int | None) -> None:
        """A custom function may keep a tensor on `ctx`, where torch checks nothing."""
        for reference, name in self.contexts.pop(key, ()):
            if (context := reference()) is not None and storage_key(kept := getattr(context, name)) == key:
                setattr(context, name, kept.detach().clone())

    def before_backward(self, backward: BackwardCall) -> None:
        self.backward_index = backward.index
        self.by_storage = {key: saved for key, saved in self.by_storage.items() if saved}
        self.contexts = {key: kept for key, kept in self.contexts.items() if any(found() for found, _ in kept)}

    def _unpack(self, saved: Saved | torch.Tensor) -> torch.Tensor:
        if isinstance(saved, torch.Tensor):
            return saved
        with unobserved():
            if saved.tensor._version == saved.version and saved.offloaded:
                return saved.offloaded.loaded()
            if saved.tensor._version == saved.version:
                return saved.tensor if saved.copy is None or not saved.is_weight else saved.copy
        if self.tolerates and not saved.reported:
            saved.reported = True
            self.log.write(Overwrite(self.backward_index, saved.stack, saved.operands, tuple(saved.writes)))
        if saved.copy is None and any(write.weights for write in saved.writes):
            return saved.tensor  # the numbers mean nothing from here on, but the graphs still do
        if saved.copy is None:
            # Hooks switch torch's own check off, so raise what it would have.
            raise RuntimeError("a variable needed for a gradient has been modified by an inplace operation")
        return saved.copy
