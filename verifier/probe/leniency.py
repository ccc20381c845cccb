"""Lets the faulty program go on where torch would stop it, so that it shows what it was meant to compute."""

from __future__ import annotations

import torch

from .leaves import Leaves
from .operations import Backward, Operation, Watcher
from .places import Stack, real_path
from .progress import Progress
from .window import Window

# A kept graph that goes on from step to step fills the memory, and soon has nothing new to show.
STEPS_WITH_OLD_WEIGHTS = 3


class KeptGraphs(Watcher):
    def __init__(self, progress: Progress, with_derivatives: bool) -> None:
        self.progress, self.with_derivatives = progress, with_derivatives

    def before_backward(self, backward: Backward) -> None:
        if self.progress.recording:
            backward.options["retain_graph"] = True
            if self.with_derivatives and backward.event["returns"]:
                backward.options["create_graph"] = True


class EarlyEnd(Watcher):
    def __init__(self, progress: Progress, window: Window) -> None:
        self.progress, self.window = progress, window

    def after_backward(self, backward: Backward) -> None:
        if backward.event.get("stale") and len(backward.event["built_for"]) > 1:
            self.window.length = min(self.window.length, self.progress.steps + STEPS_WITH_OLD_WEIGHTS)


class WritableViews(Watcher):
    """Makes `chunk` and its relatives return views that autograd lets the program write to, and allows `out=`."""

    def before(self, operation: Operation) -> None:
        call = operation.call
        if isinstance(operation.kwargs.get("out"), torch.Tensor):
            operation.call = lambda *args, out, **kwargs: out.copy_(call(*args, **kwargs))

    def after(self, operation: Operation) -> None:
        if operation.name not in ("chunk", "split", "split_with_sizes", "unbind") or not operation.args:
            return
        whole, unbinds = operation.args[0], operation.name == "unbind"
        dim = (*operation.args[1 if unbinds else 2 :], operation.kwargs.get("dim", 0))[0]
        parts, start = [], 0
        for part in operation.result:
            parts.append(whole.select(dim, start) if unbinds else whole.narrow(dim, start, part.shape[dim]))
            start += 1 if unbinds else part.shape[dim]
        operation.result = tuple(parts)


class UntrackedUpdates(Watcher):
    """Puts a write to a weight under `no_grad`, once a backward has made it likely to be an update."""

    def __init__(self, leaves: Leaves) -> None:
        self.leaves = leaves

    def before(self, operation: Operation) -> None:
        known = (self.leaves.known(t if t._base is None else t._base) for t in operation.written)
        if any(leaf and leaf.value for leaf in known):
            operation.call = torch.no_grad()(operation.call)


class HeldConstant(Watcher):
    """Detaches what is computed at the given places."""

    def __init__(self, stacks: list[Stack]) -> None:
        self.stacks = {tuple((real_path(path), *position) for path, *position in stack) for stack in stacks}

    def after(self, operation: Operation) -> None:
        if operation.built_at in self.stacks and isinstance(operation.result, torch.Tensor):
            operation.result = operation.result.detach()
