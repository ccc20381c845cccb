"""Walks autograd graphs."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

import torch

Node = Any

# Their results share the weight's memory, and so are never out of date.
VIEWS = {"Alias", "AsStrided", "Expand", "Permute", "ReshapeAlias", "Select", "Slice", "Split", "Squeeze", "T"}
VIEWS |= {"Transpose", "Unsqueeze", "View"}


def clock() -> int:
    """The number that the next node will get. Nodes are numbered in the order they are built."""
    return int(torch.autograd._get_sequence_nr())  # type: ignore[attr-defined]


def inputs_of(node: Node) -> list[Node]:
    return [child for child, _ in node.next_functions if child is not None]


def name_of(node: Node) -> str:
    return type(node).__name__.rstrip("0123456789").removesuffix("Backward")


def is_view(node: Node) -> bool:
    return name_of(node) in VIEWS


def inputs_behind_views(node: Node) -> list[Node]:
    inputs = inputs_of(node)
    for child in inputs:
        if is_view(child):
            inputs += inputs_of(child)
    return inputs


def leaf_of(node: Node) -> torch.Tensor | None:
    return node.variable if type(node).__name__ == "AccumulateGrad" else None


def walk(roots: Iterable[Node], stop_at: Container[Node] = ()) -> list[Node]:
    nodes = list(dict.fromkeys(root for root in roots if root is not None))
    seen = set(nodes)
    for node in nodes:
        for child in () if node in stop_at else inputs_of(node):
            if child not in seen:
                seen.add(child)
                nodes.append(child)
    return nodes


def downstream(starts: Iterable[Node], nodes: list[Node]) -> list[Node]:
    """Those of the nodes that are among `starts`, or were computed from one."""
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        for child in inputs_of(node):
            users.setdefault(child, []).append(node)
    found = list(starts)
    seen = set(found)
    for node in found:
        new = set(users.get(node, ())) - seen
        seen |= new
        found += new
    return [node for node in nodes if node in seen]


def leading_to(nodes: list[Node], tensors: list[torch.Tensor]) -> list[Node]:
    """The part of a graph that a backward runs when it is asked only about these tensors."""
    wanted, makers = set(map(id, tensors)), {tensor.grad_fn for tensor in tensors}
    return downstream((n for n in nodes if id(leaf_of(n)) in wanted or not makers.isdisjoint(inputs_of(n))), nodes)


def saves_tensors(node: Node) -> bool:
    """Whether the node saves tensors. One that saves none can run again after its backward."""
    return type(node).__name__ == "CopySlices" or any(name.startswith("_raw_saved_") for name in dir(node))


def leaves_in(nodes: Iterable[Node]) -> list[torch.Tensor]:
    return [leaf for leaf in map(leaf_of, nodes) if leaf is not None]


def node_of(tensor: torch.Tensor) -> Node | None:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a guarded view whose base has been written to has no valid `grad_fn`
        return None
