"""Applies torch's operations: what each result shares memory with, and what gets saved."""

import ast
from collections.abc import Sequence

from codemods.flow.graphs import CERTAIN, POSSIBLE, USUAL, Graph
from codemods.flow.keeping import Keeping
from codemods.flow.records import Save, Write
from codemods.flow.values import NOTHING, PLAIN, Spot, Value, joined, new_tensor
from codemods.source import torch_facts as facts

OPERATIONS = {ast.Mult: "mul", ast.MatMult: "matmul", ast.Pow: "pow", ast.Div: "div"}
WITHOUT_NODE = facts.NOT_TENSORS | facts.CONSTANT_RESULTS | facts.VIEWS | facts.GUARDED_VIEWS | {"detach"}
Node = ast.expr | ast.stmt


class Operations(Keeping):
    def arithmetic(self, at: Node, operator: ast.operator, left: Value, right: Value) -> Value:
        if left.is_container or right.is_container:
            return self.container([left.element or NOTHING, *left.items, right.element or NOTHING, *right.items])
        if not (left.is_tensor or right.is_tensor or left.graph or right.graph):
            return PLAIN if left.is_plain and right.is_plain else NOTHING
        result = self.operation(at, OPERATIONS.get(type(operator), "add"), (left, right))
        return result if left.is_tensor or right.is_tensor else Value(result.memory, result.graph)

    def view(self, tensor: Value, name: str) -> Value:
        may_be_copy = name in facts.MOSTLY_COPYING or (tensor.is_transposed and name in facts.RESHAPING)
        guarded_by = None if name == "contiguous" else tensor.guarded_by
        is_transposed = name in facts.TRANSPOSING or (tensor.is_transposed and not may_be_copy)
        memory, graph, is_tensor = tensor[:3]
        return Value(memory, graph, is_tensor, False, is_transposed, tensor.may_be_copy or may_be_copy, guarded_by)

    def operation(self, at: Node, name: str, operands: Sequence[Value], written: Value | None = None) -> Value:
        """`written` is the tensor that takes the result."""
        first = operands[0] if operands else NOTHING
        if name in WITHOUT_NODE and not written:
            return self._without_node(at, name, first)
        selector = facts.SAVE_SELECTOR.get(name)
        graph = self.node(at, [operand.graph for index, operand in enumerate(operands) if index != selector])
        if graph is None:
            return written or new_tensor()
        graph.operation = name
        result = written._replace(graph=graph, is_tensor=True, guarded_by=None) if written else new_tensor(graph)
        if name in facts.SAVING:
            graph.saves = True
            if graph.need == POSSIBLE and name in facts.ACTIVATIONS:
                graph.need = USUAL
            self._save_operands(Save(Spot(self.procedure, at), graph, graph, self.guards), operands, written)
            if name in facts.SAVE_OUTPUT and not written:
                self.note(result, Save(Spot(self.procedure, at), graph, graph, self.guards))
        return result

    def _without_node(self, at: Node, name: str, first: Value) -> Value:
        if name in facts.VIEWS:
            return self.view(first, name)
        if name in facts.GUARDED_VIEWS:
            is_tensor = (
                first.is_tensor or self.procedure.name == "forward" or (first.graph and first.graph.need >= USUAL)
            )
            guard = Spot(self.procedure, at) if self.grad_enabled and is_tensor else None
            piece = Value(first.memory, first.graph, first.is_tensor, guarded_by=guard)
            return Value((object(),), first.graph, is_plain=True, element=piece)
        if name == "detach":
            return Value(first.memory, None, True, may_be_copy=first.may_be_copy)
        return PLAIN if name in facts.NOT_TENSORS else new_tensor()

    def _save_operands(self, save: Save, operands: Sequence[Value], written: Value | None) -> None:
        name = save.saver.operation
        for index, operand in enumerate(operands):
            if not operand.memory or (written is operand and not index):  # autograd keeps a copy of that
                continue
            if operand.is_transposed and name in facts.MAY_SAVE_A_COPY:
                operand = operand._replace(may_be_copy=True)
            if name in facts.PRODUCTS or (name == "div" and not index):
                others = joined(other.graph for place, other in enumerate(operands) if place != index)
                if others:
                    self.note(operand, save._replace(needs=others))
            elif (
                name in facts.SAVE_EVERY_INPUT
                or name == "div"
                or index == facts.SAVE_SELECTOR.get(name)
                or (name in facts.SAVE_INPUT and not index)
            ):
                self.note(operand, save)

    def in_place(self, write: Write, name: str, operands: Sequence[Value], held_as: str = "") -> Value:
        """Gives the target as it is afterwards. `held_as` is the variable that the statement names."""
        at = write.spot.node
        write = write._replace(is_recorded=self.grad_enabled, aliases=self.aliases_of(write.target, held_as))
        if write.spot.procedure == self.procedure:
            self.flow.writes.setdefault(at, []).append(write)
        result = self.operation(at, name, operands, write.target)
        self.overwrite(write)
        if result.graph and self.grad_enabled:
            if name in facts.SAVE_OUTPUT_IN_PLACE:
                self.note(result, Save(write.spot, result.graph, result.graph, self.guards))
            self.keep_in_place(write, result.graph)
            for holder in filter(self.variables.__contains__, (held_as, *(write.aliases or ()))):
                held = self.variables[holder]
                if held.graph is write.target.graph and not set(held.memory).isdisjoint(result.memory):
                    self.assign(holder, held._replace(graph=result.graph, guarded_by=None))
        return result

    def through_weights(self, at: Node, network: str) -> Value:
        return Value(graph=Graph((), CERTAIN, self.time + 1, at, saves=True, network=network))
