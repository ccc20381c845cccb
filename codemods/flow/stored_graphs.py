"""Tracks the graphs that outlive their step: in an attribute of `self`, a running total or a list."""

from codemods.flow.abstract_values import NOTHING, Spot, Value
from codemods.flow.flow_facts import Harm, Hazard, Write
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import (
    CERTAIN,
    GUESS,
    MEMBER,
    SURE,
    UNKNOWN,
    Attribute,
    Graph,
    Weights,
    close_behind,
    is_pooled,
)
from codemods.source.nodes import is_constant, keyword
from codemods.torch_usage.layer_types import attribute_layer, parameter_declaration

BLENDING = {"", "add", "clone", "copy", "div", "lerp", "mul", "sub"}


def read_attribute(state: FlowState, name: str) -> Value:
    if assigned := state.variables.get(f"self.{name}"):
        return assigned
    if name not in state.initial_attributes:
        state.initial_attributes[name] = _initial_value(state, name) if state.owner else NOTHING
    return state.initial_attributes[name]


def read_variable(state: FlowState, name: str) -> Value:
    """Or an attribute, as `self.name`."""
    return read_attribute(state, name[5:]) if name.startswith("self.") else state.variables.get(name, NOTHING)


def _initial_value(state: FlowState, name: str) -> Value:
    assert state.owner
    origin = Attribute(name)
    if state.project.method(state.owner, name):  # a property, which may make a new tensor each time
        return Value(graph=Graph((), UNKNOWN))
    if declaration := parameter_declaration(state.project, state.owner, name):
        flag, constructor = keyword(declaration, "requires_grad", 1), state.project.assigned(state.owner, name)[0][0]
        is_switched = constructor.mentions(f".{name}.requires_grad")
        if (flag is None or is_constant(flag, True)) and not is_switched:
            return state.new_weights(name)
        need = UNKNOWN if is_constant(flag, False) or is_switched else CERTAIN
        return Value((origin,), Graph((), need, origin=Weights(name)), True)
    return Value((origin,), Graph((), UNKNOWN, origin=origin), layer=attribute_layer(state.project, state.owner, name))


def record_escape(state: FlowState, graph: Graph | None) -> None:
    """In an attribute."""
    state.escaping.append(graph)
    if graph and graph.inputs and not state.flow.keeps_weights:
        origins = (node.origin for node in close_behind(graph))
        state.flow.keeps_weights = graph.need == CERTAIN or any(isinstance(origin, Weights) for origin in origins)


def store_attribute(state: FlowState, spot: Spot, name: str, value: Value) -> None:
    state.assign(f"self.{name}", value)
    record_escape(state, value.graph)
    if value.graph and value.graph.need and not value.element:
        state.attribute_stores.append((spot, name, value.graph, False))


def record_in_place_store(state: FlowState, write: Write, result: Graph) -> None:
    """A tensor that stays the same one chains the graphs of all that was ever written to it."""
    term = write.operand.graph
    for part in (part for part in write.target.memory if type(part) is Attribute):
        record_escape(state, term)
        if term and term.need and write.is_sure and not write.target.may_be_copy:
            state.attribute_stores.append((write.spot, part.name, result, True))


def record_sum(
    state: FlowState, spot: Spot, name: str, old: Graph | None, term: Graph | None, total: Graph | None
) -> None:
    """It matters if the sum goes on across a backward."""
    if term and total and state.has_backward and state.grad_enabled:
        earlier, state.sums[spot.node] = state.sums.get(spot.node), total
        is_carried = earlier in close_behind(old)
        spans_a_step = earlier and is_carried and earlier.time < state.last_backward
        if spans_a_step or (name.startswith("self.") and not state.loop_starts):
            state.totals.append((spot, name, term, total))
        elif is_carried and not state.last_backward and _comes_from_evaluation(state, term):
            state.evaluation_totals.append((spot, name))


def _comes_from_evaluation(state: FlowState, term: Graph) -> bool:
    return bool(state.evaluated) and any(node.network in state.evaluated for node in close_behind(term, SURE))


def _comes_from_training(state: FlowState, term: Graph) -> bool:
    """Whether it holds a loss, or something trained that a loss was made from."""
    return any(
        node in state.flow.losses or (node.needed_at and node.need == CERTAIN and not isinstance(node.origin, Weights))
        for node in close_behind(term, MEMBER)
    )


def leaking_totals(state: FlowState) -> list[Hazard]:
    in_a_loss = {statement for statement, total in state.sums.items() if total.needed_at}
    found = [
        (spot, name)
        for spot, name, term, total in state.totals
        if not total.needed_at and _comes_from_training(state, term)
    ]
    found += state.evaluation_totals if not state.last_backward else []
    lasting = Graph((), CERTAIN)
    return [Hazard(Harm.LEAK, spot, name, None, lasting, True) for spot, name in found if spot.node not in in_a_loss]


def recurrent_attributes(state: FlowState) -> list[Hazard]:
    """The attributes whose old graph goes into their new one, or into the result."""
    hazards = []
    for spot, name, graph, in_place in state.attribute_stores:
        start, nodes = state.initial_attributes.get(name), close_behind(graph, GUESS)
        old = start and start.graph
        if not old or isinstance(old.origin, Weights) or not (old.needed_at or old in nodes):
            continue
        users, is_sure = {old}, old in nodes
        for node in sorted(nodes, key=lambda node: node.time):
            users.update([node] if not users.isdisjoint(node.inputs) else ())
        is_blend = is_sure and all(node.operation in BLENDING and not node.network for node in users)
        is_weighted = is_blend and any(node.operation in ("lerp", "mul") for node in users)
        harm = Harm.BLEND if is_weighted else Harm.RECORD if is_blend or in_place else Harm.STATE
        harm = Harm.STATISTIC if is_weighted and is_pooled(graph) else harm
        hazards.append(Hazard(harm, spot, name, None, graph, is_sure))
    return hazards


def constructor_graphs(state: FlowState) -> list[Hazard]:
    """What a constructor computes from weights, in a way that a backward frees."""
    return [
        Hazard(Harm.ONCE, spot, name, None, graph, True)
        for spot, name, graph, in_place in state.attribute_stores
        if not in_place and graph.need == CERTAIN and graph in close_behind(read_attribute(state, name).graph)
        if any(node.saves for node in close_behind(graph, SURE))
    ]
