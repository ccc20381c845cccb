"""Applies a layer, or a function of the project."""

import ast
from collections.abc import Sequence

from codemods.analysis.layers import Chain, Layer, TorchLayer
from codemods.flow.graphs import GUESS
from codemods.flow.operations import Operations
from codemods.flow.records import Save, Write
from codemods.flow.values import NOTHING, Spot, Value
from codemods.flow.visits import Visit
from codemods.source.nodes import dotted, keyed
from codemods.source.procedures import Class, Procedure

LONGEST_FAR_CALLEE = 20  # statements
RECURRENT = ("gru", "lstm", "lstmcell", "multiheadattention", "rnn")  # they give several tensors
WITH_WEIGHTS = ("bilinear", "conv", "convtranspose", "embedding", "grucell", "linear", "prelu", "rnncell", *RECURRENT)

Named = dict[str, Value]


class Calls(Operations):
    def apply(self, call: ast.Call, layer: Layer, arguments: Sequence[Value], named: Named) -> Value:
        if isinstance(layer, Chain) and layer.parts:
            for part in layer.parts:
                arguments, named = [self.apply(call, part, arguments, named)], {}
            return arguments[0]
        if isinstance(layer, TorchLayer):
            return self._apply_torch(call, layer, [*arguments, *named.values()])
        if isinstance(layer, Class):
            entry = self.project.method(layer, "forward") or self.project.method(layer, "__call__")
            if entry and (inner := self.flow_of(entry)).returned:
                return self.enter(call, entry, arguments, named, keyed(call.func))
            self.flow.is_cut_short |= bool(entry and inner.is_cut_short)
        return self.apply_unseen(call, [*arguments, *named.values()], has_weights=True)

    def apply_unseen(self, call: ast.Call, arguments: Sequence[Value], has_weights: bool) -> Value:
        weights = self.through_weights(call, keyed(call.func)).graph if has_weights else None
        graph = self.node(call, [*(argument.graph for argument in arguments), weights])
        if graph and self.has_backward:
            graph.network = keyed(call.func)
        if graph and arguments and has_weights:
            graph.operation = "call"
            self.note(arguments[0], Save(Spot(self.procedure, call), graph, graph, self.guards, is_unseen=True))
        return Value((object(),), graph)

    def unseen(self, call: ast.Call, values: Sequence[Value], link: int) -> Value:
        """The result of code that is not followed, and is no layer."""
        return Value((object(),), self.node(call, [value.graph for value in values], link))

    def _apply_torch(self, call: ast.Call, layer: TorchLayer, arguments: list[Value]) -> Value:
        if layer.name in WITH_WEIGHTS or "norm" in layer.name or layer.name.startswith("transformer"):
            arguments.append(self.through_weights(call, keyed(call.func)))
        if layer.in_place and arguments:
            write = Write(Spot(layer.procedure, layer.built), f"an in-place `{layer.name}`", arguments[0], NOTHING)
            result = self.in_place(write, layer.name, arguments, dotted(call.args[0]) if call.args else "")
        else:
            result = self.operation(call, layer.name, arguments)
        for saves in (self.saved.get(part, []) for part in result.memory[-1:] if layer.is_optional):
            saves[:] = [save._replace(is_optional=True) for save in saves]
        return Value(result.memory, result.graph) if layer.name in RECURRENT else result

    def enter(self, call: ast.Call, callee: Procedure, arguments: Sequence[Value], named: Named, holder: str) -> Value:
        """`holder` is what the callee's `self` is called here. Gives the result in the caller's terms."""
        self.flow.callees[callee] = self.flow.callees.get(callee) or self.grad_enabled
        inner = self.flow_of(callee) if self._is_worth_following(callee) else None
        self.flow.is_cut_short |= bool(inner and inner.is_cut_short)
        if not inner or not inner.is_known:
            return self.unseen(call, [*arguments, *named.values()], GUESS)
        starred = next((i for i, node in enumerate(call.args) if isinstance(node, ast.Starred)), len(arguments))
        bound = dict(zip(callee.parameters, arguments[:starred], strict=False)) | named
        visit = Visit(self, call, inner, bound, holder)
        return visit.result([*arguments[starred:], *arguments[len(callee.parameters) :], *named.values()])

    def _is_worth_following(self, callee: Procedure) -> bool:
        """A long function of another file is mostly a library's plumbing."""
        is_near = callee.source is self.source or callee.name == "forward" or self.has_backward
        return is_near or len(callee.statements) <= LONGEST_FAR_CALLEE
