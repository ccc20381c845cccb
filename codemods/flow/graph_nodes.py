"""The nodes of an approximate autograd graph, and searches through it."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from codemods.source.torch_facts import POOLING

# `grad_level`: how sure it is that a tensor needs a gradient. A network's input, unlike a mask, likely does.
UNKNOWN_GRAD, POSSIBLE_GRAD, LIKELY_GRAD, CERTAIN_GRAD = range(4)
# `link`: how sure it is that a node passes on the graphs of its inputs. A PART is one of several results of unknown
# code. A MEMBER has only some of the graphs of its container.
GUESS, PART, MEMBER, SURE = range(4)
NEAR = 16  # nodes
MOST_VISITED = 500  # limits each search, so that the time is linear in a function's length


@dataclass(eq=False, slots=True)
class ValueOrigin:
    """A value that existed before the function started."""

    name: str


class ArgumentOrigin(ValueOrigin):
    pass


class AttributeOrigin(ValueOrigin):
    """An attribute of `self`."""


class WeightOrigin(AttributeOrigin):
    """A leaf that needs a gradient."""


@dataclass(eq=False, slots=True)
class GraphNode:
    inputs: tuple["GraphNode", ...]
    grad_level: int
    time: int = 0
    at: ast.expr | ast.stmt | None = None
    link: int = SURE
    operation: str = ""
    saves: bool = False  # it saves tensors, so a second backward through it fails
    network: str = ""  # the function's name for the network whose weights it uses
    origin: ValueOrigin | None = None
    needed_at: int = 0  # the time of the last backward through it


def upstream(roots: Iterable[GraphNode | None], weakest: int = GUESS) -> Iterator[GraphNode]:
    """The roots and the nodes that they are computed from, nearest first. Links below `weakest` are skipped."""
    found = [root for root in dict.fromkeys(roots) if root]
    seen = set(found)
    for node in found:
        yield node
        for earlier in node.inputs if node.link >= weakest else ():
            if earlier not in seen:
                seen.add(earlier)
                found.append(earlier)


def nearest_upstream(root: GraphNode | None, weakest: int = GUESS) -> list[GraphNode]:
    return list(islice(upstream([root], weakest), MOST_VISITED))


def is_pooled(graph: GraphNode) -> bool:
    """Whether a mean or another reduction is among the last operations."""
    return any(node.operation in POOLING for node in islice(upstream([graph], PART), NEAR))
