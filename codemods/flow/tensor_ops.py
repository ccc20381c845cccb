"""Models torch's operations: what each result shares memory with, and what autograd saves for it."""

import ast
from collections.abc import Sequence

from codemods.flow.abstract_values import OPAQUE, PLAIN, AbstractValue, CodeLocation, join_graphs, new_tensor
from codemods.flow.containers import container_of
from codemods.flow.flow_facts import StaticSave, StaticWrite
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import LIKELY_GRAD, POSSIBLE_GRAD
from codemods.flow.overwrites import aliases_of, record_save, record_write
from codemods.flow.stored_graphs import record_in_place_store
from codemods.source import torch_facts as facts
from codemods.source.nodes import Positioned

OPERATIONS = {ast.Mult: "mul", ast.MatMult: "matmul", ast.Pow: "pow", ast.Div: "div"}
WITHOUT_NODE = facts.NOT_TENSORS | facts.CONSTANT_RESULTS | facts.VIEWS | facts.GUARDED_VIEWS | {"detach"}


def apply_arithmetic(
    state: FlowState, at: Positioned, operator: ast.operator, left: AbstractValue, right: AbstractValue
) -> AbstractValue:
    if left.is_container or right.is_container:
        return container_of([left.element or OPAQUE, *left.items, right.element or OPAQUE, *right.items])
    if not (left.is_tensor or right.is_tensor or left.graph or right.graph):
        return PLAIN if left.is_plain and right.is_plain else OPAQUE
    result = apply_operation(state, at, OPERATIONS.get(type(operator), "add"), (left, right))
    return result if left.is_tensor or right.is_tensor else AbstractValue(result.memory, result.graph)


def view_of(tensor: AbstractValue, name: str) -> AbstractValue:
    may_be_copy = name in facts.MOSTLY_COPYING or (tensor.is_transposed and name in facts.RESHAPING)
    guarded_by = None if name == "contiguous" else tensor.guarded_by
    is_transposed = name in facts.TRANSPOSING or (tensor.is_transposed and not may_be_copy)
    memory, graph, is_tensor = tensor[:3]
    return AbstractValue(memory, graph, is_tensor, False, is_transposed, tensor.may_be_copy or may_be_copy, guarded_by)


def apply_operation(
    state: FlowState, at: Positioned, name: str, operands: Sequence[AbstractValue], written: AbstractValue | None = None
) -> AbstractValue:
    """The result of a torch operation. For an in-place one, `written` is the tensor that takes it."""
    first = operands[0] if operands else OPAQUE
    if name in WITHOUT_NODE and not written:
        return _without_node(state, at, name, first)
    selector = facts.SAVE_SELECTOR.get(name)
    graph = state.add_node(at, [operand.graph for index, operand in enumerate(operands) if index != selector])
    if graph is None:
        return written or new_tensor()
    graph.operation = name
    result = written._replace(graph=graph, is_tensor=True, guarded_by=None) if written else new_tensor(graph)
    if name in facts.SAVING:
        graph.saves = True
        if graph.grad_level == POSSIBLE_GRAD and name in facts.ACTIVATIONS:
            graph.grad_level = LIKELY_GRAD
        _save_operands(
            state, StaticSave(CodeLocation(state.procedure, at), graph, graph, state.branches), operands, written
        )
        if name in facts.SAVE_OUTPUT and not written:
            record_save(state, result, StaticSave(CodeLocation(state.procedure, at), graph, graph, state.branches))
    return result


def _without_node(state: FlowState, at: Positioned, name: str, first: AbstractValue) -> AbstractValue:
    if name in facts.VIEWS:
        return view_of(first, name)
    if name in facts.GUARDED_VIEWS:
        is_tensor = (
            first.is_tensor
            or state.procedure.name == "forward"
            or (first.graph and first.graph.grad_level >= LIKELY_GRAD)
        )
        guard = CodeLocation(state.procedure, at) if state.grad_enabled and is_tensor else None
        piece = AbstractValue(first.memory, first.graph, first.is_tensor, guarded_by=guard)
        return AbstractValue((object(),), first.graph, is_plain=True, element=piece)
    if name == "detach":
        return AbstractValue(first.memory, None, True, may_be_copy=first.may_be_copy)
    return PLAIN if name in facts.NOT_TENSORS else new_tensor()


def _save_operands(
    state: FlowState, save: StaticSave, operands: Sequence[AbstractValue], written: AbstractValue | None
) -> None:
    name = save.saver.operation
    for index, operand in enumerate(operands):
        if not operand.memory or (written is operand and not index):  # autograd keeps a copy of that
            continue
        if operand.is_transposed and name in facts.MAY_SAVE_A_COPY:
            operand = operand._replace(may_be_copy=True)
        if name in facts.PRODUCTS or (name == "div" and not index):
            others = join_graphs(other.graph for place, other in enumerate(operands) if place != index)
            if others:
                record_save(state, operand, save._replace(grad_source=others))
        elif (
            name in facts.SAVE_EVERY_INPUT
            or name == "div"
            or index == facts.SAVE_SELECTOR.get(name)
            or (name in facts.SAVE_INPUT and not index)
        ):
            record_save(state, operand, save)


def apply_in_place(
    state: FlowState, write: StaticWrite, name: str, operands: Sequence[AbstractValue], held_as: str = ""
) -> AbstractValue:
    """Returns the target as it is after the write. `held_as` is the variable that the statement names."""
    at = write.location.node
    write = write._replace(is_recorded=state.grad_enabled, aliases=aliases_of(state, write.target, held_as))
    if write.location.procedure == state.procedure:
        state.flow.writes.setdefault(at, []).append(write)
    result = apply_operation(state, at, name, operands, write.target)
    record_write(state, write)
    if result.graph and state.grad_enabled:
        if name in facts.SAVE_OUTPUT_IN_PLACE:
            record_save(state, result, StaticSave(write.location, result.graph, result.graph, state.branches))
        record_in_place_store(state, write, result.graph)
        for holder in filter(state.variables.__contains__, (held_as, *(write.aliases or ()))):
            held = state.variables[holder]
            if held.graph is write.target.graph and not set(held.memory).isdisjoint(result.memory):
                state.assign(holder, held._replace(graph=result.graph, guarded_by=None))
    return result
