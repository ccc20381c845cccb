"""Explains the faulty backward: which tensors brought an old graph in, and what is behind them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..instrument import graph
from ..instrument.frames import stack
from ..instrument.graph import node_of
from ..instrument.log import Log, Progress
from ..instrument.operations import BackwardCall, Operation, Watcher
from ..record.leaves import Leaves
from ..record.origins import KEY, Origins, build_order, origin_of
from ..record.updates import Updates
from ..schema.events import Reuse
from ..schema.old_tensors import OldTensor, OldValue
from ..schema.places import Stack
from .accesses import PASSES_WATCHED
from .batches import BatchSources
from .held_tensors import (
    HeldTensors,
    accesses_of,
    by_origin,
    feeds_weights,
    has_twin,
    is_sampled,
    is_separable,
    is_target,
    only_added,
    terms_with,
)

MOST_SCANS = 12  # between two passes

Join = tuple[graph.Node, graph.Node]  # a node, and the older one that it uses


class ReusedGraphs(Watcher):
    def __init__(
        self, log: Log, leaves: Leaves, updates: Updates, batches: BatchSources, progress: Progress, index: int
    ) -> None:
        self.log, self.leaves, self.updates, self.batches = log, leaves, updates, batches
        self.origins: Origins = updates.origins
        self.progress, self.index = progress, index
        self.times: dict[int, int] = {}  # of each pass that was watched
        self.last_time = 0
        self.graphs: dict[int, list[graph.Node]] = {}  # of the watched passes
        self.last_built: dict[Stack, int] = {}  # the time at which each place last built a node
        # Only for the places whose old tensors the program holds: any other graph has to be free to go.
        self.built: dict[Stack, list[graph.Node]] = {}
        self.held_before, self.held_at_fault = HeldTensors(), HeldTensors()
        self.scanned_from: set[Stack] = set()

    @property
    def _is_near(self) -> bool:
        return self.index - PASSES_WATCHED <= self.progress.backwards <= self.index

    def _is_earlier(self, node: graph.Node | None) -> bool:
        return bool(node and KEY in node.metadata and self.times and origin_of(node).time <= self.last_time)

    def before(self, operation: Operation) -> None:
        """Scans when an old tensor is used, because its variable is often rebound before the backward."""
        if self._is_near and any(self._is_earlier(node_of(tensor)) for tensor in operation.values):
            is_read = operation.name in ("item", "detach", "get data", "backward", "__float__", "__format__")
            if not is_read and stack() not in self.scanned_from and len(self.scanned_from) < MOST_SCANS:
                self.scanned_from.add(stack())
                self.held_before.scan(self._is_earlier)
                self.built = {made: self.built.get(made, []) for made in by_origin(self.held_before.holders)}

    def after(self, operation: Operation) -> None:
        if self._is_near and operation.built_at is not None:
            self.last_built[operation.built_at] = self.origins.time
            self.built.get(operation.built_at, []).extend(filter(None, map(node_of, operation.outputs)))

    def before_backward(self, backward: BackwardCall) -> None:
        if backward.index == self.index:
            self.held_before.scan(self._is_earlier)
            self.held_at_fault.scan(lambda node: True)
            self._explain(backward.nodes)
            self.graphs, self.built, self.held_before, self.held_at_fault = {}, {}, HeldTensors(), HeldTensors()
        elif self._is_near:
            self.graphs[backward.index] = backward.nodes
        for node in backward.nodes if backward.index < self.index and self.progress.recording else ():
            for child in (child for child in graph.inputs_of(node) if KEY in child.metadata):
                origin_of(child).users |= {origin_of(node).stack}
        self.last_time = self.times[backward.index] = self.origins.time
        self.scanned_from.clear()

    def _explain(self, nodes: list[graph.Node]) -> None:
        origins = {node: origin_of(node) for node in nodes if graph.leaf_of(node) is None}
        freed = {node: origin.freed_by for node, origin in origins.items() if origin.freed_by is not None}
        # Behind `retain_graph=True` nothing was freed.
        old = freed or {node: origin.last_pass for node, origin in origins.items() if origin.last_pass is not None}
        first = max(old.values(), default=max(0, self.index - 1))
        moved_at = max((leaf.changed_at for leaf in self.updates.moved), default=0)
        new = [node for node, origin in origins.items() if node not in old and origin.time > moved_at]
        outdated = graph.downstream(filter(self._has_old_weights, origins), nodes)
        since, after_the_old = self._time_of(first), set(graph.downstream(old, nodes))
        earlier = {node for node in after_the_old if origins[node].time <= since}
        waiting = {node for node in outdated if origins[node].time <= moved_at} - after_the_old
        built_since = sorted((node for node, origin in origins.items() if origin.time > since), key=_time)
        forks = self._old_tensors(nodes, old.__contains__, old)
        state = [one.shape for one in self._old_tensors(nodes, earlier.__contains__, old) or forks if one.remade]
        reuse = Reuse(
            start=origins[built_since[0]].stack if built_since else (),
            operands=self._old_tensors(nodes, (earlier | waiting).__contains__, old, even_harmless=True),
            old_tensors=forks,
            freed_nodes=len(freed),
            values=tuple(self._values(nodes, origins.keys() & graph.walk(earlier | waiting), set(outdated))),
            fresh_leaves=self.leaves.keys(child for node in new for child in graph.inputs_of(node)),
            batches=self.batches.compare(first, self.index, state),
        )
        self.log.write(reuse)

    def _values(self, nodes: list[graph.Node], old: set[graph.Node], outdated: set[graph.Node]) -> Iterator[OldValue]:
        """The old part of the graph, by the place that computed each value, the earliest first."""
        behind: dict[graph.Node, frozenset[str]] = {}
        for node in sorted(nodes, key=lambda node: (graph.leaf_of(node) is None, build_order(node))):
            own = frozenset(self.leaves.keys([node]))
            behind[node] = own.union(*(behind.get(child, ()) for child in graph.inputs_of(node)))
        groups: dict[tuple[Stack, bool], list[graph.Node]] = {}
        for node in sorted(old, key=_time):
            groups.setdefault((origin_of(node).stack, node in outdated), []).append(node)
        for (made, is_outdated), group in groups.items():
            leaves = sorted(frozenset().union(*map(behind.__getitem__, group)))
            yield OldValue(made, accesses_of(group), leaves, is_outdated)

    def _time_of(self, index: int) -> int:
        return self.times.get(index, 0)

    def _has_old_weights(self, node: graph.Node) -> bool:
        weights = map(self.leaves.of, graph.leaves_in(graph.inputs_behind_views(node)))
        return not graph.is_view(node) and any(origin_of(node).time <= leaf.changed_at for leaf in weights)

    def _old_tensors(
        self,
        nodes: list[graph.Node],
        is_old: Callable[[graph.Node], bool],
        old: dict[graph.Node, int],
        even_harmless: bool = False,
    ) -> tuple[OldTensor, ...]:
        """The places where the new graph joins an old one, grouped by the code that built the old side."""
        joins = [(root, root) for root in nodes[:1] if is_old(root)]
        joins += [
            (node, child) for node in nodes if not is_old(node) for child in filter(is_old, graph.inputs_of(node))
        ]
        groups = by_origin(used for _, used in joins)
        # A part that saved nothing may be used again, and is at fault only if nothing else is.
        saving = {made: held for made, held in groups.items() if any(map(graph.saves_tensors, graph.walk(held)))}
        groups = groups if even_harmless else saving or groups
        return tuple(self._old_tensor(made, held, joins, nodes, old) for made, held in groups.items())

    def _old_tensor(
        self,
        made: Stack,
        held: list[graph.Node],
        joins: list[Join],
        nodes: list[graph.Node],
        old: dict[graph.Node, int],
    ) -> OldTensor:
        behind, ours = graph.walk(held), set(held)
        first = max((old[node] for node in behind if node in old), default=max(0, self.index - 1))
        users = sorted((user for user, used in joins if used in ours and user is not used), key=_time)
        first_graph, shared = self.graphs.get(first, []), set(nodes)
        first_users = (node for node in first_graph if node not in shared and ours.intersection(graph.inputs_of(node)))
        successors = [node for node in self.built.get(made, ()) if _time(node) > self._time_of(first)]
        if ours.isdisjoint(self.held_at_fault.holders):  # the first step may have filled the slot from another line
            slots, now = self.held_before.routes(held), self.held_at_fault
            successors += [node for node in now.holders if slots & now.routes([node])]
        facts = self.held_before.describe(made, held, self.leaves)
        pairs = list(_counterparts(shared.difference(behind), first_graph))
        # autocast keeps its copy of a weight, though the line that made it runs again.
        is_a_cast = facts.copies_weights and not facts.holders
        return replace(
            facts,
            used=tuple(by_origin(users)),
            first_used=tuple(by_origin(first_users)),
            freed_by=first,
            was_run=not old.keys().isdisjoint(behind),
            remade=(bool(successors) or self.last_built.get(made, 0) > self._time_of(first)) and not is_a_cast,
            recurrent=not ours.isdisjoint(graph.walk(successors)),
            is_overwritten=bool(users) and all(graph.name_of(node) in ("Fill", "Zero") for node in users),
            is_looked_up=bool(users) and all(_is_memo_lookup(user, ours, made) for user in users),
            is_separable=is_separable(ours, nodes),
            is_sampled=is_sampled(ours, nodes),
            leaves_of_its_terms=self.leaves.keys(graph.walk(terms_with(ours, nodes))),
            only_added=only_added(ours, nodes),
            is_target=is_target(ours, nodes),
            has_twin=has_twin(held, nodes),
            is_used_anew=_is_used_anew(ours, set(successors), nodes),
            loses_a_path=_loses_a_path(ours, pairs),
            is_averaged=_is_averaged(set(graph.downstream(held, nodes)), pairs),
            fed_weights=feeds_weights(ours, first_graph),
            feeds_weights=feeds_weights(ours, nodes),
        )


def _is_memo_lookup(user: graph.Node, held: set[graph.Node], made: Stack) -> bool:
    """Whether the operation takes one value from that place, and took this very one when it was new."""
    alike = {child for child in graph.inputs_of(user) if KEY in child.metadata and origin_of(child).stack == made}
    is_gathered = graph.name_of(user) in ("Cat", "Stack") and len(alike) > 1
    return not is_gathered and all(origin_of(user).stack in origin_of(child).users for child in alike & held)


def _is_used_anew(held: set[graph.Node], successors: set[graph.Node], nodes: list[graph.Node]) -> bool:
    """Whether the loss goes through the slot's new value, and has another way to each leaf behind that."""
    renewed = successors.intersection(graph.downstream(held, nodes)) - held
    around = graph.walk(nodes[:1], stop_at=renewed)
    return bool(renewed) and len(graph.leaves_in(around)) == len(graph.leaves_in(nodes))


def _counterparts(nodes: Iterable[graph.Node], first_graph: list[graph.Node]) -> Iterator[Join]:
    """Each node with the one that the same line built for the earlier loss, where it built as many."""

    def by_site(among: Iterable[graph.Node]) -> dict[Any, list[graph.Node]]:
        sites: dict[Any, list[graph.Node]] = {}
        for node in sorted((node for node in among if KEY in node.metadata), key=build_order):
            sites.setdefault((origin_of(node).stack, graph.name_of(node), len(node.next_functions)), []).append(node)
        return sites

    before = by_site(first_graph)
    for site, now in by_site(nodes).items():
        yield from zip(now, before[site]) if len(now) == len(before.get(site, ())) else ()


def _loses_a_path(held: set[graph.Node], pairs: list[Join]) -> bool:
    """Whether, were the values constant, an operation would no longer pass on a gradient that it passed on before."""
    edges = (edge for new, old in pairs for edge in zip(new.next_functions, old.next_functions))
    return any(child in held and earlier is not None for (child, _), (earlier, _) in edges)


def _is_averaged(after: set[graph.Node], pairs: list[Join]) -> bool:
    """Whether a total is divided by another number than in the earlier loss, as a mean over all batches is."""
    scalings = (pair for pair in pairs if pair[0] in after and graph.name_of(pair[0]) in ("Div", "Mul"))
    with contextlib.suppress(RuntimeError):  # it has been freed
        return any(
            repr(new._saved_other) != repr(old._saved_other) for new, old in scalings if len(graph.inputs_of(new)) == 1
        )
    return False


def _time(node: graph.Node) -> int:
    return origin_of(node).time if KEY in node.metadata else 0
