"""Models lists, tuples and dicts: building one, adding to it and taking a member out."""

import ast
from collections.abc import Sequence
from functools import reduce

from codemods.flow.abstract_values import OPAQUE, PLAIN, AbstractValue, CodeLocation, join_graphs, join_values
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import GUESS, MEMBER, PART, POSSIBLE_GRAD, SURE, AttributeOrigin, GraphNode, WeightOrigin
from codemods.flow.stored_graphs import record_escape, record_sum
from codemods.source.nodes import dotted
from codemods.source.procedures import attribute_of_self
from codemods.torch_usage.layer_types import UNKNOWN_LAYER, LayerList


def tuples_of(*items: AbstractValue) -> AbstractValue:
    return AbstractValue(is_plain=True, element=AbstractValue(is_plain=True, items=items))


def container_of(members: Sequence[AbstractValue]) -> AbstractValue:
    held = [member for member in members if member.memory or member.graph or member.layer]
    element = reduce(join_values, held[-4:]) if held else PLAIN if members and members[0].is_plain else OPAQUE
    return AbstractValue((object(),), join_graphs(member.graph for member in held), is_plain=True, element=element)


def add_member(state: FlowState, holder: ast.expr, container: AbstractValue, value: AbstractValue) -> GraphNode | None:
    graph = state.add_node(holder, [container.graph, value.graph])
    if any(isinstance(part, AttributeOrigin) for part in container.memory):
        record_escape(state, value.graph)
    elif not container.is_own:
        state.escaping.append(value.graph)
    if isinstance(holder, ast.Name) or attribute_of_self(holder):
        element = join_values(container.element, value) if container.element not in (None, OPAQUE) else value
        state.assign(dotted(holder), AbstractValue(container.memory, graph, is_plain=True, element=element))
    return graph


def member_of(state: FlowState, value: AbstractValue, link: int = GUESS) -> AbstractValue:
    """One of the things that iterating over the value, indexing it or unpacking it gives."""
    if value.layer:
        return AbstractValue(layer=value.layer.member if isinstance(value.layer, LayerList) else UNKNOWN_LAYER)
    if value.is_number:  # a range
        return PLAIN
    element = container_of(value.items).element if value.items else value.element
    if element is None:
        graph = join_graphs([value.graph], SURE if value.is_tensor else link)
        return AbstractValue((object(),), graph, value.is_tensor) if value.memory or graph else OPAQUE
    return _one_like(state, element, is_each=link == GUESS)


def _one_like(state: FlowState, element: AbstractValue, is_each: bool) -> AbstractValue:
    """A new member like `element`. It counts as saved if all members are, or if one is and a loop takes each."""
    if element.items:
        return element._replace(items=tuple(_one_like(state, item, is_each) for item in element.items))
    if not element.memory or isinstance(element.memory[0], WeightOrigin):
        return element
    graph = element.graph if element.guarded_by else join_graphs([element.graph], MEMBER if is_each else GUESS)
    member = element._replace(memory=(object(),), graph=graph)
    saves = [state.saved[part] for part in element.memory if part in state.saved]
    if saves and (is_each or len(saves) == len(element.memory)):
        state.saved[member.memory[0]] = [*saves[-1]]
    return member


def call_container_method(
    state: FlowState, call: ast.Call, function: ast.Attribute, receiver: AbstractValue, arguments: list[AbstractValue]
) -> AbstractValue | None:
    name, holder = function.attr, function.value
    if name in ("parameters", "named_parameters"):
        weights = state.new_weights(dotted(holder))
        if weights.graph and dotted(holder) not in state.trained:  # it may be a frozen copy
            weights.graph.grad_level = POSSIBLE_GRAD
        return AbstractValue(is_plain=True, element=weights) if name == "parameters" else tuples_of(PLAIN, weights)
    if receiver.is_tensor or receiver.layer:
        return None
    if name in ("append", "extend", "insert") and arguments:
        term = member_of(state, arguments[-1]) if name == "extend" else arguments[-1]
        total = add_member(state, holder, receiver, term)
        record_sum(state, CodeLocation(state.procedure, call), dotted(holder), receiver.graph, term.graph, total)
        return OPAQUE
    if name in ("get", "pop"):
        return member_of(state, receiver, PART)
    if name == "items":
        return tuples_of(PLAIN, member_of(state, receiver))
    return container_of([member_of(state, receiver)]) if name == "values" else None
