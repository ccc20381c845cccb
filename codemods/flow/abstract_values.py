"""What the source shows about a value."""

import ast
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from codemods.flow.graph_nodes import SURE, GraphNode, ValueOrigin
from codemods.source.procedures import Procedure
from codemods.torch_usage.layer_types import Layer
from verifier.record import Place

MOST_MEMORIES = 16
GRAD_LEVEL, TIME = attrgetter("grad_level"), attrgetter("time")


class CodeLocation(NamedTuple):
    procedure: Procedure
    node: ast.expr | ast.stmt

    @property
    def place(self) -> Place:
        return self.procedure.source.place(self.node)


class AbstractValue(NamedTuple):
    memory: tuple[object, ...] = ()  # equal members mean that two values may share storage
    graph: GraphNode | None = None
    is_tensor: bool = False
    is_plain: bool = False  # a number, a text or a container
    is_transposed: bool = False
    may_be_copy: bool = False  # it may be a copy, and not share `memory`
    guarded_by: CodeLocation | None = None  # the `chunk`, `split` or `unbind` whose view autograd forbids writing to
    layer: Layer | None = None
    items: tuple["AbstractValue", ...] = ()  # of a tuple
    element: "AbstractValue | None" = None  # of any other container

    @property
    def is_container(self) -> bool:
        return self.is_plain and bool(self.memory or self.items or self.element)

    @property
    def is_number(self) -> bool:
        """Whether it is a number or a string."""
        return self.is_plain and not self.is_container

    @property
    def is_own(self) -> bool:
        """Whether the function made the tensor itself."""
        return bool(self.memory) and not any(isinstance(part, ValueOrigin) for part in self.memory)


OPAQUE = AbstractValue()  # nothing is known about it
PLAIN = AbstractValue(is_plain=True)  # a number or a string


def new_tensor(graph: GraphNode | None = None) -> AbstractValue:
    return AbstractValue((object(),), graph, True)


def join_graphs(graphs: Iterable[GraphNode | None], link: int = SURE) -> GraphNode | None:
    inputs = tuple(dict.fromkeys(filter(None, graphs)))
    if not inputs or (len(inputs) == 1 and link == SURE):
        return inputs[0] if inputs else None
    return GraphNode(inputs, max(map(GRAD_LEVEL, inputs)), max(map(TIME, inputs)), None, link)


def join_values(first: AbstractValue, second: AbstractValue, link: int = SURE) -> AbstractValue:
    if first is second:
        return first
    memory = first.memory if first.memory == second.memory else tuple(dict.fromkeys(first.memory + second.memory))
    if len(memory) > MOST_MEMORIES:  # keep the arguments' memories and the newest ones
        memory = (*(part for part in memory[:-8] if isinstance(part, ValueOrigin)), *memory[-8:])[-MOST_MEMORIES:]
    items = first.items or second.items
    if first.items and second.items:
        pairs = zip(first.items, second.items, strict=True) if len(first.items) == len(second.items) else ()
        items = tuple(join_values(one, other, link) for one, other in pairs)
    elements = first.element, second.element
    return AbstractValue(
        memory,
        first.graph if first.graph is second.graph else join_graphs((first.graph, second.graph), link),
        first.is_tensor or second.is_tensor,
        first.is_plain and second.is_plain,
        first.is_transposed or second.is_transposed,
        first.may_be_copy or second.may_be_copy,
        first.guarded_by if second.guarded_by else None,
        first.layer or second.layer,
        items,
        join_values(elements[0], elements[1], link) if elements[0] and elements[1] else elements[0] or elements[1],
    )
