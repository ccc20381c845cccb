"""Describes each backward's graph: the leaves that it reaches, and what it shares with earlier ones."""

from __future__ import annotations

from ..instrument import graph
from ..instrument.graph import node_of
from ..instrument.log import Progress
from ..instrument.operations import BackwardCall, Operation, Watcher
from .leaves import Leaves
from .origins import origin_of

HOOKED = "fixgraph: hooked"


class GraphStructure(Watcher):
    def __init__(self, leaves: Leaves, progress: Progress) -> None:
        self.leaves, self.progress = leaves, progress

    def after(self, operation: Operation) -> None:
        if operation.name == "register_hook" and (node := node_of(operation.args[0])) is not None:
            hook = (*operation.args, *operation.kwargs.values())[1]
            is_torchs = str(getattr(hook, "func", hook).__module__).startswith("torch.")  # as FSDP's are
            node.metadata[HOOKED] = not is_torchs

    def before_backward(self, backward: BackwardCall) -> None:
        reached = self.leaves.keys(backward.nodes)
        if not self.progress.recording:
            return
        inner = [node for node in backward.nodes if graph.leaf_of(node) is None]
        afresh, stale, stale_nodes = set(), set(), []
        for node in inner:
            origin = origin_of(node)
            for leaf in map(self.leaves.of, graph.leaves_in(graph.inputs_behind_views(node))):
                if origin.last_pass is None:
                    afresh.add(leaf.key)
                if origin.time <= leaf.changed_at and not graph.is_view(node):
                    stale.add(leaf.key)
                    stale_nodes.append(node)
        old = [node for node in inner if origin_of(node).last_pass is not None]
        passes = {index for node in old if (index := origin_of(node).last_pass) is not None}
        event = backward.event
        event.reached = reached
        event.has_hooks = any(node.metadata.get(HOOKED) or "BackwardHook" in graph.name_of(node) for node in inner)
        event.afresh = sorted(afresh)
        event.stale = sorted(stale)
        event.stale_from = origin_of(stale_nodes[0]).stack if stale_nodes else ()
        event.behind_stale = self._behind(stale_nodes)
        event.shared = {index: self._behind([n for n in old if origin_of(n).last_pass == index]) for index in passes}
        event.built_for = list({index for node in old if (index := origin_of(node).first_pass) is not None})
        event.uses_freed_nodes = any(origin_of(node).freed_by is not None and graph.saves_tensors(node) for node in old)

    def _behind(self, nodes: list[graph.Node]) -> list[str]:
        return [self.leaves.of(tensor).key for tensor in graph.leaves_in(graph.walk(nodes))]
