"""Fingerprints the form of each graph, so that a repeated forward can be held against the stale one."""

from __future__ import annotations

import hashlib
import re

import torch

from . import graph
from .forwards import Forwards
from .leaves import Leaves
from .operations import Backward, Operation, Watcher
from .origins import origin_of
from .progress import Progress
from .tensors import sketch

LOSS = re.compile("loss|entropy|kl_div")


class Shapes(Watcher):
    """Equal shapes mean the same operations on the same trained leaves, however the parts are shared.

    A graph has two. The first leaves out the operands inside networks, which may rightly differ from call to call.
    The second has them all, and so stays the same when a computation moves into a network.
    """

    def __init__(self, leaves: Leaves, forwards: Forwards, progress: Progress) -> None:
        self.leaves, self.forwards, self.progress = leaves, forwards, progress

    def after(self, operation: Operation) -> None:
        """A patch can mistype factors and targets, so they are part of the form."""
        result = operation.result
        if operation.built_at is None or not self.progress.recording:
            return
        if isinstance(result, torch.Tensor) and result.grad_fn is not None:
            numbers = [value for value in (*operation.args, *operation.kwargs.values()) if type(value) in (int, float)]
            targets = [t for t in operation.inputs if not t.requires_grad] if LOSS.search(operation.name) else []
            operands = repr([*map(float, numbers), *map(sketch, targets)])
            origin_of(result.grad_fn).operands = "" if self.forwards.depth else operands, operands

    def before_backward(self, backward: Backward) -> None:
        if self.progress.recording and backward.nodes:
            backward.event["shapes"] = [self._shape(backward.nodes, which) for which in (0, 1)]

    def _shape(self, nodes: list[graph.Node], which: int) -> str:
        shapes: dict[graph.Node, str] = {}
        for node in sorted(nodes, key=lambda node: (graph.leaf_of(node) is None, node._sequence_nr())):
            tensor = graph.leaf_of(node)
            if tensor is not None:
                leaf = self.leaves.of(tensor)
                if leaf.uses:
                    shapes[node] = leaf.key
            elif inputs := [(shapes[child], output) for child, output in node.next_functions if child in shapes]:
                form = type(node).__name__, origin_of(node).operands[which], inputs
                shapes[node] = hashlib.sha256(repr(form).encode()).hexdigest()
        return shapes.get(nodes[0], "")
