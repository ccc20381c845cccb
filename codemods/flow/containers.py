"""Models lists, tuples and dicts: building one, adding to it and taking a member out."""

import ast
from collections.abc import Sequence
from functools import reduce

from codemods.flow.abstract_values import NOTHING, PLAIN, Spot, Value, either, joined
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import GUESS, MEMBER, PART, POSSIBLE, SURE, Attribute, Graph, Weights
from codemods.flow.stored_graphs import record_escape, record_sum
from codemods.source.nodes import dotted
from codemods.source.procedures import attribute_of_self
from codemods.torch_usage.layer_types import UNKNOWN_LAYER, Group


def tuples_of(*items: Value) -> Value:
    return Value(is_plain=True, element=Value(is_plain=True, items=items))


def container_of(members: Sequence[Value]) -> Value:
    held = [member for member in members if member.memory or member.graph or member.layer]
    element = reduce(either, held[-4:]) if held else PLAIN if members and members[0].is_plain else NOTHING
    return Value((object(),), joined(member.graph for member in held), is_plain=True, element=element)


def add_member(state: FlowState, holder: ast.expr, container: Value, value: Value) -> Graph | None:
    graph = state.add_node(holder, [container.graph, value.graph])
    if any(isinstance(part, Attribute) for part in container.memory):
        record_escape(state, value.graph)
    elif not container.is_own:
        state.escaping.append(value.graph)
    if isinstance(holder, ast.Name) or attribute_of_self(holder):
        element = either(container.element, value) if container.element not in (None, NOTHING) else value
        state.assign(dotted(holder), Value(container.memory, graph, is_plain=True, element=element))
    return graph


def member_of(state: FlowState, value: Value, link: int = GUESS) -> Value:
    """One of the things that iterating over the value, indexing it or unpacking it gives."""
    if value.layer:
        return Value(layer=value.layer.member if isinstance(value.layer, Group) else UNKNOWN_LAYER)
    if value.is_number:  # a range
        return PLAIN
    element = container_of(value.items).element if value.items else value.element
    if element is None:
        graph = joined([value.graph], SURE if value.is_tensor else link)
        return Value((object(),), graph, value.is_tensor) if value.memory or graph else NOTHING
    return _one_like(state, element, is_each=link == GUESS)


def _one_like(state: FlowState, element: Value, is_each: bool) -> Value:
    """It need not be the member that was picked last. It is saved if all are, or if one is and each is taken."""
    if element.items:
        return element._replace(items=tuple(_one_like(state, item, is_each) for item in element.items))
    if not element.memory or isinstance(element.memory[0], Weights):
        return element
    graph = element.graph if element.guarded_by else joined([element.graph], MEMBER if is_each else GUESS)
    member = element._replace(memory=(object(),), graph=graph)
    saves = [state.saved[part] for part in element.memory if part in state.saved]
    if saves and (is_each or len(saves) == len(element.memory)):
        state.saved[member.memory[0]] = [*saves[-1]]
    return member


def call_container_method(
    state: FlowState, call: ast.Call, function: ast.Attribute, receiver: Value, arguments: list[Value]
) -> Value | None:
    name, holder = function.attr, function.value
    if name in ("parameters", "named_parameters"):
        weights = state.new_weights(dotted(holder))
        if weights.graph and dotted(holder) not in state.trained:  # it may be a frozen copy
            weights.graph.need = POSSIBLE
        return Value(is_plain=True, element=weights) if name == "parameters" else tuples_of(PLAIN, weights)
    if receiver.is_tensor or receiver.layer:
        return None
    if name in ("append", "extend", "insert") and arguments:
        term = member_of(state, arguments[-1]) if name == "extend" else arguments[-1]
        total = add_member(state, holder, receiver, term)
        record_sum(state, Spot(state.procedure, call), dotted(holder), receiver.graph, term.graph, total)
        return NOTHING
    if name in ("get", "pop"):
        return member_of(state, receiver, PART)
    if name == "items":
        return tuples_of(PLAIN, member_of(state, receiver))
    return container_of([member_of(state, receiver)]) if name == "values" else None
