"""Evaluates expressions from the source."""

import ast
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, ClassVar

from codemods.analysis.backward_calls import training_side
from codemods.analysis.layers import UNKNOWN, Chain, Group, attribute_layer, parameter_declaration
from codemods.flow.calls import Calls
from codemods.flow.graphs import GUESS, MEMBER, PART, SURE, Attribute, Graph, Weights
from codemods.flow.records import Flow, Save, Write
from codemods.flow.values import NOTHING, PLAIN, Spot, Value, either, joined, new_tensor
from codemods.source import torch_facts as facts
from codemods.source.nodes import dotted, is_constant, is_text
from codemods.source.procedures import Class, Procedure, attribute_of_self
from codemods.source.project import Project

WITHOUT_GRAPH = ("data", "grad", "indices")
OF_TENSORS = facts.VIEW_ATTRIBUTES | {*WITHOUT_GRAPH, "bias", "weight"}


class Evaluator(Calls):
    def __init__(self, project: Project, procedure: Procedure, flow_of: Callable[[Procedure], Flow]) -> None:
        super().__init__(project, procedure, flow_of)
        self.members: dict[tuple[object, str], Value] = {}  # so that `outputs[i]` is the same tensor each time

    def call(self, call: ast.Call) -> Value:
        raise NotImplementedError

    def value(self, node: ast.expr) -> Value:
        if (kind := type(node)) is ast.Constant:
            return NOTHING if node.value is None else PLAIN  # type: ignore[attr-defined]
        value = self.BY_KIND[kind](self, node) if kind in self.BY_KIND else NOTHING
        if (earlier := self.flow.values.setdefault(node, value)) is not value:  # in the turn before
            self.flow.values[node] = either(earlier, value)
        return value

    def bind(self, target: ast.expr, value: Value, at: ast.expr | ast.stmt) -> None:
        if isinstance(target, ast.Name):
            self.assign(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            for part, member in zip(target.elts, self._unpacked(value, len(target.elts)), strict=True):
                self.bind(part, member, at)
        elif isinstance(target, ast.Subscript):
            self._set_item(target, value, at)
        elif isinstance(target, ast.Starred):
            self.bind(target.value, self.container([value]), at)
        elif name := attribute_of_self(target):
            self.store(Spot(self.procedure, at), name, value)
        else:
            self.lasting.append(value.graph)

    def _unpacked(self, value: Value, count: int) -> Sequence[Value]:
        if isinstance(value.layer, Group) and len(value.layer.members) == count:
            return [Value(layer=layer) for layer in value.layer.members]
        return value.items if len(value.items) == count else [self.member(value, PART) for _ in range(count)]

    def _set_item(self, target: ast.Subscript, value: Value, at: ast.expr | ast.stmt) -> None:
        whole, index = self.value(target.value), self._index(target.slice)
        if whole.is_plain or is_text(target.slice):
            self.put(target.value, whole, value)
            self.members[self._key(whole, target.slice)] = value
        else:
            whole = whole._replace(is_tensor=whole.is_tensor or _slices(target.slice))
            write = Write(Spot(self.procedure, at), "this assignment", whole, value)
            self._save_index(at, index, self.in_place(write, "copy", [whole, value], dotted(target.value)).graph)

    def switch(self, subject: ast.expr, is_on: bool) -> Value:
        """Whether the tensor needs a gradient."""
        tensor = self.flow.values.get(subject) if isinstance(subject, ast.Call) else self.value(subject)
        if not tensor or tensor.layer or (is_on and tensor.graph and not tensor.graph.origin):
            return tensor or NOTHING
        switched = self.weights("") if is_on else Value(tensor.memory, None, True)
        if not tensor.is_own:  # the caller's, which may have a graph already
            switched = switched._replace(memory=tensor.memory)
        if isinstance(subject, ast.Name) or attribute_of_self(subject):
            self.assign(dotted(subject), switched)
        elif isinstance(subject, ast.Attribute):
            self.members[dotted(subject.value), subject.attr] = switched
        return switched

    def merged(self, choice: ast.AST, values: dict[int, Value], is_sure: bool, training: int | None = None) -> Value:
        """`values` has what each branch gives."""
        link = SURE if is_sure and all(value.graph or value is NOTHING for value in values.values()) else GUESS
        merged = reduce(lambda first, second: either(first, second, link), values.values())
        for side, value in values.items() if len(values) > 1 else ():
            if training in (None, side):
                self.doubt(set(merged.memory) - set(value.memory), (choice, side) if training is None else None)
        return merged._replace(graph=values[training].graph) if training in values else merged

    def put(self, holder: ast.expr, container: Value, value: Value) -> Graph | None:
        graph = self.node(holder, [container.graph, value.graph])
        if any(isinstance(part, Attribute) for part in container.memory):
            self.keep(value.graph)
        elif not container.is_own:
            self.lasting.append(value.graph)
        if isinstance(holder, ast.Name) or attribute_of_self(holder):
            element = either(container.element, value) if container.element not in (None, NOTHING) else value
            self.assign(dotted(holder), Value(container.memory, graph, is_plain=True, element=element))
        return graph

    def member(self, value: Value, link: int = GUESS) -> Value:
        """One of the things that iterating over the value, indexing it or unpacking it gives."""
        if value.layer:
            return Value(layer=value.layer.member if isinstance(value.layer, Group) else UNKNOWN)
        if value.is_number:  # a range
            return PLAIN
        element = self.container(value.items).element if value.items else value.element
        if element is None:
            graph = joined([value.graph], SURE if value.is_tensor else link)
            return Value((object(),), graph, value.is_tensor) if value.memory or graph else NOTHING
        return self._one_like(element, is_each=link == GUESS)

    def _one_like(self, element: Value, is_each: bool) -> Value:
        """It need not be the member that was picked last. It is saved if all are, or if one is and each is taken."""
        if element.items:
            return element._replace(items=tuple(self._one_like(item, is_each) for item in element.items))
        if not element.memory or isinstance(element.memory[0], Weights):
            return element
        graph = element.graph if element.guarded_by else joined([element.graph], MEMBER if is_each else GUESS)
        member = element._replace(memory=(object(),), graph=graph)
        saves = [self.saved[part] for part in element.memory if part in self.saved]
        if saves and (is_each or len(saves) == len(element.memory)):
            self.saved[member.memory[0]] = [*saves[-1]]
        return member

    def _key(self, container: Value, index: ast.expr) -> tuple[object, str]:
        return container.memory[:1], self.source.text(index) if index.lineno == index.end_lineno else ""

    def _index(self, index: ast.expr) -> list[Value]:
        parts = index.elts if isinstance(index, ast.Tuple) else [index]
        return [self.value(part) for part in parts if not isinstance(part, ast.Slice | ast.Constant)]

    def _save_index(self, at: ast.expr | ast.stmt, index: list[Value], graph: Graph | None) -> None:
        for part in index:
            if part.is_tensor and graph:
                self.note(part, Save(Spot(self.procedure, at), graph, graph, self.guards, not part.may_be_copy))

    def _subscript(self, node: ast.Subscript) -> Value:
        container, index = self.value(node.value), node.slice
        position = getattr(index, "value", None)
        if isinstance(position, int) and position < len(container.items):
            return container.items[position]
        if container is PLAIN or container is NOTHING:
            return container
        parts = self._index(index)
        if container.is_plain or container.items or container.layer:
            if isinstance(index, ast.Slice):
                return Value(layer=UNKNOWN) if isinstance(container.layer, Chain) else container._replace(items=())
        elif any(part.is_tensor for part in parts):  # it makes a copy
            result = new_tensor(self.node(node, [container.graph]))
            self._save_index(node, parts, result.graph)
            return result
        elif container.is_tensor or _slices(index):
            may_be_copy = container.may_be_copy or not all(part.is_number for part in parts)
            is_tensor = container.is_tensor or isinstance(index, ast.Tuple)
            return container._replace(is_tensor=is_tensor, may_be_copy=may_be_copy, is_transposed=True)
        if not container.memory:
            return self.member(container)
        key = self._key(container, index)
        return self.members.get(key) or self.members.setdefault(key, self.member(container, PART))

    def _attribute(self, node: ast.Attribute) -> Value:
        name = node.attr
        if self.owner and attribute_of_self(node):
            return self.attribute(name)
        if name in facts.METADATA:
            return PLAIN
        if self._is_a_setting(node):
            return NOTHING
        holder = self.value(node.value)
        if name in facts.VIEW_ATTRIBUTES:
            return self.view(holder, name)
        if name in WITHOUT_GRAPH:
            return new_tensor()
        key = (holder.memory[:1] if holder.graph and not holder.layer else dotted(node.value) or node), name
        if key not in self.members:
            self.members[key] = self._field(node, holder)
        return self.members[key]

    def _is_a_setting(self, node: ast.Attribute) -> bool:
        """As `self.config.width` is. Knowing that its base class makes it saves parsing that."""
        holder = attribute_of_self(node.value)
        is_inherited = holder and self.owner and holder not in self.owner.assigned
        return bool(is_inherited) and node.attr not in OF_TENSORS and f"self.{holder}" not in self.variables

    def _field(self, node: ast.Attribute, holder: Value) -> Value:
        if isinstance(holder.layer, Class):
            declared = parameter_declaration(self.project, holder.layer, node.attr)
            if declared and not declared.keywords and len(declared.args) == 1:
                return self.weights(dotted(node))
            return Value(layer=attribute_layer(self.project, holder.layer, node.attr))
        if node.attr in ("weight", "bias") and (holder.layer or self.project.is_network(self.owner)):
            return self.weights(dotted(node))
        return Value((object(),), joined([holder.graph], PART)) if holder.graph else NOTHING

    def _name(self, node: ast.Name) -> Value:
        return self.variables.get(node.id, NOTHING)

    def _binary(self, node: ast.BinOp) -> Value:
        return self.arithmetic(node, node.op, self.value(node.left), self.value(node.right))

    def _unary(self, node: ast.UnaryOp) -> Value:
        operand = self.value(node.operand)
        if isinstance(node.op, ast.Not | ast.Invert):
            return new_tensor() if isinstance(node.op, ast.Invert) else PLAIN
        return self.arithmetic(node, ast.Add(), operand, PLAIN)

    def _comparison(self, node: ast.Compare) -> Value:
        sides = [self.value(side) for side in (node.left, *node.comparators)]
        return Value((object(),), is_tensor=any(side.is_tensor for side in sides))

    def _choice(self, node: ast.IfExp | ast.BoolOp) -> Value:
        first, *_, last = [node.body, node.orelse] if isinstance(node, ast.IfExp) else node.values
        training = training_side(node.test) if isinstance(node, ast.IfExp) else None
        values = {}
        for side, part in enumerate((first, last)):
            with self.in_branch(node, side, training):
                values[side] = self.value(part)
        return self.merged(node, values, not self.has_backward, training)

    def _tuple(self, node: ast.Tuple) -> Value:
        items = tuple(map(self.value, node.elts))
        if not items or any(isinstance(part, ast.Starred) for part in node.elts):
            return self.container(items)
        return Value(graph=joined(item.graph for item in items), is_plain=True, items=items)

    def _list(self, node: ast.List | ast.Set | ast.Dict) -> Value:
        return self.container(list(map(self.value, node.values if isinstance(node, ast.Dict) else node.elts)))

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.DictComp) -> Value:
        mark = len(self.journal)
        for loop in node.generators:
            members = self.value(loop.iter)
            self.bind(loop.target, self.member(members, GUESS if members.is_container else PART), node)
        element = self.value(node.value if isinstance(node, ast.DictComp) else node.elt)
        self.undo(mark)
        return self.container([element])

    def _walrus(self, node: ast.NamedExpr) -> Value:
        self.bind(node.target, value := self.value(node.value), node)
        return value

    BY_KIND: ClassVar[dict[type, Callable[["Evaluator", Any], Value]]] = {
        ast.Name: _name,
        ast.Attribute: _attribute,
        ast.Call: lambda self, node: self.call(node),
        ast.Subscript: _subscript,
        ast.BinOp: _binary,
        ast.UnaryOp: _unary,
        ast.Compare: _comparison,
        ast.IfExp: _choice,
        ast.BoolOp: _choice,
        ast.Tuple: _tuple,
        ast.NamedExpr: _walrus,
        ast.JoinedStr: lambda self, node: PLAIN,
        ast.Starred: lambda self, node: self.member(self.value(node.value)),
        **dict.fromkeys([ast.List, ast.Set, ast.Dict], _list),
        **dict.fromkeys([ast.ListComp, ast.GeneratorExp, ast.DictComp], _comprehension),
    }


def _slices(index: ast.expr) -> bool:
    """A bare index may pick from a list."""
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    return any(isinstance(part, ast.Slice) or is_constant(part, ...) for part in parts)
