"""Tracks the graphs that outlive their step: in an attribute of `self`, a running total or a list."""

from codemods.flow.abstract_values import OPAQUE, AbstractValue, CodeLocation
from codemods.flow.flow_facts import FlowFault, FlowFaultKind, StaticWrite
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import (
    CERTAIN_GRAD,
    GUESS,
    MEMBER,
    SURE,
    UNKNOWN_GRAD,
    AttributeOrigin,
    GraphNode,
    WeightOrigin,
    is_pooled,
    nearest_upstream,
)
from codemods.source.nodes import is_constant, keyword
from codemods.torch_usage.layer_types import attribute_layer, parameter_declaration

AVERAGING = {"", "add", "clone", "copy", "div", "lerp", "mul", "sub"}


def read_attribute(state: FlowState, name: str) -> AbstractValue:
    if assigned := state.variables.get(f"self.{name}"):
        return assigned
    if name not in state.initial_attributes:
        state.initial_attributes[name] = _initial_value(state, name) if state.owner else OPAQUE
    return state.initial_attributes[name]


def read_variable(state: FlowState, name: str) -> AbstractValue:
    """The value of a variable, or of an attribute that is given as `self.name`."""
    return read_attribute(state, name[5:]) if name.startswith("self.") else state.variables.get(name, OPAQUE)


def _initial_value(state: FlowState, name: str) -> AbstractValue:
    assert state.owner
    origin = AttributeOrigin(name)
    if state.project.method(state.owner, name):  # a property, which may make a new tensor each time
        return AbstractValue(graph=GraphNode((), UNKNOWN_GRAD))
    if declaration := parameter_declaration(state.project, state.owner, name):
        flag, constructor = keyword(declaration, "requires_grad", 1), state.project.assigned(state.owner, name)[0][0]
        is_switched = constructor.mentions(f".{name}.requires_grad")
        if (flag is None or is_constant(flag, True)) and not is_switched:
            return state.new_weights(name)
        grad_level = UNKNOWN_GRAD if is_constant(flag, False) or is_switched else CERTAIN_GRAD
        return AbstractValue((origin,), GraphNode((), grad_level, origin=WeightOrigin(name)), True)
    return AbstractValue(
        (origin,), GraphNode((), UNKNOWN_GRAD, origin=origin), layer=attribute_layer(state.project, state.owner, name)
    )


def record_escape(state: FlowState, graph: GraphNode | None) -> None:
    """Notes that the graph is stored in an attribute, and so outlives the call."""
    state.escaping.append(graph)
    if graph and graph.inputs and not state.flow.stores_weight_graph:
        origins = (node.origin for node in nearest_upstream(graph))
        state.flow.stores_weight_graph = graph.grad_level == CERTAIN_GRAD or any(
            isinstance(origin, WeightOrigin) for origin in origins
        )


def store_attribute(state: FlowState, location: CodeLocation, name: str, value: AbstractValue) -> None:
    state.assign(f"self.{name}", value)
    record_escape(state, value.graph)
    if value.graph and value.graph.grad_level and not value.element:
        state.attribute_stores.append((location, name, value.graph, False))


def record_in_place_store(state: FlowState, write: StaticWrite, result: GraphNode) -> None:
    """Notes a write into an attribute's tensor, which then holds the graph of every such write."""
    term = write.operand.graph
    for part in (part for part in write.target.memory if type(part) is AttributeOrigin):
        record_escape(state, term)
        if term and term.grad_level and write.is_sure and not write.target.may_be_copy:
            state.attribute_stores.append((write.location, part.name, result, True))


def record_sum(
    state: FlowState,
    location: CodeLocation,
    name: str,
    old: GraphNode | None,
    term: GraphNode | None,
    total: GraphNode | None,
) -> None:
    """Notes that a term is added to a total. It may be a leak if the total goes on across a backward."""
    if term and total and state.has_backward and state.grad_enabled:
        earlier, state.sums[location.node] = state.sums.get(location.node), total
        is_from_last_iteration = earlier in nearest_upstream(old)
        spans_a_step = earlier and is_from_last_iteration and earlier.time < state.last_backward
        if spans_a_step or (name.startswith("self.") and not state.loop_starts):
            state.totals.append((location, name, term, total))
        elif is_from_last_iteration and not state.last_backward and _comes_from_evaluation(state, term):
            state.evaluation_totals.append((location, name))


def _comes_from_evaluation(state: FlowState, term: GraphNode) -> bool:
    return bool(state.evaluated) and any(node.network in state.evaluated for node in nearest_upstream(term, SURE))


def _comes_from_training(state: FlowState, term: GraphNode) -> bool:
    """Whether the term holds a loss, or a trained value that a loss was computed from."""
    return any(
        node in state.flow.losses
        or (node.needed_at and node.grad_level == CERTAIN_GRAD and not isinstance(node.origin, WeightOrigin))
        for node in nearest_upstream(term, MEMBER)
    )


def leaking_totals(state: FlowState) -> list[FlowFault]:
    in_a_loss = {statement for statement, total in state.sums.items() if total.needed_at}
    found = [
        (location, name)
        for location, name, term, total in state.totals
        if not total.needed_at and _comes_from_training(state, term)
    ]
    found += state.evaluation_totals if not state.last_backward else []
    with_graph = GraphNode((), CERTAIN_GRAD)
    return [
        FlowFault(FlowFaultKind.LEAK, location, name, None, with_graph, True)
        for location, name in found
        if location.node not in in_a_loss
    ]


def recurrent_attributes(state: FlowState) -> list[FlowFault]:
    """A fault for each attribute whose old graph goes into its new value, or into the result."""
    faults = []
    for location, name, graph, in_place in state.attribute_stores:
        start, nodes = state.initial_attributes.get(name), nearest_upstream(graph, GUESS)
        old = start and start.graph
        if not old or isinstance(old.origin, WeightOrigin) or not (old.needed_at or old in nodes):
            continue
        users, is_sure = {old}, old in nodes
        for node in sorted(nodes, key=lambda node: node.time):
            users.update([node] if not users.isdisjoint(node.inputs) else ())
        is_linear = is_sure and all(node.operation in AVERAGING and not node.network for node in users)
        if is_linear and any(node.operation in ("lerp", "mul") for node in users):
            kind = FlowFaultKind.STATISTIC if is_pooled(graph) else FlowFaultKind.MOVING_AVERAGE
        else:
            kind = FlowFaultKind.ACCUMULATOR if is_linear or in_place else FlowFaultKind.STATE
        faults.append(FlowFault(kind, location, name, None, graph, is_sure))
    return faults


def constructor_graphs(state: FlowState) -> list[FlowFault]:
    """A fault for each attribute that a constructor computes from weights, with tensors that a backward frees."""
    return [
        FlowFault(FlowFaultKind.COMPUTED_ONCE, location, name, None, graph, True)
        for location, name, graph, in_place in state.attribute_stores
        if not in_place
        and graph.grad_level == CERTAIN_GRAD
        and graph in nearest_upstream(read_attribute(state, name).graph)
        if any(node.saves for node in nearest_upstream(graph, SURE))
    ]
