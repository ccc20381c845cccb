"""Keeps a run on the weights of an earlier one, so that noise and rounding do not compound from step to step.

Just before an optimizer's step, each gradient is measured against the leading run's and replaced by it. The step then
has to give the very same weights. A weight that changes in any other way is itself measured and replaced.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch

from ..instrument.modules import live_modules, outermost
from ..instrument.operations import BackwardCall, Operation, Watcher
from ..instrument.tensors import is_readable, local_part, sketch
from ..record.ending import rank_and_count
from ..record.leaves import TrackedLeaf
from ..record.updates import Updates
from ..schema.events import Deviation
from ..schema.run_plan import Lockstep

NOT_FOR_A_GRAPH = {"detach", "get data"}


def _distance(own: torch.Tensor, leaders: torch.Tensor) -> float:
    """On the host, since the device may have no room."""
    wide = torch.promote_types(own.dtype, torch.float32)
    distance = float(torch.linalg.vector_norm(own.to("cpu", wide) - leaders))
    if math.isfinite(distance):
        return distance
    return math.inf if own.isfinite().all() or leaders.isfinite().all() else 0.0


class InLockstep(Watcher):
    def __init__(self, settings: Lockstep, updates: Updates) -> None:
        self.settings, self.updates = settings, updates
        self.log, self.leaves, self.progress = updates.log, updates.leaves, updates.progress
        self.counts: Counter[str] = Counter()
        self.determined: set[TrackedLeaf] = set()  # the running step computes them from shared tensors alone
        self.optimizers: dict[int, Any] = {}
        self.hooks: list[Any] = []

    @cached_property
    def process(self) -> str:
        """The same in every run. A script may start several processes of one rank, one after the other."""
        for launch in itertools.count():
            with contextlib.suppress(FileExistsError):
                os.mkdir(os.path.join(self.log.folder, name := f"{rank_and_count()[0]}.{launch}"))
                break
        return name

    def _share(self, name: str, tensor: torch.Tensor, is_needed: bool = True) -> float | None:
        """Saves the tensor, or overwrites it with the saved one and returns their distance. None if it cannot."""
        self.counts[name] += 1
        file, own = self.settings.folder / f"{self.process} {name} {self.counts[name]}", local_part(tensor).data
        if not is_readable(own):
            return None
        if self.settings.leads:
            if is_needed:
                torch.save(own.to("cpu", copy=True), file)
            return 0.0
        leaders = torch.load(file, weights_only=True) if file.exists() else None
        if leaders is None or (leaders.shape, leaders.dtype) != (own.shape, own.dtype):
            return None
        distance = _distance(own, leaders)
        own.copy_(leaders)
        return distance

    def _share_value(self, leaf: TrackedLeaf) -> None:
        tensor = leaf.tensor()
        if tensor is not None and (distance := self._share(leaf.key, tensor, leaf not in self.determined)):
            self.log.write(Deviation(self.progress.backwards, leaf.key, value=distance))
            leaf.value = sketch(tensor)

    def before_step(self, optimizer: Any) -> None:
        self.optimizers[id(optimizer)] = optimizer
        for leaf, tensor in self.leaves.owned_by(optimizer) if self.progress.recording else ():
            distance = None if tensor.grad is None else self._share(f"{leaf.key} gradient", tensor.grad)
            if distance:
                self.log.write(Deviation(self.progress.backwards, leaf.key, gradient=distance))
            if distance is not None and leaf not in self.updates.pending:
                self.determined.add(leaf)

    def before_backward(self, backward: BackwardCall) -> None:
        self.determined.clear()  # in a closure, it brings new gradients
        if self.settings.rounds_otherwise:
            # Less than a rounding unit changes no gradient by much, but it changes every rounding error.
            factor = 1 + 0.75 * backward.event.rounding
            roots = (root for root in backward.roots if root.requires_grad)
            self.hooks = [root.register_hook(lambda gradient: gradient * factor) for root in roots]

    def after_backward(self, backward: BackwardCall) -> None:
        while self.hooks:
            self.hooks.pop().remove()

    def stepped(self, optimizer: Any) -> None:
        for leaf, _ in self.leaves.owned_by(optimizer) if self.progress.recording else ():
            if leaf in self.updates.changed:
                self._share_value(leaf)
        self.determined.clear()

    def before(self, operation: Operation) -> None:
        """A weight that was written by hand is shared before the next graph is built from it."""
        is_for_a_graph = torch.is_grad_enabled() and not operation.written and operation.name not in NOT_FOR_A_GRAPH
        for tensor in operation.values if is_for_a_graph and self.updates.pending and self.progress.recording else ():
            leaf = self.leaves.known(tensor)
            if leaf and leaf in self.updates.pending and tensor.requires_grad:
                self.updates.log_changes([leaf])
                if leaf in self.updates.changed:
                    self._share_value(leaf)

    def step_ended(self) -> None:
        """After unrecorded steps the runs have moved apart, so the next one starts from the leader's whole state.

        So does the step before it, whose loss the program may log after the update.
        """
        step = self.progress.steps + 1
        if not self.progress.recording and any(map(self.progress.plan.records, (step + 1, step + 2))):
            for name, tensor in self._whole_state():
                self._share(f"{name} at the start", tensor)
            for leaf, tensor in self.leaves.live():
                leaf.value = sketch(tensor)

    def _whole_state(self) -> Iterator[tuple[str, torch.Tensor]]:
        yield from ((leaf.key, tensor) for leaf, tensor in self.leaves.live())
        for optimizer in self.optimizers.values():
            for leaf, tensor in self.leaves.owned_by(optimizer):
                state = optimizer.state.get(tensor, {}).items()
                yield from ((f"{leaf.key} {name}", kept) for name, kept in state if isinstance(kept, torch.Tensor))
        for network in outermost(live_modules()):
            for first in itertools.islice(network.parameters(), 1):
                yield from ((f"{self.leaves.of(first).key} {name}", kept) for name, kept in network.named_buffers())
