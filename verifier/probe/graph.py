"""Walks autograd graphs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

Node = Any


def clock() -> int:
    """The number that the next node will get. Nodes are numbered in the order they are built."""
    return int(torch.autograd._get_sequence_nr())  # type: ignore[attr-defined]


def inputs_of(node: Node) -> list[Node]:
    return [child for child, _ in node.next_functions if child is not None]


def leaf_of(node: Node) -> torch.Tensor | None:
    return node.variable if type(node).__name__ == "AccumulateGrad" else None


def walk(roots: Iterable[Node]) -> list[Node]:
    nodes = list(dict.fromkeys(root for root in roots if root is not None))
    seen = set(nodes)
    for node in nodes:
        for child in inputs_of(node):
            if child not in seen:
                seen.add(child)
                nodes.append(child)
    return nodes


def leading_to(nodes: list[Node], tensors: list[torch.Tensor]) -> list[Node]:
    """The part of a graph that a backward runs when it is asked only about these tensors."""
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        for child in inputs_of(node):
            users.setdefault(child, []).append(node)
    wanted = set(map(id, tensors))
    found = [node for node in nodes if id(leaf_of(node)) in wanted]
    found += [user for tensor in tensors for user in users.get(tensor.grad_fn, ())]
    seen = set(found)
    for node in found:
        new = set(users.get(node, ())) - seen
        seen |= new
        found += new
    return [node for node in nodes if node in seen]


def saves_tensors(node: Node) -> bool:
    """A node that saved nothing can be used again after its backward."""
    return type(node).__name__ == "CopySlices" or any(name.startswith("_raw_saved_") for name in dir(node))


def leaves_in(nodes: Iterable[Node]) -> list[torch.Tensor]:
    return [leaf for leaf in map(leaf_of, nodes) if leaf is not None]
