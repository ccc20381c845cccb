"""Applies the effects of a layer, or of a function of the project, to the function that calls it."""

import ast
from collections.abc import Iterable, Sequence

from codemods.flow.abstract_values import NOTHING, Spot, Value, joined
from codemods.flow.flow_facts import Backward, Flow, Harm, Hazard, Save, Summary, Write
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import (
    CERTAIN,
    GUESS,
    PART,
    SURE,
    UNKNOWN,
    USUAL,
    Argument,
    Graph,
    Origin,
    Weights,
    behind,
    is_pooled,
)
from codemods.flow.overwrites import record_save, record_write
from codemods.flow.stored_graphs import read_attribute, record_escape, record_in_place_store
from codemods.flow.tensor_ops import apply_in_place, apply_operation
from codemods.flow.training_events import record_backward, record_step
from codemods.source import torch_facts as facts
from codemods.source.nodes import dotted, keyed
from codemods.source.procedures import Class, Procedure
from codemods.torch_usage.layer_types import Chain, Layer, TorchLayer

LONGEST_FAR_CALLEE = 20  # statements
RECURRENT = ("gru", "lstm", "lstmcell", "multiheadattention", "rnn")  # they give several tensors
WITH_WEIGHTS = ("bilinear", "conv", "convtranspose", "embedding", "grucell", "linear", "prelu", "rnncell", *RECURRENT)
MOST_NETWORKS, MOST_HAZARDS = 8, 32  # that a caller sees

Named = dict[str, Value]


def apply_layer(state: FlowState, call: ast.Call, layer: Layer, arguments: Sequence[Value], named: Named) -> Value:
    if isinstance(layer, Chain) and layer.parts:
        for part in layer.parts:
            arguments, named = [apply_layer(state, call, part, arguments, named)], {}
        return arguments[0]
    if isinstance(layer, TorchLayer):
        return _apply_torch_layer(state, call, layer, [*arguments, *named.values()])
    if isinstance(layer, Class):
        entry = state.project.method(layer, "forward") or state.project.method(layer, "__call__")
        if entry and (inner := state.flow_of(entry)).returned:
            return call_procedure(state, call, entry, arguments, named, keyed(call.func))
        state.flow.is_cut_short |= bool(entry and inner.is_cut_short)
    return apply_opaque_layer(state, call, [*arguments, *named.values()], has_weights=True)


def apply_opaque_layer(state: FlowState, call: ast.Call, arguments: Sequence[Value], has_weights: bool) -> Value:
    weights = state.layer_weights(call, keyed(call.func)).graph if has_weights else None
    graph = state.add_node(call, [*(argument.graph for argument in arguments), weights])
    if graph and state.has_backward:
        graph.network = keyed(call.func)
    if graph and arguments and has_weights:
        graph.operation = "call"
        record_save(state, arguments[0], Save(Spot(state.procedure, call), graph, graph, state.guards, is_unseen=True))
    return Value((object(),), graph)


def opaque_result(state: FlowState, call: ast.Call, values: Sequence[Value], link: int) -> Value:
    """The result of code that is not followed, and is no layer."""
    return Value((object(),), state.add_node(call, [value.graph for value in values], link))


def _apply_torch_layer(state: FlowState, call: ast.Call, layer: TorchLayer, arguments: list[Value]) -> Value:
    if layer.name in WITH_WEIGHTS or "norm" in layer.name or layer.name.startswith("transformer"):
        arguments.append(state.layer_weights(call, keyed(call.func)))
    if layer.in_place and arguments:
        write = Write(Spot(layer.procedure, layer.built), f"an in-place `{layer.name}`", arguments[0], NOTHING)
        result = apply_in_place(state, write, layer.name, arguments, dotted(call.args[0]) if call.args else "")
    else:
        result = apply_operation(state, call, layer.name, arguments)
    for saves in (state.saved.get(part, []) for part in result.memory[-1:] if layer.is_optional):
        saves[:] = [save._replace(is_optional=True) for save in saves]
    return Value(result.memory, result.graph) if layer.name in RECURRENT else result


def call_procedure(
    state: FlowState, call: ast.Call, callee: Procedure, arguments: Sequence[Value], named: Named, holder: str
) -> Value:
    """`holder` is what the callee's `self` is called here. Gives the result in the caller's terms."""
    state.flow.callees[callee] = state.flow.callees.get(callee) or state.grad_enabled
    inner = state.flow_of(callee) if _is_worth_analysing(state, callee) else None
    state.flow.is_cut_short |= bool(inner and inner.is_cut_short)
    if not inner or not inner.is_known:
        return opaque_result(state, call, [*arguments, *named.values()], GUESS)
    starred = next((i for i, node in enumerate(call.args) if isinstance(node, ast.Starred)), len(arguments))
    bound = dict(zip(callee.parameters, arguments[:starred], strict=False)) | named
    visit = Visit(state, call, inner, bound, holder)
    return visit.result([*arguments[starred:], *arguments[len(callee.parameters) :], *named.values()])


def _is_worth_analysing(state: FlowState, callee: Procedure) -> bool:
    """A long function of another file is mostly a library's plumbing."""
    is_near = callee.source is state.source or callee.name == "forward" or state.has_backward
    return is_near or len(callee.statements) <= LONGEST_FAR_CALLEE


def _summary_of(flow: Flow, graph: Graph) -> Summary:
    if graph not in flow.summaries:
        nodes = list(behind([graph]))
        origins = {node.origin: GUESS for node in nodes if node.origin}
        origins |= {node.origin: SURE for node in behind([graph], PART) if node.origin}
        operations = {node.operation for node in nodes}
        flow.summaries[graph] = Summary(
            origins,
            list(dict.fromkeys(node.network for node in nodes if node.network))[:MOST_NETWORKS],
            {node for node in nodes if node.saves},
            CERTAIN if graph.need == CERTAIN else UNKNOWN if operations.isdisjoint(facts.ACTIVATIONS) else USUAL,
            "mean" if is_pooled(graph) else min(operations & facts.ACTIVATIONS, default=""),
        )
    return flow.summaries[graph]


class Visit:
    """One call of a function of the project."""

    def __init__(self, caller: FlowState, call: ast.Call, inner: Flow, bound: dict[str, Value], holder: str) -> None:
        self.caller, self.call, self.inner, self.bound, self.holder = caller, call, inner, bound, holder
        self.memories: dict[object, tuple[object, ...]] = {}
        self.graphs: dict[Graph, Graph | None] = {}
        self.alternatives: set[object] = set()  # memories of a result, beside one that is not saved
        self.cores: list[tuple[set[Graph], Graph]] = []

    def result(self, others: Iterable[Value]) -> Value:
        caller, inner = self.caller, self.inner
        for origin, write in inner.outer_writes:
            self._write(origin, write)
        result = self.value(inner.returned) if inner.returned else NOTHING
        stored = {name: self.value(value) for name, value in inner.stored.items() if self.holder == "self"}
        for part, save in inner.saved.items() if caller.grad_enabled else ():
            self._save(part, save, result)
        for hazard in inner.hazards[:MOST_HAZARDS] if caller.grad_enabled else ():
            self._suspect(hazard, result)
        for event in inner.training:
            spot = Spot(caller.procedure, self.call)
            if not isinstance(event, Backward):
                record_step(caller, event._replace(spot=spot, optimizer=self._name(event.optimizer)))
            elif root := self.graph(event.root):
                record_backward(caller, event._replace(spot=spot, root=root))
        for name, value in stored.items():
            caller.assign(f"self.{name}", value)
            record_escape(caller, value.graph)
        if result.graph or not inner.returned or inner.returned.graph is None:
            return result
        return result._replace(graph=caller.add_node(self.call, [value.graph for value in others], GUESS))

    def _outer(self, origin: Origin) -> Value:
        if isinstance(origin, Argument):
            return self.bound.get(origin.name, NOTHING)
        return read_attribute(self.caller, origin.name) if self.holder == "self" and "." not in origin.name else NOTHING

    def _name(self, name: str) -> str:
        if passed := self.inner.procedure.bind(self.call).get(name):
            return keyed(passed)
        return self.holder if name.startswith("self.") and self.holder != "self" else name

    def graph(self, graph: Graph | None) -> Graph | None:
        if graph and graph not in self.graphs:
            self.graphs[graph] = self._translated(graph) if self.caller.grad_enabled or graph.origin else None
        return graph and self.graphs[graph]

    def _translated(self, graph: Graph) -> Graph | None:
        if graph.origin and (outer := self._outer(graph.origin)) is not NOTHING:
            return outer.graph
        summary, caller = _summary_of(self.inner, graph), self.caller
        inputs = [joined([self._outer(origin).graph], link) for origin, link in summary.origins.items()]
        if summary.need == CERTAIN:
            has_own = self.holder != "self" and any(isinstance(origin, Weights) for origin in summary.origins)
            names = dict.fromkeys([*map(self._name, summary.networks), *[self.holder] * has_own])
            inputs += [self._core(summary.savers, name) for name in names or [""]]
        result = caller.add_node(self.call, inputs)
        if result:
            result.operation, result.saves = summary.operation, bool(summary.savers)
            result.need = max(result.need, summary.need) if result.need else UNKNOWN
        return result

    def _core(self, savers: set[Graph], network: str) -> Graph | None:
        """Results that share a node of the callee's graph share one here."""
        for known, core in self.cores:
            if core.network == network and not known.isdisjoint(savers):
                return core
        made = self.caller.layer_weights(self.call, network).graph
        assert made
        made.saves = bool(savers)
        self.cores.append((savers, made))
        return made

    def _memory(self, part: object) -> tuple[object, ...]:
        if part not in self.memories:
            self.memories[part] = (self._outer(part).memory if isinstance(part, Origin) else ()) or (object(),)
        return self.memories[part]

    def value(self, value: Value) -> Value:
        graph = self.graph(value.graph)
        if not all(part in self.inner.saved for part in value.memory):
            self.alternatives.update(value.memory)
        is_mixed = len(value.memory) > 1 and any(isinstance(part, Origin) for part in value.memory)
        return value._replace(
            memory=tuple(dict.fromkeys(outer for part in value.memory for outer in self._memory(part)))[-8:],
            graph=graph,
            may_be_copy=value.may_be_copy or is_mixed,
            guarded_by=value.guarded_by if graph else None,
            items=tuple(map(self.value, value.items)),
            element=value.element and self.value(value.element),
        )

    def _write(self, origin: Origin, write: Write) -> None:
        caller, target = self.caller, self._outer(origin)
        if target.memory and not target.is_plain:
            graph = None if write.target.graph is None else target.graph
            operand = Value(graph=self.graph(write.operand.graph))
            is_recorded = write.is_recorded and caller.grad_enabled
            write = write._replace(target=target._replace(graph=graph), operand=operand, is_recorded=is_recorded)
            record_write(caller, write)
            if is_recorded and isinstance(origin, Argument) and (total := joined([graph, operand.graph])):
                record_in_place_store(caller, write, total)

    def _save(self, part: object, save: Save, result: Value) -> None:
        if (part in self.memories or isinstance(part, Origin)) and result.graph and (needs := self.graph(save.needs)):
            is_sure = save.is_sure and not (self.holder != "self" and (save.guards or save.is_optional))
            save = save._replace(saver=self._saver(result), needs=needs, guards=self.caller.guards, is_sure=is_sure)
            may_be_copy = self._outer(part).may_be_copy if isinstance(part, Origin) else part in self.alternatives
            record_save(self.caller, Value(self._memory(part), may_be_copy=may_be_copy), save)

    def _saver(self, result: Value) -> Graph:
        saver = next((item.graph for item in result.items if item.graph), result.graph)
        assert saver
        return saver

    def _suspect(self, hazard: Hazard, result: Value) -> None:
        caller, is_other = self.caller, self.holder not in ("", "self")
        is_adding = hazard.harm in (Harm.RECORD, Harm.BLEND, Harm.STATISTIC)
        if is_other and is_adding and not caller.project.is_network(self.inner.procedure.owner):
            # A meter is right to add up what it is given. The fault is the caller's.
            if hazard.is_sure and caller.has_backward and (term := self.graph(hazard.needs)):
                caller.totals.append((Spot(caller.procedure, self.call), self.holder, term, term))
        elif hazard.harm is not Harm.LEAK and (needs := self.graph(hazard.needs)):
            # A branch that hands over a tensor to be written to is mostly there for decoding with a cache.
            is_sure = hazard.is_sure and not (hazard.is_to_argument and hazard.harm is Harm.SAVED and caller.guards)
            saver = self._saver(result) if hazard.saver and result.graph else None
            if hazard.harm is Harm.BLEND and is_pooled(needs):
                hazard = hazard._replace(harm=Harm.STATISTIC)
            caller.flow.hazards.append(hazard._replace(needs=needs, is_sure=is_sure, saver=saver, time=caller.time))
