"""Python's own functions, and the methods of its containers."""

import ast

from codemods.flow.calls import Named
from codemods.flow.expressions import Evaluator
from codemods.flow.graphs import PART, POSSIBLE
from codemods.flow.values import NOTHING, PLAIN, Spot, Value
from codemods.source.nodes import dotted

NUMBERS = {"bool", "float", "hasattr", "int", "isinstance", "len", "print", "range", "round", "str"}
CONTAINERS = {"dict", "list", "reversed", "sorted", "tuple"}


def _of_tuples(*items: Value) -> Value:
    return Value(is_plain=True, element=Value(is_plain=True, items=items))


class Builtins(Evaluator):
    def slot(self, name: ast.expr) -> str:
        """The attribute that a text names, or a stand-in for it."""
        return str(name.value) if isinstance(name, ast.Constant) else self.source.text(name)

    def builtin(self, call: ast.Call, arguments: list[Value], named: Named) -> Value | None:
        name = getattr(call.func, "id", "")
        if name in self.variables or name in self.source.imports:
            return None
        match name, arguments, call.args:
            case _ if name in NUMBERS:
                return PLAIN
            case "getattr", _, [ast.Name(id="self"), slot, *_]:
                return self.attribute(self.slot(slot))
            case "setattr", [_, _, value], [ast.Name(id="self"), slot, _]:
                self.store(Spot(self.procedure, call), self.slot(slot), value)
                return NOTHING
            case "enumerate", [members, *_], _:
                return _of_tuples(PLAIN, self.member(members))
            case "zip", _, _:
                return _of_tuples(*map(self.member, arguments))
            case "map", [_, members], [ast.Lambda(args=ast.arguments(args=[argument]), body=body), _]:
                return self._mapped(argument.arg, body, members)
            case "abs" | "max" | "min" | "sum", _, _:
                graph = self.node(call, [argument.graph for argument in arguments])
                return Value((object(),), graph) if graph else NOTHING
            case _, [members], _ if name in CONTAINERS:
                return members if members.is_plain or members.layer else self.container([self.member(members)])
        return self.container(list(named.values())) if name in CONTAINERS else None

    def _mapped(self, name: str, body: ast.expr, members: Value) -> Value:
        results = []
        for member in members.items or [self.member(members)]:
            mark = len(self.journal)
            self.assign(name, member)
            results.append(self.value(body))
            self.undo(mark)
        return self.container(results)._replace(items=tuple(results) if members.items else ())

    def container_method(
        self, call: ast.Call, function: ast.Attribute, receiver: Value, arguments: list[Value]
    ) -> Value | None:
        name, holder = function.attr, function.value
        if name in ("parameters", "named_parameters"):
            weights = self.weights(dotted(holder))
            if weights.graph and dotted(holder) not in self.trained:  # it may be a frozen copy
                weights.graph.need = POSSIBLE
            return Value(is_plain=True, element=weights) if name == "parameters" else _of_tuples(PLAIN, weights)
        if receiver.is_tensor or receiver.layer:
            return None
        if name in ("append", "extend", "insert") and arguments:
            term = self.member(arguments[-1]) if name == "extend" else arguments[-1]
            total = self.put(holder, receiver, term)
            self.add_up(Spot(self.procedure, call), dotted(holder), receiver.graph, term.graph, total)
            return NOTHING
        if name in ("get", "pop"):
            return self.member(receiver, PART)
        if name == "items":
            return _of_tuples(PLAIN, self.member(receiver))
        return self.container([self.member(receiver)]) if name == "values" else None
