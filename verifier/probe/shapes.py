"""Fingerprints the form of each graph, so that a repeated forward can be held against the stale one."""

from __future__ import annotations

import hashlib

from . import graph
from .leaves import Leaves
from .operations import Backward, Watcher


class Shapes(Watcher):
    """Equal shapes mean the same operations on the same trained leaves, however the parts are shared."""

    def __init__(self, leaves: Leaves) -> None:
        self.leaves = leaves

    def before_backward(self, backward: Backward) -> None:
        shapes: dict[graph.Node, str] = {}
        for node in sorted(backward.nodes, key=lambda node: (graph.leaf_of(node) is None, node._sequence_nr())):
            tensor = graph.leaf_of(node)
            if tensor is not None:
                leaf = self.leaves.of(tensor)
                if leaf.uses:
                    shapes[node] = leaf.key
            elif inputs := [(shapes[child], output) for child, output in node.next_functions if child in shapes]:
                shapes[node] = hashlib.sha256(repr((type(node).__name__, inputs)).encode()).hexdigest()
        backward.event["shape"] = shapes.get(backward.nodes[0], "") if backward.nodes else ""
