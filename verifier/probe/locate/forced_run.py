"""Lets the faulty program run on where torch would raise, to show how it goes on to use its tensors."""

from __future__ import annotations

import torch

from ..instrument.frames import stack
from ..instrument.log import Log, Progress
from ..instrument.modules import is_in_a_module_call
from ..instrument.operations import BackwardCall, Operation, Watcher, written_leaves
from ..instrument.weak import by_tensor
from ..record.leaves import Leaves
from ..record.steps import StepCounter
from ..schema.events import LeafWrite

# A kept graph that goes on from step to step fills the memory, and soon has nothing new to show.
STEPS_WITH_OLD_WEIGHTS = 3


class KeptGraphs(Watcher):
    def __init__(self, progress: Progress, with_derivatives: bool) -> None:
        self.progress, self.with_derivatives = progress, with_derivatives

    def before_backward(self, backward: BackwardCall) -> None:
        if self.progress.recording:
            backward.options["retain_graph"] = True
            if self.with_derivatives and backward.event.returns:
                backward.options["create_graph"] = True


class EarlyEnd(Watcher):
    def __init__(self, progress: Progress, counter: StepCounter) -> None:
        self.progress, self.counter = progress, counter

    def after_backward(self, backward: BackwardCall) -> None:
        if backward.event.stale and len(backward.event.built_for) > 1:
            self.counter.length = min(self.counter.length, self.progress.steps + STEPS_WITH_OLD_WEIGHTS)


class UntrackedWrites(Watcher):
    """Makes each write to a leaf under `no_grad`, and notes what tells an update from a part of the forward pass."""

    def __init__(self, log: Log, leaves: Leaves, progress: Progress) -> None:
        self.log, self.leaves, self.progress = log, leaves, progress
        self.first_writes = by_tensor()  # for each leaf and place, after how many passes

    def before(self, operation: Operation) -> None:
        for tensor in written_leaves(operation):
            operation.call, leaf = torch.no_grad()(operation.call), self.leaves.known(tensor)
            first = self.first_writes.setdefault(tensor, {}).setdefault(stack(), self.progress.backwards)
            has_gradient, is_repeated = bool(leaf and leaf.in_use and leaf.value), first < self.progress.backwards
            key = leaf.key if leaf and leaf.is_parameter else ""
            self.log.write_if_new(LeafWrite(stack(), key, is_in_a_module_call(), has_gradient, is_repeated), stack())
