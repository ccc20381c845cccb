"""Tells whether a graph is old: already backpropagated, or built from weights that have since changed."""

from __future__ import annotations

from ..instrument import graph
from ..instrument.log import Progress
from ..instrument.operations import BackwardCall, Watcher
from ..record.origins import KEY, origin_of
from ..record.updates import Updates


class GraphAges(Watcher):
    def __init__(self, updates: Updates, progress: Progress) -> None:
        self.updates, self.leaves, self.progress = updates, updates.leaves, progress
        self.higher_order: set[int] = set()  # the passes that built a graph, for a later one to go through

    @property
    def epoch(self) -> tuple[int, int]:
        """Changes with each backward and each write to a weight. In between, no graph becomes old."""
        return self.progress.backwards, self.updates.writes

    def after_backward(self, backward: BackwardCall) -> None:
        if backward.options.get("create_graph"):
            self.higher_order.add(backward.index)

    def is_left_over(self, node: graph.Node | None) -> bool:
        """Whether the node was built before the last backward or update."""
        since = max(self.updates.last_backward_at, self.updates.last_write_at)
        return node is not None and KEY in node.metadata and origin_of(node).time <= since

    def is_old(self, start: graph.Node | None, if_retained: bool = True) -> bool:
        """Whether a node behind it was freed, or built from weights that have changed, or else just run before."""
        question, pending, seen = (self.epoch, if_retained), [start] if start else [], {start}
        for node in pending:
            if KEY in node.metadata:
                origin = origin_of(node)
                if origin.fresh_for == question:
                    continue
                was_run = origin.last_pass is not None and origin.last_pass not in self.higher_order
                if origin.freed_by is not None or (if_retained and was_run) or self._has_old_weights(node):
                    return True
            new = set(graph.inputs_of(node)) - seen
            seen |= new
            pending += new
        for node in (node for node in pending if KEY in node.metadata):
            origin_of(node).fresh_for = question
        return False

    def _has_old_weights(self, node: graph.Node) -> bool:
        weights = map(self.leaves.of, graph.leaves_in(graph.inputs_behind_views(node)))
        return not graph.is_view(node) and any(origin_of(node).time <= leaf.written_at for leaf in weights)
