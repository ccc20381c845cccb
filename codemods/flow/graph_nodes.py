"""A sketch of autograd's graph."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from codemods.source.torch_facts import POOLING

# How sure it is that a tensor needs a gradient. A network's input, unlike a mask or a length, usually does.
UNKNOWN, POSSIBLE, USUAL, CERTAIN = range(4)
# How sure it is that a node hands on the graphs of its inputs. A part is one of several results of unseen code, and a
# member has only some of the graphs of its container.
GUESS, PART, MEMBER, SURE = range(4)
NEAR = 16  # nodes
MOST_VISITED = 500  # by a search that each statement may start, so that time grows in step with a function's length


@dataclass(eq=False, slots=True)
class Origin:
    """Something that was there before the function started."""

    name: str


class Argument(Origin):
    pass


class Attribute(Origin):
    """Of `self`."""


class Weights(Attribute):
    """A leaf that needs a gradient."""


@dataclass(eq=False, slots=True)
class Graph:
    inputs: tuple["Graph", ...]
    need: int
    time: int = 0
    at: ast.expr | ast.stmt | None = None
    link: int = SURE
    operation: str = ""
    saves: bool = False  # so a second backward through it fails
    network: str = ""  # whose weights it uses, as the function calls it
    origin: Origin | None = None
    needed_at: int = 0  # the time of the last backward through it


def behind(roots: Iterable[Graph | None], weakest: int = GUESS) -> Iterator[Graph]:
    """With the roots. The nearest come first."""
    found = [root for root in dict.fromkeys(roots) if root]
    seen = set(found)
    for node in found:
        yield node
        for earlier in node.inputs if node.link >= weakest else ():
            if earlier not in seen:
                seen.add(earlier)
                found.append(earlier)


def close_behind(root: Graph | None, weakest: int = GUESS) -> list[Graph]:
    return list(islice(behind([root], weakest), MOST_VISITED))


def is_pooled(graph: Graph) -> bool:
    """Whether a mean or its like is among the last operations."""
    return any(node.operation in POOLING for node in islice(behind([graph], PART), NEAR))
