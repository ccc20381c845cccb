"""Evaluates expressions from the source: what each result shares memory with, and what gets saved."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace

from codemods.analysis import torch_facts as facts
from codemods.analysis.layers import UNKNOWN, Layers, TorchLayer, attribute_layers, parameter_declaration
from codemods.analysis.project import Class, Project, Routine, attribute_of_self
from codemods.analysis.values import (
    FROM_ARGUMENT,
    FROM_LAYER,
    Argument,
    Attribute,
    Flow,
    Save,
    State,
    Value,
    graph_of,
    new_tensor,
)
from codemods.source import is_constant, keyword, last_name

NUMBER = Value(is_number=True)
OPERATIONS = {ast.Mult: "mul", ast.MatMult: "matmul", ast.Pow: "pow", ast.Div: "div"}


class Evaluator:
    def __init__(self, project: Project, routine: Routine, flow_of: Callable[[Project, Routine], Flow]) -> None:
        self.project, self.routine, self.flow_of = project, routine, flow_of
        self.owner = routine.owner
        self.in_network = project.is_network(self.owner)
        self.grad_enabled = not routine.decorators & facts.NO_GRAD
        self.state, self.flow = State(), Flow()

    def bind(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name):
                self.state.variables[name] = value
            case ast.Attribute() if name := attribute_of_self(target):
                self.state.variables[f"self.{name}"] = replace(value, memory=value.memory | {Attribute(name)})
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                for index, part in enumerate(targets):
                    matched = len(value.items) == len(targets)
                    self.bind(part, value.items[index] if matched else self.member(value))

    def member(self, value: Value) -> Value:
        """One of the things that iterating over the value, or unpacking it, gives."""
        return replace(value, memory=frozenset([object()]) if value.memory else value.memory, items=())

    def value(self, node: ast.expr) -> Value:
        value = self._evaluate(node)
        self.flow.values[node] = self.flow.values.get(node, value).either(value)
        return value

    def _evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=int() | float()):
                return NUMBER
            case ast.Name(id=name):
                return self.state.variables.get(name, Value())
            case ast.Attribute():
                return self._attribute(node)
            case ast.Subscript(value=container, slice=index):
                return self._subscript(self.value(container), index)
            case ast.BinOp(left=left, op=operator, right=right):
                return self.arithmetic(node, operator, self.value(left), self.value(right))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=operand):
                return self.arithmetic(node, ast.Add(), self.value(operand), NUMBER)
            case ast.IfExp(body=body, orelse=orelse):
                return self.value(body).either(self.value(orelse))
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                items = tuple(map(self.value, parts))
                return Value(graph=graph_of(items), items=items if isinstance(node, ast.Tuple) else ())
            case ast.GeneratorExp(elt=element, generators=loops) | ast.ListComp(elt=element, generators=loops):
                outer = dict(self.state.variables)
                for loop in loops:
                    self.bind(loop.target, self.member(self.value(loop.iter)))
                value, self.state.variables = self.value(element), outer
                return Value(graph=value.graph, guarded_by=value.guarded_by, layers=value.layers)
            case ast.Starred(value=inner):
                return Value(graph=self.value(inner).graph)
            case ast.Call():
                return self._call(node)
        return Value()

    def _attribute(self, node: ast.Attribute) -> Value:
        if (name := attribute_of_self(node)) and self.owner:
            if f"self.{name}" in self.state.variables and self.routine.name != "__init__":
                return self.state.variables[f"self.{name}"]
            memory = frozenset([Attribute(name)])
            if parameter_declaration(self.project, self.owner, name):
                return Value(memory, frozenset([name]), is_tensor=True)
            return Value(memory, layers=attribute_layers(self.project, self.owner, name))
        holder = self.value(node.value)
        if node.attr in facts.VIEW_ATTRIBUTES:
            return holder
        if holder.layers and node.attr in ("weight", "bias"):
            return Value(frozenset([Attribute(ast.unparse(node))]), frozenset([FROM_LAYER]), is_tensor=True)
        if node.attr in facts.METADATA:
            return NUMBER
        return Value() if node.attr in ("data", "grad") else Value(graph=holder.graph)

    def _subscript(self, container: Value, index: ast.expr) -> Value:
        match index:
            case ast.Constant(value=int(position)) if position < len(container.items):
                return container.items[position]
        parts = index.elts if isinstance(index, ast.Tuple) else [index]
        # Indexing with a tensor makes a copy, and a bare index may pick from a list.
        slices = any(isinstance(part, ast.Slice) or is_constant(part, ...) for part in parts)
        if slices and not any(self.value(part).is_tensor for part in parts):
            return replace(container, items=())
        return self.member(container)

    def arithmetic(self, node: ast.expr | ast.stmt, operator: ast.operator, left: Value, right: Value) -> Value:
        if not (left.is_tensor or right.is_tensor or left.graph or right.graph):
            return NUMBER if left.is_number and right.is_number else Value()
        result = self._operation(node, OPERATIONS.get(type(operator), "add"), [left, right])
        return replace(result, is_tensor=left.is_tensor or right.is_tensor)

    def _save(self, node: ast.expr | ast.stmt, value: Value, needed_for: Value) -> None:
        """Notes that the value is saved, if `needed_for` needs a gradient."""
        if needed_for.graph:
            self._note(value, Save(self.routine.source.place(node), needed_for.learned))

    def _note(self, value: Value, save: Save) -> None:
        for part in value.memory if self.grad_enabled else ():
            if part not in self.state.saved or save.certain >= self.state.saved[part].certain:
                self.state.saved[part] = save

    def _operation(
        self, node: ast.expr | ast.stmt, name: str, operands: Sequence[Value], in_place: bool = False
    ) -> Value:
        first = operands[0] if operands else Value()
        if name in facts.NOT_TENSORS:
            return NUMBER
        if name in facts.WITHOUT_GRAPH:
            return new_tensor()
        if name == "detach":
            return replace(first, graph=frozenset(), is_tensor=True, guarded_by=None)
        if name in facts.VIEWS:
            return replace(first, items=(), guarded_by=None if name == "contiguous" else first.guarded_by)
        if name in facts.GUARDED_VIEWS:
            tracked = first.graph and self.grad_enabled and (first.is_tensor or self.in_network)
            return replace(first, guarded_by=self.routine.source.place(node) if tracked else None)
        result = new_tensor(graph_of(operands) if self.grad_enabled else frozenset())
        if in_place:
            result = replace(first, graph=result.graph, is_tensor=True)
        if name in facts.SAVE_INPUT and not in_place:
            self._save(node, first, result)
        if name in facts.SAVE_OUTPUT:
            self._save(node, result, result)
        for index, operand in enumerate(operands):
            others = Value(graph=graph_of([*operands[:index], *operands[index + 1 :]]))
            if name in facts.SAVE_EVERY_INPUT or (name == "div" and index):
                self._save(node, operand, result)
            elif name in facts.PRODUCTS and others.learned and not (in_place and index == 0):
                self._save(node, operand, others)
        return result

    def _call(self, call: ast.Call) -> Value:
        arguments = [self.value(node) for node in (*call.args, *(given.value for given in call.keywords))]
        name, imported = last_name(call), self.routine.source.imported_name(call.func)
        in_place = facts.is_in_place(name) or is_constant(keyword(call, "inplace"), True)
        if imported.startswith(("torch.", "einops.")):
            if not name[0].islower():
                return Value()
            return self._operation(call, name.rstrip("_"), arguments, in_place)
        if callee := self.project.callee(self.routine, call):
            return self._enter(
                callee, {key: self.flow.values[node] for key, node in callee.bind(call).items()}, arguments
            )
        if isinstance(call.func, ast.Attribute) and not attribute_of_self(call.func) and not imported:
            receiver = self.value(call.func.value)
            if receiver.is_tensor or receiver.graph:
                return self._operation(call, name.rstrip("_"), [receiver, *arguments], in_place)
        function = self.value(call.func)
        if function.layers or (self.in_network and any(isinstance(part, Attribute) for part in function.memory)):
            return self._apply(call, function.layers or UNKNOWN, arguments)
        match name, arguments:
            case "enumerate", [members, *_]:
                return Value(items=(NUMBER, self.member(members)))
            case "zip", _:
                return Value(items=tuple(map(self.member, arguments)))
            case "len" | "int" | "float" | "range", _:
                return NUMBER
        return Value(frozenset([object()]), graph_of(arguments) if self.grad_enabled else frozenset())

    def _apply(self, call: ast.Call, layers: Layers, arguments: list[Value]) -> Value:
        weights = Value(graph=frozenset([FROM_LAYER]))
        for position, layer in enumerate(layers):
            forward = self.project.method(layer, "forward") if isinstance(layer, Class) else None
            if isinstance(layer, TorchLayer):
                result = self._operation(call, layer.name, [*arguments, weights], layer.in_place)
            elif forward:
                named = {key: self.flow.values[node] for key, node in forward.bind(call).items()}
                bound = dict(zip(forward.parameters, arguments, strict=False)) if position else named
                result = self._enter(forward, bound, [*arguments, weights])
            else:
                result = new_tensor(graph_of([*arguments, weights]) if self.grad_enabled else frozenset())
                for argument in arguments[:1]:
                    self._note(argument, Save(self.routine.source.place(call), False, result.memory))
            arguments = [result]
        return arguments[0]

    def _enter(self, callee: Routine, bound: dict[str, Value], arguments: list[Value]) -> Value:
        """Applies what the callee does to its arguments, and gives its result in the caller's terms."""
        inner = self.flow_of(self.project, callee)
        learned = any(argument.learned for argument in bound.values())
        for write in inner.writes if self.grad_enabled else ():
            for name, argument in bound.items():
                if Argument(name) in write.target.memory and (save := self.state.save_of(argument)):
                    self.flow.writes.append(replace(write, save=save))
        own: dict[object, frozenset[object]] = {Argument(name): value.memory for name, value in bound.items()}

        def translate(value: Value) -> Value:
            memory = frozenset().union(*(own.setdefault(part, frozenset([object()])) for part in value.memory))
            same_self = callee.owner is not None and callee.owner == self.owner
            graph = {origin if same_self else FROM_LAYER for origin in value.graph - {FROM_ARGUMENT}}
            graph |= graph_of(arguments) if FROM_ARGUMENT in value.graph else set()
            tracked = frozenset(graph if self.grad_enabled else ())
            guarded_by = value.guarded_by if tracked else None
            return Value(
                memory, tracked, value.is_tensor, value.is_number, guarded_by, (), tuple(map(translate, value.items))
            )

        result = translate(inner.returned or Value())
        for part, save in inner.saved.items():
            if part in own and (save.certain or graph_of(bound.values())):
                certain = save.certain or (learned and not save.result)
                self._note(Value(own[part]), Save(save.place, certain, result.memory if save.result else save.result))
        return result
