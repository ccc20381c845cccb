"""Explains the faulty backward: which tensors brought an old graph in, and what is behind them."""

from __future__ import annotations

from typing import Any

from . import graph
from .holders import holders_of
from .leaves import Leaves
from .log import Log
from .operations import Backward, Watcher
from .origins import origin_of
from .places import Stack
from .updates import Updates


class Reuse(Watcher):
    def __init__(self, log: Log, leaves: Leaves, updates: Updates, index: int) -> None:
        self.log, self.leaves, self.updates, self.index = log, leaves, updates, index

    def before_backward(self, backward: Backward) -> None:
        if backward.index != self.index:
            return
        origins = {node: origin_of(node) for node in backward.nodes if graph.leaf_of(node) is None}
        freed = {node: origin.freed_by for node, origin in origins.items() if origin.freed_by is not None}
        # Behind `retain_graph=True` nothing was freed.
        old = freed or {node: origin.last_pass for node, origin in origins.items() if origin.last_pass is not None}
        moved_at = max((leaf.changed_at for leaf in self.updates.moved), default=0)
        new = [node for node, origin in origins.items() if node not in old and origin.time > moved_at]
        stale = self._trained_from(set(origins).difference(new))
        self.log.write(
            "reuse",
            carriers=self._carriers(list(origins), old),
            freed_nodes=len(freed),
            stale=list({place for node in stale for place in origins[node].stack}),
            fresh=list({place for node in new for place in origins[node].stack}),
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

    def _carriers(self, nodes: list[graph.Node], old: dict[graph.Node, int]) -> list[dict[str, Any]]:
        """The places where the new graph joins an old one, grouped by the code that built the old side."""
        joins = [(root, root) for root in nodes[:1] if root in old]
        joins += [(node, child) for node in nodes if node not in old for child in graph.inputs_of(node) if child in old]
        groups: dict[Stack, list[tuple[graph.Node, graph.Node]]] = {}
        for user, used in joins:
            groups.setdefault(origin_of(used).stack, []).append((user, used))
        carriers = []
        for made, group in groups.items():
            held = {used for _, used in group}
            behind = graph.walk(held)
            if any(map(graph.saves_tensors, behind)):
                carriers.append(
                    {
                        "made": made,
                        "used": list(dict.fromkeys(origin_of(user).stack for user, used in group if user is not used)),
                        "holders": holders_of(held),
                        "leaves": self.leaves.keys(behind),
                        "freed_by": max(old[node] for node in held),
                    }
                )
        return carriers
