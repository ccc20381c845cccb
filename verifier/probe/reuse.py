"""Explains a second backward: which tensors brought the freed graph in, and what is behind them."""

from __future__ import annotations

import bisect
from typing import Any

from . import graph
from .holders import holders_of
from .leaves import Leaves
from .log import Log
from .operations import Backward, Operation, Watcher
from .places import Stack, stack

FREED_BY = "fixgraph: freed by"


def _saves_tensors(node: graph.Node) -> bool:
    return type(node).__name__ == "CopySlices" or any(name.startswith("_raw_saved_") for name in dir(node))


def _is_freed(node: graph.Node) -> bool:
    return graph.leaf_of(node) is None and FREED_BY in node.metadata


class Reuse(Watcher):
    def __init__(self, log: Log, leaves: Leaves) -> None:
        self.log, self.leaves = log, leaves
        # The nodes numbered below `clocks[i]`, and not below the entry before, were built at `stacks[i]`.
        self.clocks: list[int] = [graph.clock()]
        self.stacks: list[Stack] = [()]

    def after(self, operation: Operation) -> None:
        if graph.clock() > self.clocks[-1]:
            self.clocks.append(graph.clock())
            self.stacks.append(stack())

    def _built_at(self, node: graph.Node) -> Stack:
        index = bisect.bisect_right(self.clocks, node._sequence_nr())
        return self.stacks[index] if index < len(self.stacks) else ()

    def after_backward(self, backward: Backward) -> None:
        if not backward.retained:
            for node in backward.nodes:
                node.metadata.setdefault(FREED_BY, backward.index)

    def backward_failed(self, backward: Backward) -> None:
        nodes = [node for node in backward.nodes if graph.leaf_of(node) is None]
        moved_at = max((leaf.written_at for leaf in self.leaves.moved), default=0)
        new = [node for node in nodes if not _is_freed(node) and node._sequence_nr() >= moved_at]
        stale = self._trained_from(set(nodes).difference(new))
        self.log.write(
            "reuse",
            carriers=self._carriers(nodes),
            freed_nodes=sum(map(_is_freed, nodes)),
            stale=list({place for node in stale for place in self._built_at(node)}),
            fresh=list({place for node in new for place in self._built_at(node)}),
            fresh_leaves=self.leaves.keys(child for node in new for child in graph.inputs_of(node)),
        )

    def _trained_from(self, nodes: set[graph.Node]) -> set[graph.Node]:
        """Those of the nodes that have a trained leaf behind them."""
        found: set[graph.Node] = set()
        for node in sorted(nodes, key=lambda node: node._sequence_nr()):
            inputs = graph.inputs_of(node)
            if found.intersection(inputs) or any(self.leaves.of(t).uses for t in graph.leaves_in(inputs)):
                found.add(node)
        return found

    def _carriers(self, nodes: list[graph.Node]) -> list[dict[str, Any]]:
        """The places where the new graph joins a freed one, grouped by the code that built the old side."""
        joins = [(nodes[0], nodes[0])] if _is_freed(nodes[0]) else []
        for node in nodes:
            if not _is_freed(node):
                joins += [(node, child) for child in graph.inputs_of(node) if _is_freed(child)]
        groups: dict[Stack, list[tuple[graph.Node, graph.Node]]] = {}
        for user, old in joins:
            groups.setdefault(self._built_at(old), []).append((user, old))
        carriers = []
        for made, group in groups.items():
            old_nodes = {old for _, old in group}
            behind = graph.walk(old_nodes)
            if any(map(_saves_tensors, behind)):  # a graph that saved nothing can be used again
                carriers.append(
                    {
                        "made": made,
                        "used": list(dict.fromkeys(self._built_at(u) for u, old in group if u is not old)),
                        "holders": holders_of(old_nodes),
                        "leaves": self.leaves.keys(behind),
                        "freed_by": max(old.metadata[FREED_BY] for old in old_nodes),
                    }
                )
        return carriers
