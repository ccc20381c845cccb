"""Works out what a call calls: torch, a layer, the project, or something unseen."""

import ast
import sys

from codemods.analysis.backward_calls import backward_call, keeps_graph
from codemods.analysis.layers import MOVES, UNKNOWN, Group, layer_of
from codemods.analysis.optimizers import is_trained
from codemods.flow.builtins import Builtins
from codemods.flow.calls import Named
from codemods.flow.graphs import GUESS, PART, SURE, USUAL
from codemods.flow.records import Backward, Harm, Step, Write
from codemods.flow.values import NOTHING, PLAIN, Spot, Value, joined
from codemods.source import torch_facts as facts
from codemods.source.nodes import dotted, is_constant, keyed, keyword, root_name
from codemods.source.procedures import Class, Procedure, attribute_of_self

WITHOUT_TENSORS = sys.stdlib_module_names | {"numpy", "scipy"}
WITHOUT_GRAPHS = ("torch.cuda.", "torch.distributed.", "torch.nn.init.", "torch.nn.utils.", "torch.optim.")


class Caller(Builtins):
    def call(self, call: ast.Call) -> Value:
        function = call.func
        imported, on_self = self.source.imported_name(function), attribute_of_self(function)
        if imported and ((root := root_name(function)) in self.variables or root in self.source.rebound):
            imported = ""
        method = function if isinstance(function, ast.Attribute) and not imported and not on_self else None
        receiver = self.value(method.value) if method else NOTHING
        arguments = [self.value(node) for node in call.args]
        named = {given.arg or "**": self.value(given.value) for given in call.keywords}
        if imported.startswith(("torch.", "einops.")):
            return self._torch(call, imported, arguments, named)
        if imported.partition(".")[0] in WITHOUT_TENSORS:
            return self.container([]) if imported.startswith("collections.") else NOTHING
        if method:
            return self._method(call, method, receiver, arguments, named)
        if on_self:
            return self._on_self(call, on_self, arguments, named)
        return self.builtin(call, arguments, named) or self._function(call, imported, arguments, named)

    def _torch(self, call: ast.Call, imported: str, arguments: list[Value], named: Named) -> Value:
        name, values = imported.rpartition(".")[2], [*arguments, *named.values()]
        if imported.startswith("torch.autograd.") and name in ("backward", "grad") and values:
            return self._backward(call, values[0], is_whole=name != "grad")
        if name == "set_grad_enabled":
            self.grad_enabled = not is_constant(keyword(call, "mode", 0), False)
        flag = keyword(call, "requires_grad", 1 if name == "Parameter" else None)
        if is_constant(flag, True) or (name == "Parameter" and flag is None):
            return self.weights("")
        if imported.startswith(WITHOUT_GRAPHS):
            return NOTHING
        if name[0].isupper() and name not in facts.CONSTANT_RESULTS:
            if layer := layer_of(self.project, self.procedure, call):
                return Value(layer=layer)
            return self.unseen(call, values, SURE if ".distributions." in imported else GUESS)
        if imported.startswith(("torch.utils.", "torch.func.")):  # they are given a function
            return self.unseen(call, values, PART if name == "checkpoint" else GUESS)
        is_formula_first = name == "einsum" and arguments[:1] == [PLAIN]
        return self._operate(call, name, call.args[0] if call.args else call, arguments[is_formula_first:], named)

    def _operate(self, call: ast.Call, name: str, subject: ast.expr, operands: list[Value], named: Named) -> Value:
        out = named.pop("out", None)
        operands = [*operands, *named.values()]
        if out or (operands and (facts.is_in_place(name) or is_constant(keyword(call, "inplace"), True))):
            writer = f"`{name}`" if name.endswith("_") else f"an in-place `{name}`"
            operand = Value(graph=joined(other.graph for other in operands[1:]))
            write = Write(Spot(self.procedure, call), writer, out or operands[0], operand)
            if (
                out
                and self.grad_enabled
                and name not in facts.CONSTANT_RESULTS
                and (needs := joined(other.graph for other in operands))
            ):
                self.suspect(Harm.OUT, write._replace(writer="`out=`"), None, needs, is_sure=not self.guards)
            return self.in_place(write, name.rstrip("_"), operands, "" if out else dotted(subject))
        if name in ("max", "min") and len(operands) == 2 and operands[1].memory and not named:
            name = f"{name}imum"
        result = self.operation(call, name, operands)
        if name in facts.WITH_INDICES and (len(operands) > 1 or name == "sort"):
            return result._replace(items=(result, Value((object(),), is_tensor=True)))
        return result

    def _method(
        self, call: ast.Call, function: ast.Attribute, receiver: Value, arguments: list[Value], named: Named
    ) -> Value:
        name, subject = function.attr, function.value
        if method := self._method_of(subject, receiver, name):
            return self.enter(call, method, arguments, named, dotted(subject) or "self")
        if backward_call(call):
            is_helper = arguments and (receiver.graph is None or receiver.graph.origin)
            return self._backward(call, arguments[0] if is_helper else receiver)
        if name == "step" and not named and len(arguments) < 2:  # a scaler is given the optimizer
            self.step(Step(Spot(self.procedure, call), keyed(call.args[0] if call.args else subject)))
        if name in facts.NO_WRITES:
            is_on = name == "requires_grad_" and not is_constant(keyword(call, "requires_grad", 0), False)
            return self.switch(subject, is_on)
        if name == "eval" and not self.guards:
            self.evaluated.add(dotted(subject))
        if receiver.layer and name in MOVES:
            return receiver
        if result := self.container_method(call, function, receiver, arguments):
            return result
        may_be_tensor = receiver.graph and not receiver.layer and not receiver.is_plain
        if receiver.is_tensor or (may_be_tensor and (name in facts.KNOWN or facts.is_in_place(name))):
            operands = [*arguments[:1], receiver, *arguments[1:]] if name == "where" else [receiver, *arguments]
            return self._operate(call, name, subject, operands, named)
        if (layer := self.value(function).layer) or name == "forward":
            return self.apply(call, layer or receiver.layer or UNKNOWN, arguments, named)
        values = [receiver, *arguments, *named.values()]
        if self.has_backward and arguments and is_trained(self.source, dotted(subject)):
            values.append(self.through_weights(call, dotted(subject)))
        return self.unseen(call, values, SURE if name == "scale" else GUESS)  # a gradient scaler's

    def _method_of(self, subject: ast.expr, receiver: Value, name: str) -> Procedure | None:
        if isinstance(subject, ast.Call) and getattr(subject.func, "id", "") == "super" and self.owner:
            return self.project.inherited(self.owner, name) if self.procedure.name != "__init__" else None
        return self.project.method(receiver.layer, name) if isinstance(receiver.layer, Class) else None

    def _backward(self, call: ast.Call, loss: Value, is_whole: bool = True) -> Value:
        """`autograd.grad` goes through only a part of the graph."""
        is_whole &= not keyword(call, "inputs")
        if root := loss.graph if is_whole else joined([loss.graph], GUESS):
            self.backward(Backward(Spot(self.procedure, call), root, is_whole and not keeps_graph(call), is_whole))
        return Value(graph=root) if keyword(call, "create_graph") else NOTHING

    def _on_self(self, call: ast.Call, name: str, arguments: list[Value], named: Named) -> Value:
        if name == "register_buffer" and len(arguments) > 1:
            self.store(Spot(self.procedure, call), self.slot(call.args[0]), arguments[1])
            return NOTHING
        if method := self.project.method(self.owner, name):
            return self.enter(call, method, arguments, named, "self")
        if backward_call(call) and arguments:
            return self._backward(call, arguments[0])
        return self._object(call, self.value(call.func), arguments, named)

    def _function(self, call: ast.Call, imported: str, arguments: list[Value], named: Named) -> Value:
        values, name = [*arguments, *named.values()], getattr(call.func, "id", "")
        if name == "self" and self.owner:
            return self.apply(call, self.owner, arguments, named)
        if name in self.variables or not (name or imported):
            return self._object(call, self.value(call.func), arguments, named)
        for value in values if call.args and dotted(call.args[0]) == "self" else ():  # it may store them
            self.keep(value.graph)
        # Finding a definition may take parsing its file, which is in vain if no tensor goes in.
        has_tensors = any(value.is_tensor or (value.graph and value.graph.need >= USUAL) for value in values)
        if imported and not has_tensors and not self.has_backward:
            return self.unseen(call, values, GUESS)
        found = self.project.resolve(self.source, call.func)
        if isinstance(found, Procedure):
            return self.enter(call, found, arguments, named, "")
        if found or imported:
            return self.unseen(call, values, GUESS)._replace(
                layer=found and layer_of(self.project, self.procedure, call)
            )
        return self._object(call, Value(layer=layer_of(self.project, self.procedure, call.func)), arguments, named)

    def _object(self, call: ast.Call, callee: Value, arguments: list[Value], named: Named) -> Value:
        """What is held in a variable and called is a layer, or acts as one."""
        self.flow.values.setdefault(call.func, callee)
        if callee.layer and not isinstance(callee.layer, Group):
            return self.apply(call, callee.layer, arguments, named)
        name, values = dotted(call.func), [*arguments, *named.values()]
        is_a_part = bool(self.owner and name.startswith("self.") and self.project.assigned(self.owner, name[5:]))
        is_fed = any(value.is_tensor or (value.graph and value.graph.need) for value in values)
        has_weights = (
            (is_a_part and is_fed and self.project.is_network(self.owner))
            or is_trained(self.source, name)
            or name in self.evaluated
        )
        if len(values) == 1 and not has_weights and not self.has_backward:  # it may be a detach
            return self.unseen(call, values, GUESS)
        return self.apply_unseen(call, values, has_weights)
