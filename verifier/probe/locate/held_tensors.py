"""Describes the tensors that hold an old graph: where they are stored, and how the loss uses them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any

from ..instrument import graph
from ..instrument.holders import holders_of
from ..record.leaves import Leaves
from ..record.origins import build_order, origin_of
from ..schema.old_tensors import Access, Holder, OldTensor
from ..schema.places import Stack

# By the names of the nodes, without "Backward".
COPIES = graph.VIEWS | {"Cat", "Clone", "Stack", "ToCopy", "Unbind", "UnsafeView"}
SUMS = COPIES | {"Add", "Div", "Mean", "Mul", "Neg", "Sub", "Sum"}
BLENDS = (SUMS | {"Clamp", "Lerp", "Pow", "Rsub", "Sqrt"}) - {"Cat", "Mean", "Sum"}
POOLS = {"Amax", "Amin", "CopySlices", "IndexAdd", "IndexCopy", "IndexPut", "Max", "Mean", "Min", "Std", "StdMean"}
POOLS |= {"Sum", "Var", "VarMean"}
STORES, PICKS = {"CopySlices", "IndexCopy", "IndexPut"}, {"Index", "IndexSelect"}
BY_ELEMENT = {"Abs", "Clamp", "Exp", "LinalgVectorNorm", "Log", "LogSoftmax", "Mul", "Pow", "Relu", "Rsub", "Sigmoid"}
BY_ELEMENT |= {"Softplus", "Sqrt", "Tanh"}
MOST_COMPARED = 64
MOST_HOLDERS = 200  # of one old tensor


class HeldTensors:
    """For each graph node, what scans of the program's variables have found about its tensor."""

    def __init__(self) -> None:
        self.holders: dict[graph.Node, dict[Holder, None]] = {}  # in the order found
        self.shapes: dict[graph.Node, list[int]] = {}
        self.with_gradients: set[graph.Node] = set()  # by `retain_grad`

    def scan(self, wanted: Callable[[graph.Node], bool]) -> None:
        for tensor, holder in holders_of(wanted):
            self.holders.setdefault(tensor.grad_fn, {}).setdefault(holder)
            self.shapes[tensor.grad_fn] = list(tensor.shape)
            self.with_gradients.update([tensor.grad_fn] * tensor.retains_grad)

    def routes(self, nodes: Iterable[graph.Node]) -> set[tuple[Any, ...]]:
        holders = (holder for node in nodes for holder in self.holders.get(node, ()))
        return {tuple(step.key for step in holder.route) for holder in holders}

    def describe(self, made: Stack, held: list[graph.Node], leaves: Leaves) -> OldTensor:
        holders = dict.fromkeys(holder for node in held for holder in self.holders.get(node, ()))
        behind, shapes = graph.walk(held), [self.shapes[node] for node in held if node in self.shapes]
        inner = [node for node in behind if graph.leaf_of(node) is None]
        return OldTensor(
            made=made,
            holders=tuple(sorted(holders, key=lambda holder: len(holder.route))[:MOST_HOLDERS]),
            accesses=accesses_of(held),
            shape=next(iter(shapes), []),
            leaves=[leaves.of(tensor).key for tensor in graph.leaves_in(behind)],
            spent=any(graph.saves_tensors(n) and origin_of(n).freed_by is not None for n in inner),
            copies_weights=all(graph.name_of(node) in COPIES for node in inner),
            retains_gradient=not self.with_gradients.isdisjoint(held),
            pooled=shapes[:1] == [[]] or all(map(_pools_examples, held)),
        )


def accesses_of(nodes: Iterable[graph.Node]) -> tuple[Access, ...]:
    found = sorted((pair for node in nodes for pair in origin_of(node).accesses.items()), key=lambda p: -p[1].order)
    return tuple(sorted(dict(found).values(), key=lambda access: access.order))


def by_origin(nodes: Iterable[graph.Node]) -> dict[Stack, list[graph.Node]]:
    groups: dict[Stack, list[graph.Node]] = {}
    for node in dict.fromkeys(nodes):
        groups.setdefault(origin_of(node).stack, []).append(node)
    return groups


def _pools_examples(start: graph.Node) -> bool:
    """Whether the value is made only of statistics over examples, or is a collection of rows."""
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
    return all(map(_is_linear, set(graph.downstream(held, nodes)).difference(held)))


def _is_linear(node: graph.Node) -> bool:
    name = graph.name_of(node)
    return name in SUMS and (name not in ("Mul", "Div") or len(graph.inputs_of(node)) == 1)


def is_separable(held: Collection[graph.Node], nodes: list[graph.Node]) -> bool:
    """Whether they make terms of the loss by themselves, as in a sum of squares, before any new value joins."""
    after = sorted(set(graph.downstream(held, nodes)).difference(held), key=build_order)
    known, joined, summed = (
        set(held),
        set[graph.Node](),
        set[graph.Node](),
    )  # `joined` has new values beside them, `summed` added to them
    for node in after:
        name, inputs = graph.name_of(node), graph.inputs_of(node)
        is_by_element = name in BY_ELEMENT or "Loss" in name or name.startswith("BinaryCrossEntropy")
        if not (_is_linear(node) or (is_by_element and known.issuperset(inputs) and summed.isdisjoint(inputs))):
            return False
        joined.update([node] * (not known.issuperset(inputs) or not joined.isdisjoint(inputs)))
        summed.update([node] * (node in joined and (name in ("Add", "Mean", "Sub", "Sum") or bool(summed & {*inputs}))))
        known.add(node)
    return True


def terms_with(held: Collection[graph.Node], nodes: list[graph.Node]) -> list[graph.Node]:
    """The terms of the loss that the values are part of."""
    ends = {node for node in nodes if node in held or not _is_linear(node)}
    return list(ends.intersection(graph.walk(nodes[:1], stop_at=ends), graph.downstream(held, nodes)))


def is_sampled(held: Collection[graph.Node], nodes: list[graph.Node]) -> bool:
    """Whether the loss picks rows from a store with these values, and has no other way to some leaf behind them."""
    copies = set(held)
    for node in sorted(graph.downstream(held, nodes), key=build_order):
        if graph.name_of(node) in COPIES | STORES | PICKS and not copies.isdisjoint(graph.inputs_of(node)):
            copies.add(node)
    picks = {node for node in copies.difference(held) if graph.name_of(node) in PICKS}
    others = set(map(id, graph.leaves_in(graph.walk(nodes[:1], stop_at=picks))))
    return bool(picks) and not others.issuperset(map(id, graph.leaves_in(graph.walk(held))))


def is_target(held: Collection[graph.Node], nodes: list[graph.Node]) -> bool:
    """Whether the first thing done with the values and something else that learns is to take their difference."""
    own = set(held)
    for node in sorted(graph.downstream(held, nodes), key=build_order):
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
