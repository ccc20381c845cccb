"""What the source shows about a value."""

import ast
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from codemods.flow.graph_nodes import SURE, Graph, Origin
from codemods.source.procedures import Procedure
from codemods.torch_usage.layer_types import Layer
from verifier.record import Place

MOST_MEMORIES = 16
NEED, TIME = attrgetter("need"), attrgetter("time")


class Spot(NamedTuple):
    procedure: Procedure
    node: ast.expr | ast.stmt

    @property
    def place(self) -> Place:
        return self.procedure.source.place(self.node)


class Value(NamedTuple):
    memory: tuple[object, ...] = ()  # equal members mean that two values may share storage
    graph: Graph | None = None
    is_tensor: bool = False
    is_plain: bool = False  # a number, a text or a container
    is_transposed: bool = False
    may_be_copy: bool = False  # of its `memory`
    guarded_by: Spot | None = None  # the `chunk`, or relative, that made this view
    layer: Layer | None = None
    items: tuple["Value", ...] = ()  # of a tuple
    element: "Value | None" = None  # of any other container

    @property
    def is_container(self) -> bool:
        return self.is_plain and bool(self.memory or self.items or self.element)

    @property
    def is_number(self) -> bool:
        """Or a text."""
        return self.is_plain and not self.is_container

    @property
    def is_own(self) -> bool:
        """Whether the function made the tensor itself."""
        return bool(self.memory) and not any(isinstance(part, Origin) for part in self.memory)


NOTHING, PLAIN = Value(), Value(is_plain=True)


def new_tensor(graph: Graph | None = None) -> Value:
    return Value((object(),), graph, True)


def joined(graphs: Iterable[Graph | None], link: int = SURE) -> Graph | None:
    inputs = tuple(dict.fromkeys(filter(None, graphs)))
    if not inputs or (len(inputs) == 1 and link == SURE):
        return inputs[0] if inputs else None
    return Graph(inputs, max(map(NEED, inputs)), max(map(TIME, inputs)), None, link)


def either(first: Value, second: Value, link: int = SURE) -> Value:
    if first is second:
        return first
    memory = first.memory if first.memory == second.memory else tuple(dict.fromkeys(first.memory + second.memory))
    if len(memory) > MOST_MEMORIES:  # an argument's comes first, and the newest last
        memory = (*(part for part in memory[:-8] if isinstance(part, Origin)), *memory[-8:])[-MOST_MEMORIES:]
    items = first.items or second.items
    if first.items and second.items:
        pairs = zip(first.items, second.items, strict=True) if len(first.items) == len(second.items) else ()
        items = tuple(either(one, other, link) for one, other in pairs)
    elements = first.element, second.element
    return Value(
        memory,
        first.graph if first.graph is second.graph else joined((first.graph, second.graph), link),
        first.is_tensor or second.is_tensor,
        first.is_plain and second.is_plain,
        first.is_transposed or second.is_transposed,
        first.may_be_copy or second.may_be_copy,
        first.guarded_by if second.guarded_by else None,
        first.layer or second.layer,
        items,
        either(elements[0], elements[1], link) if elements[0] and elements[1] else elements[0] or elements[1],
    )
