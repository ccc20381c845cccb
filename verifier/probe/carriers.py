"""Describes the tensors that carry an old graph: where they are kept, and what kind of value they are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any

from . import graph
from .holders import Holder, holders_of
from .leaves import Leaves
from .origins import origin_of
from .places import Stack

# By the names of the nodes, without "Backward".
COPIES = graph.VIEWS | {"Cat", "Clone", "Stack", "ToCopy", "Unbind", "UnsafeView"}
SUMS = COPIES | {"Add", "Div", "Mean", "Mul", "Neg", "Sub", "Sum"}
BLENDS = (SUMS | {"Clamp", "Lerp", "Pow", "Rsub", "Sqrt"}) - {"Cat", "Mean", "Sum"}
POOLS = {"Amax", "Amin", "CopySlices", "IndexAdd", "IndexCopy", "IndexPut", "Max", "Mean", "Min", "Std", "StdMean"}
POOLS |= {"Sum", "Var", "VarMean"}
MOST_COMPARED = 64
MOST_HOLDERS = 200  # of one carrier


class Sightings:
    """What looks at the program's variables have shown about the tensors of each node."""

    def __init__(self) -> None:
        self.holders: dict[graph.Node, dict[str, Holder]] = {}
        self.shapes: dict[graph.Node, list[int]] = {}
        self.with_gradients: set[graph.Node] = set()  # by `retain_grad`

    def look(self, wanted: Callable[[graph.Node], bool]) -> None:
        for tensor, holder in holders_of(wanted):
            self.holders.setdefault(tensor.grad_fn, {}).setdefault(repr(holder), holder)
            self.shapes[tensor.grad_fn] = list(tensor.shape)
            self.with_gradients.update([tensor.grad_fn] * tensor.retains_grad)

    def routes(self, nodes: Iterable[graph.Node]) -> set[tuple[Any, ...]]:
        holders = (holder for node in nodes for holder in self.holders.get(node, {}).values())
        return {tuple(step["key"] for step in holder["steps"]) for holder in holders}

    def describe(self, made: Stack, held: list[graph.Node], leaves: Leaves) -> dict[str, Any]:
        holders = {text: holder for node in held for text, holder in self.holders.get(node, {}).items()}
        behind, shapes = graph.walk(held), [self.shapes[node] for node in held if node in self.shapes]
        inner = [node for node in behind if graph.leaf_of(node) is None]
        return {
            "made": made,
            "holders": sorted(holders.values(), key=lambda holder: len(holder["steps"]))[:MOST_HOLDERS],
            "shape": next(iter(shapes), []),
            "leaves": [leaves.of(tensor).key for tensor in graph.leaves_in(behind)],
            "spent": any(graph.saves_tensors(n) and origin_of(n).freed_by is not None for n in inner),
            "copies_weights": all(graph.name_of(node) in COPIES for node in inner),
            "retains_gradient": not self.with_gradients.isdisjoint(held),
            "pooled": shapes[:1] == [[]] or all(map(_pools_examples, held)),
        }


def by_origin(nodes: Iterable[graph.Node]) -> dict[Stack, list[graph.Node]]:
    groups: dict[Stack, list[graph.Node]] = {}
    for node in dict.fromkeys(nodes):
        groups.setdefault(origin_of(node).stack, []).append(node)
    return groups


def _pools_examples(start: graph.Node) -> bool:
    """Whether the value blends nothing but statistics, or collects rows: no row of it stands for one sequence."""
    pending, seen = [start], {start}
    for node in pending:
        name = graph.name_of(node)
        if (
            name in POOLS
            or name.endswith(("Loss", "WithLogits", "Entropy"))
            or (name == "Cat" and node._saved_dim == 0)
        ):
            continue
        if name not in BLENDS:
            return False
        new = set(graph.inputs_of(node)) - seen
        seen |= new
        pending += new
    return True


def only_added(held: Collection[graph.Node], nodes: list[graph.Node]) -> bool:
    """Whether the values are terms of the loss, which scale nothing that is new."""
    after = set(graph.downstream(held, nodes))

    def is_linear(node: graph.Node) -> bool:
        name = graph.name_of(node)
        return name in SUMS and (name not in ("Mul", "Div") or len(graph.inputs_of(node)) == 1)

    return all(map(is_linear, after.difference(held)))


def is_target(held: Collection[graph.Node], nodes: list[graph.Node]) -> bool:
    """Whether the first thing done with the values and something else that learns is to take their difference."""
    own = set(held)
    for node in sorted(graph.downstream(held, nodes), key=lambda node: node._sequence_nr()):
        if node not in own and not own.issuperset(graph.inputs_of(node)):
            return graph.name_of(node) == "Sub" or graph.name_of(node).endswith("Loss")
        own.add(node)
    return False


def has_twin(held: Collection[graph.Node], nodes: list[graph.Node]) -> bool:
    """Whether the loss also does the same operations on the same weights anew."""

    def form(start: graph.Node) -> tuple[Counter[str], set[int]]:
        behind = graph.walk([start])
        return Counter(map(graph.name_of, behind)), set(map(id, graph.leaves_in(behind)))

    first = next(iter(held))
    apart = set(graph.downstream(held, nodes)).union(graph.walk(held))
    alike = [node for node in nodes if node not in apart and graph.name_of(node) == graph.name_of(first)]
    return any(form(node) == form(first) for node in alike[:MOST_COMPARED])


def feeds_weights(held: Collection[graph.Node], nodes: list[graph.Node]) -> bool:
    """Whether the values are the input of a layer, rather than a target or a factor of the loss."""
    after = set(graph.downstream(held, nodes)).difference(held)
    return any(graph.leaves_in(graph.inputs_behind_views(node)) for node in after)
