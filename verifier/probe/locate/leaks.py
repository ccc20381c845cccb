"""Finds the tensors that keep the graphs of old steps alive."""

from __future__ import annotations

from dataclasses import replace

from ..instrument import graph
from ..instrument.log import Log, Progress
from ..instrument.operations import BackwardCall, Watcher
from ..record.leaves import Leaves
from ..record.origins import KEY, origin_of
from ..schema.events import Leak
from ..schema.old_tensors import OldTensor
from .held_tensors import HeldTensors, accesses_of, by_origin

# A loop's variables hold the graphs of this many steps before the current one.
STEPS_IN_USE = 2


class Leaks(Watcher):
    def __init__(self, log: Log, leaves: Leaves, progress: Progress) -> None:
        self.log, self.leaves, self.progress = log, leaves, progress

    def _is_kept(self, node: graph.Node) -> bool:
        return KEY in node.metadata and origin_of(node).oldest < self.progress.steps - STEPS_IN_USE

    def before_backward(self, backward: BackwardCall) -> None:
        if backward.event.kept_from:  # more steps are alive than ever before
            in_use, tensors = set(backward.nodes), HeldTensors()
            tensors.scan(lambda node: self._is_kept(node) and node not in in_use)
            groups = by_origin(tensors.holders).items()
            described = (_with_past(tensors.describe(made, held, self.leaves), held, in_use) for made, held in groups)
            self.log.write(Leak(tuple(described)))


def _with_past(old_tensor: OldTensor, held: list[graph.Node], in_use: set[graph.Node]) -> OldTensor:
    """Adds the accesses of its earlier values, which show that a running total is read by its next update."""
    behind = [node for node in graph.walk(held) if KEY in node.metadata]
    return replace(
        old_tensor,
        accesses=accesses_of(node for node in behind if origin_of(node).stack == old_tensor.made),
        is_of_this_batch=any(node in in_use and origin_of(node).last_pass is None for node in behind),
    )
