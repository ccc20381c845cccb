"""Evaluates expressions to abstract values, and binds those to assignment targets."""

import ast
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from codemods.flow.abstract_values import (
    OPAQUE,
    PLAIN,
    AbstractValue,
    CodeLocation,
    join_graphs,
    join_values,
    new_tensor,
)
from codemods.flow.call_dispatch import evaluate_call
from codemods.flow.containers import add_member, container_of, member_of
from codemods.flow.flow_facts import StaticSave, StaticWrite
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import GUESS, PART, SURE, GraphNode
from codemods.flow.overwrites import mark_saves_unsure, record_save
from codemods.flow.stored_graphs import read_attribute, store_attribute
from codemods.flow.tensor_ops import apply_arithmetic, apply_in_place, view_of
from codemods.source import torch_facts as facts
from codemods.source.nodes import dotted, is_constant, is_text
from codemods.source.procedures import Class, attribute_of_self
from codemods.torch_usage.backward_calls import training_side
from codemods.torch_usage.layer_types import (
    UNKNOWN_LAYER,
    LayerList,
    LayerSequence,
    attribute_layer,
    parameter_declaration,
)

WITHOUT_GRAPH = ("data", "grad", "indices")
OF_TENSORS = facts.VIEW_ATTRIBUTES | {*WITHOUT_GRAPH, "bias", "weight"}


def evaluate(state: FlowState, node: ast.expr) -> AbstractValue:
    if (kind := type(node)) is ast.Constant:
        return OPAQUE if node.value is None else PLAIN  # type: ignore[attr-defined]
    value = BY_KIND[kind](state, node) if kind in BY_KIND else OPAQUE
    if (earlier := state.flow.values.setdefault(node, value)) is not value:  # from the previous iteration
        state.flow.values[node] = join_values(earlier, value)
    return value


def bind(state: FlowState, target: ast.expr, value: AbstractValue, at: ast.expr | ast.stmt) -> None:
    if isinstance(target, ast.Name):
        state.assign(target.id, value)
    elif isinstance(target, ast.Tuple | ast.List):
        for part, member in zip(target.elts, _unpacked(state, value, len(target.elts)), strict=True):
            bind(state, part, member, at)
    elif isinstance(target, ast.Subscript):
        _set_item(state, target, value, at)
    elif isinstance(target, ast.Starred):
        bind(state, target.value, container_of([value]), at)
    elif name := attribute_of_self(target):
        store_attribute(state, CodeLocation(state.procedure, at), name, value)
    else:
        state.escaping.append(value.graph)


def _unpacked(state: FlowState, value: AbstractValue, count: int) -> Sequence[AbstractValue]:
    if isinstance(value.layer, LayerList) and len(value.layer.members) == count:
        return [AbstractValue(layer=layer) for layer in value.layer.members]
    return value.items if len(value.items) == count else [member_of(state, value, PART) for _ in range(count)]


def _set_item(state: FlowState, target: ast.Subscript, value: AbstractValue, at: ast.expr | ast.stmt) -> None:
    whole, index = evaluate(state, target.value), _index(state, target.slice)
    if whole.is_plain or is_text(target.slice):
        add_member(state, target.value, whole, value)
        state.members[_member_key(state, whole, target.slice)] = value
    else:
        whole = whole._replace(is_tensor=whole.is_tensor or _slices(target.slice))
        write = StaticWrite(CodeLocation(state.procedure, at), "this assignment", whole, value)
        _save_index(state, at, index, apply_in_place(state, write, "copy", [whole, value], dotted(target.value)).graph)


def merge_branches(
    state: FlowState, choice: ast.AST, values: dict[int, AbstractValue], is_sure: bool, training: int | None = None
) -> AbstractValue:
    """The value after a branch. `values` has what each side gives."""
    link = SURE if is_sure and all(value.graph or value is OPAQUE for value in values.values()) else GUESS
    merged = reduce(lambda first, second: join_values(first, second, link), values.values())
    for side, value in values.items() if len(values) > 1 else ():
        if training in (None, side):
            mark_saves_unsure(
                state, set(merged.memory) - set(value.memory), (choice, side) if training is None else None
            )
    return merged._replace(graph=values[training].graph) if training in values else merged


def _member_key(state: FlowState, container: AbstractValue, index: ast.expr) -> tuple[object, str]:
    return container.memory[:1], state.source.text(index) if index.lineno == index.end_lineno else ""


def _index(state: FlowState, index: ast.expr) -> list[AbstractValue]:
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    return [evaluate(state, part) for part in parts if not isinstance(part, ast.Slice | ast.Constant)]


def _save_index(state: FlowState, at: ast.expr | ast.stmt, index: list[AbstractValue], graph: GraphNode | None) -> None:
    for part in index:
        if part.is_tensor and graph:
            record_save(
                state,
                part,
                StaticSave(CodeLocation(state.procedure, at), graph, graph, state.branches, not part.may_be_copy),
            )


def _subscript(state: FlowState, node: ast.Subscript) -> AbstractValue:
    container, index = evaluate(state, node.value), node.slice
    position = getattr(index, "value", None)
    if isinstance(position, int) and position < len(container.items):
        return container.items[position]
    if container is PLAIN or container is OPAQUE:
        return container
    parts = _index(state, index)
    if container.is_plain or container.items or container.layer:
        if isinstance(index, ast.Slice):
            return (
                AbstractValue(layer=UNKNOWN_LAYER)
                if isinstance(container.layer, LayerSequence)
                else container._replace(items=())
            )
    elif any(part.is_tensor for part in parts):  # it makes a copy
        result = new_tensor(state.add_node(node, [container.graph]))
        _save_index(state, node, parts, result.graph)
        return result
    elif container.is_tensor or _slices(index):
        may_be_copy = container.may_be_copy or not all(part.is_number for part in parts)
        is_tensor = container.is_tensor or isinstance(index, ast.Tuple)
        return container._replace(is_tensor=is_tensor, may_be_copy=may_be_copy, is_transposed=True)
    if not container.memory:
        return member_of(state, container)
    key = _member_key(state, container, index)
    return state.members.get(key) or state.members.setdefault(key, member_of(state, container, PART))


def _attribute(state: FlowState, node: ast.Attribute) -> AbstractValue:
    name = node.attr
    if state.owner and attribute_of_self(node):
        return read_attribute(state, name)
    if name in facts.METADATA:
        return PLAIN
    if _is_config_value(state, node):
        return OPAQUE
    holder = evaluate(state, node.value)
    if name in facts.VIEW_ATTRIBUTES:
        return view_of(holder, name)
    if name in WITHOUT_GRAPH:
        return new_tensor()
    key = (holder.memory[:1] if holder.graph and not holder.layer else dotted(node.value) or node), name
    if key not in state.members:
        state.members[key] = _field(state, node, holder)
    return state.members[key]


def _is_config_value(state: FlowState, node: ast.Attribute) -> bool:
    """Whether it is like `self.config.width`, on an inherited attribute. Skipping it saves parsing the base class."""
    holder = attribute_of_self(node.value)
    is_inherited = holder and state.owner and holder not in state.owner.assigned
    return bool(is_inherited) and node.attr not in OF_TENSORS and f"self.{holder}" not in state.variables


def _field(state: FlowState, node: ast.Attribute, holder: AbstractValue) -> AbstractValue:
    if isinstance(holder.layer, Class):
        declared = parameter_declaration(state.project, holder.layer, node.attr)
        if declared and not declared.keywords and len(declared.args) == 1:
            return state.new_weights(dotted(node))
        return AbstractValue(layer=attribute_layer(state.project, holder.layer, node.attr))
    if node.attr in ("weight", "bias") and (holder.layer or state.project.is_network(state.owner)):
        return state.new_weights(dotted(node))
    return AbstractValue((object(),), join_graphs([holder.graph], PART)) if holder.graph else OPAQUE


def _name(state: FlowState, node: ast.Name) -> AbstractValue:
    return state.variables.get(node.id, OPAQUE)


def _binary(state: FlowState, node: ast.BinOp) -> AbstractValue:
    return apply_arithmetic(state, node, node.op, evaluate(state, node.left), evaluate(state, node.right))


def _unary(state: FlowState, node: ast.UnaryOp) -> AbstractValue:
    operand = evaluate(state, node.operand)
    if isinstance(node.op, ast.Not | ast.Invert):
        return new_tensor() if isinstance(node.op, ast.Invert) else PLAIN
    return apply_arithmetic(state, node, ast.Add(), operand, PLAIN)


def _comparison(state: FlowState, node: ast.Compare) -> AbstractValue:
    sides = [evaluate(state, side) for side in (node.left, *node.comparators)]
    return AbstractValue((object(),), is_tensor=any(side.is_tensor for side in sides))


def _conditional(state: FlowState, node: ast.IfExp | ast.BoolOp) -> AbstractValue:
    first, *_, last = [node.body, node.orelse] if isinstance(node, ast.IfExp) else node.values
    training = training_side(node.test) if isinstance(node, ast.IfExp) else None
    values = {}
    for side, part in enumerate((first, last)):
        with state.in_branch(node, side, training):
            values[side] = evaluate(state, part)
    return merge_branches(state, node, values, not state.has_backward, training)


def _tuple(state: FlowState, node: ast.Tuple) -> AbstractValue:
    items = tuple([evaluate(state, part) for part in node.elts])
    if not items or any(isinstance(part, ast.Starred) for part in node.elts):
        return container_of(items)
    return AbstractValue(graph=join_graphs(item.graph for item in items), is_plain=True, items=items)


def _list(state: FlowState, node: ast.List | ast.Set | ast.Dict) -> AbstractValue:
    parts = node.values if isinstance(node, ast.Dict) else node.elts
    return container_of([evaluate(state, part) for part in parts])


def _comprehension(state: FlowState, node: ast.ListComp | ast.GeneratorExp | ast.DictComp) -> AbstractValue:
    mark = len(state.journal)
    for loop in node.generators:
        members = evaluate(state, loop.iter)
        bind(state, loop.target, member_of(state, members, GUESS if members.is_container else PART), node)
    element = evaluate(state, node.value if isinstance(node, ast.DictComp) else node.elt)
    state.undo(mark)
    return container_of([element])


def _walrus(state: FlowState, node: ast.NamedExpr) -> AbstractValue:
    bind(state, node.target, value := evaluate(state, node.value), node)
    return value


def _slices(index: ast.expr) -> bool:
    """Whether the index has a slice or an ellipsis. A bare index may also pick from a list."""
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    return any(isinstance(part, ast.Slice) or is_constant(part, ...) for part in parts)


BY_KIND: dict[type, Callable[[FlowState, Any], AbstractValue]] = {
    ast.Name: _name,
    ast.Attribute: _attribute,
    ast.Call: lambda state, node: evaluate_call(state, node, evaluate),
    ast.Subscript: _subscript,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.Compare: _comparison,
    ast.IfExp: _conditional,
    ast.BoolOp: _conditional,
    ast.Tuple: _tuple,
    ast.NamedExpr: _walrus,
    ast.JoinedStr: lambda state, node: PLAIN,
    ast.Starred: lambda state, node: member_of(state, evaluate(state, node.value)),
    **dict.fromkeys([ast.List, ast.Set, ast.Dict], _list),
    **dict.fromkeys([ast.ListComp, ast.GeneratorExp, ast.DictComp], _comprehension),
}
