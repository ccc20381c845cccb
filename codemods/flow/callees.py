"""Applies the effects of a layer, or of a function of the project, to the function that calls it."""

import ast
from collections.abc import Iterable, Sequence

from codemods.flow.abstract_values import OPAQUE, AbstractValue, CodeLocation, join_graphs
from codemods.flow.flow_facts import (
    Flow,
    FlowFault,
    FlowFaultKind,
    GraphSummary,
    StaticBackward,
    StaticSave,
    StaticWrite,
)
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import (
    CERTAIN_GRAD,
    GUESS,
    LIKELY_GRAD,
    PART,
    SURE,
    UNKNOWN_GRAD,
    ArgumentOrigin,
    GraphNode,
    ValueOrigin,
    WeightOrigin,
    is_pooled,
    upstream,
)
from codemods.flow.overwrites import record_save, record_write
from codemods.flow.stored_graphs import read_attribute, record_escape, record_in_place_store
from codemods.flow.tensor_ops import apply_in_place, apply_operation
from codemods.flow.training_events import record_backward, record_step
from codemods.source import torch_facts as facts
from codemods.source.nodes import dotted, keyed
from codemods.source.procedures import Class, Procedure
from codemods.torch_usage.layer_types import Layer, LayerSequence, TorchLayer

LONGEST_FAR_CALLEE = 20  # statements
RECURRENT = ("gru", "lstm", "lstmcell", "multiheadattention", "rnn")  # they return several tensors
WITH_WEIGHTS = ("bilinear", "conv", "convtranspose", "embedding", "grucell", "linear", "prelu", "rnncell", *RECURRENT)
MOST_NETWORKS, MOST_FAULTS = 8, 32  # limits on what a caller takes over

Keywords = dict[str, AbstractValue]


def apply_layer(
    state: FlowState, call: ast.Call, layer: Layer, arguments: Sequence[AbstractValue], named: Keywords
) -> AbstractValue:
    if isinstance(layer, LayerSequence) and layer.parts:
        for part in layer.parts:
            arguments, named = [apply_layer(state, call, part, arguments, named)], {}
        return arguments[0]
    if isinstance(layer, TorchLayer):
        return _apply_torch_layer(state, call, layer, [*arguments, *named.values()])
    if isinstance(layer, Class):
        entry = state.project.method(layer, "forward") or state.project.method(layer, "__call__")
        if entry and (inner := state.flow_of(entry)).returned:
            return call_procedure(state, call, entry, arguments, named, keyed(call.func))
        state.flow.hit_depth_limit |= bool(entry and inner.hit_depth_limit)
    return apply_opaque_layer(state, call, [*arguments, *named.values()], has_weights=True)


def apply_opaque_layer(
    state: FlowState, call: ast.Call, arguments: Sequence[AbstractValue], has_weights: bool
) -> AbstractValue:
    weights = state.layer_weights(call, keyed(call.func)).graph if has_weights else None
    graph = state.add_node(call, [*(argument.graph for argument in arguments), weights])
    if graph and state.has_backward:
        graph.network = keyed(call.func)
    if graph and arguments and has_weights:
        graph.operation = "call"
        save = StaticSave(CodeLocation(state.procedure, call), graph, graph, state.branches, by_opaque_layer=True)
        record_save(state, arguments[0], save)
    return AbstractValue((object(),), graph)


def opaque_result(state: FlowState, call: ast.Call, values: Sequence[AbstractValue], link: int) -> AbstractValue:
    """The result of a call that is neither analysed nor a layer."""
    return AbstractValue((object(),), state.add_node(call, [value.graph for value in values], link))


def _apply_torch_layer(
    state: FlowState, call: ast.Call, layer: TorchLayer, arguments: list[AbstractValue]
) -> AbstractValue:
    if layer.name in WITH_WEIGHTS or "norm" in layer.name or layer.name.startswith("transformer"):
        arguments.append(state.layer_weights(call, keyed(call.func)))
    if layer.in_place and arguments:
        write = StaticWrite(
            CodeLocation(layer.procedure, layer.built), f"an in-place `{layer.name}`", arguments[0], OPAQUE
        )
        result = apply_in_place(state, write, layer.name, arguments, dotted(call.args[0]) if call.args else "")
    else:
        result = apply_operation(state, call, layer.name, arguments)
    for saves in (state.saved.get(part, []) for part in result.memory[-1:] if layer.is_optional):
        saves[:] = [save._replace(is_optional=True) for save in saves]
    return AbstractValue(result.memory, result.graph) if layer.name in RECURRENT else result


def call_procedure(
    state: FlowState,
    call: ast.Call,
    callee: Procedure,
    arguments: Sequence[AbstractValue],
    named: Keywords,
    holder: str,
) -> AbstractValue:
    """Applies a function of the project, and returns its result. `holder` is the caller's name for its `self`."""
    state.flow.callees[callee] = state.flow.callees.get(callee) or state.grad_enabled
    inner = state.flow_of(callee) if _is_worth_analysing(state, callee) else None
    state.flow.hit_depth_limit |= bool(inner and inner.hit_depth_limit)
    if not inner or not inner.is_known:
        return opaque_result(state, call, [*arguments, *named.values()], GUESS)
    starred = next((i for i, node in enumerate(call.args) if isinstance(node, ast.Starred)), len(arguments))
    bound = dict(zip(callee.parameters, arguments[:starred], strict=False)) | named
    effects = _CallEffects(state, call, inner, bound, holder)
    return effects.result([*arguments[starred:], *arguments[len(callee.parameters) :], *named.values()])


def _is_worth_analysing(state: FlowState, callee: Procedure) -> bool:
    """A long function in another file is rarely model code, so it is skipped."""
    is_near = callee.source is state.source or callee.name == "forward" or state.has_backward
    return is_near or len(callee.statements) <= LONGEST_FAR_CALLEE


def _summary_of(flow: Flow, graph: GraphNode) -> GraphSummary:
    if graph not in flow.summaries:
        nodes = list(upstream([graph]))
        origins = {node.origin: GUESS for node in nodes if node.origin}
        origins |= {node.origin: SURE for node in upstream([graph], PART) if node.origin}
        operations = {node.operation for node in nodes}
        flow.summaries[graph] = GraphSummary(
            origins,
            list(dict.fromkeys(node.network for node in nodes if node.network))[:MOST_NETWORKS],
            {node for node in nodes if node.saves},
            CERTAIN_GRAD
            if graph.grad_level == CERTAIN_GRAD
            else UNKNOWN_GRAD
            if operations.isdisjoint(facts.ACTIVATIONS)
            else LIKELY_GRAD,
            "mean" if is_pooled(graph) else min(operations & facts.ACTIVATIONS, default=""),
        )
    return flow.summaries[graph]


class _CallEffects:
    """Replays a callee's writes, saves, faults and backward passes in its caller, for one call."""

    def __init__(
        self, caller: FlowState, call: ast.Call, inner: Flow, bound: dict[str, AbstractValue], holder: str
    ) -> None:
        self.caller, self.call, self.inner, self.bound, self.holder = caller, call, inner, bound, holder
        self.memories: dict[object, tuple[object, ...]] = {}
        self.graphs: dict[GraphNode, GraphNode | None] = {}
        self.alternatives: set[object] = set()  # memories that a result may have, where another of them is not saved
        self.shared_weights: list[tuple[set[GraphNode], GraphNode]] = []

    def result(self, others: Iterable[AbstractValue]) -> AbstractValue:
        caller, inner = self.caller, self.inner
        for origin, write in inner.external_writes:
            self._write(origin, write)
        result = self.value(inner.returned) if inner.returned else OPAQUE
        stored = {name: self.value(value) for name, value in inner.stored.items() if self.holder == "self"}
        for part, save in inner.saved.items() if caller.grad_enabled else ():
            self._save(part, save, result)
        for fault in inner.faults[:MOST_FAULTS] if caller.grad_enabled else ():
            self._report(fault, result)
        for event in inner.training:
            location = CodeLocation(caller.procedure, self.call)
            if not isinstance(event, StaticBackward):
                record_step(caller, event._replace(location=location, optimizer=self._name(event.optimizer)))
            elif root := self.graph(event.root):
                record_backward(caller, event._replace(location=location, root=root))
        for name, value in stored.items():
            caller.assign(f"self.{name}", value)
            record_escape(caller, value.graph)
        if result.graph or not inner.returned or inner.returned.graph is None:
            return result
        return result._replace(graph=caller.add_node(self.call, [value.graph for value in others], GUESS))

    def _in_caller(self, origin: ValueOrigin) -> AbstractValue:
        if isinstance(origin, ArgumentOrigin):
            return self.bound.get(origin.name, OPAQUE)
        return read_attribute(self.caller, origin.name) if self.holder == "self" and "." not in origin.name else OPAQUE

    def _name(self, name: str) -> str:
        if passed := self.inner.procedure.bind(self.call).get(name):
            return keyed(passed)
        return self.holder if name.startswith("self.") and self.holder != "self" else name

    def graph(self, graph: GraphNode | None) -> GraphNode | None:
        if graph and graph not in self.graphs:
            self.graphs[graph] = self._translate(graph) if self.caller.grad_enabled or graph.origin else None
        return graph and self.graphs[graph]

    def _translate(self, graph: GraphNode) -> GraphNode | None:
        if graph.origin and (outer := self._in_caller(graph.origin)) is not OPAQUE:
            return outer.graph
        summary, caller = _summary_of(self.inner, graph), self.caller
        inputs = [join_graphs([self._in_caller(origin).graph], link) for origin, link in summary.origins.items()]
        if summary.grad_level == CERTAIN_GRAD:
            has_own = self.holder != "self" and any(isinstance(origin, WeightOrigin) for origin in summary.origins)
            names = dict.fromkeys([*map(self._name, summary.networks), *[self.holder] * has_own])
            inputs += [self._shared_weights(summary.savers, name) for name in names or [""]]
        result = caller.add_node(self.call, inputs)
        if result:
            result.operation, result.saves = summary.operation, bool(summary.savers)
            result.grad_level = max(result.grad_level, summary.grad_level) if result.grad_level else UNKNOWN_GRAD
        return result

    def _shared_weights(self, savers: set[GraphNode], network: str) -> GraphNode | None:
        """The caller's node for the callee's weights. Results that share a node in the callee share this one."""
        for known, weights in self.shared_weights:
            if weights.network == network and not known.isdisjoint(savers):
                return weights
        made = self.caller.layer_weights(self.call, network).graph
        assert made
        made.saves = bool(savers)
        self.shared_weights.append((savers, made))
        return made

    def _memory(self, part: object) -> tuple[object, ...]:
        if part not in self.memories:
            self.memories[part] = (self._in_caller(part).memory if isinstance(part, ValueOrigin) else ()) or (object(),)
        return self.memories[part]

    def value(self, value: AbstractValue) -> AbstractValue:
        graph = self.graph(value.graph)
        if not all(part in self.inner.saved for part in value.memory):
            self.alternatives.update(value.memory)
        is_mixed = len(value.memory) > 1 and any(isinstance(part, ValueOrigin) for part in value.memory)
        return value._replace(
            memory=tuple(dict.fromkeys(outer for part in value.memory for outer in self._memory(part)))[-8:],
            graph=graph,
            may_be_copy=value.may_be_copy or is_mixed,
            guarded_by=value.guarded_by if graph else None,
            items=tuple(map(self.value, value.items)),
            element=value.element and self.value(value.element),
        )

    def _write(self, origin: ValueOrigin, write: StaticWrite) -> None:
        caller, target = self.caller, self._in_caller(origin)
        if target.memory and not target.is_plain:
            graph = None if write.target.graph is None else target.graph
            operand = AbstractValue(graph=self.graph(write.operand.graph))
            is_recorded = write.is_recorded and caller.grad_enabled
            write = write._replace(target=target._replace(graph=graph), operand=operand, is_recorded=is_recorded)
            record_write(caller, write)
            if is_recorded and isinstance(origin, ArgumentOrigin) and (total := join_graphs([graph, operand.graph])):
                record_in_place_store(caller, write, total)

    def _save(self, part: object, save: StaticSave, result: AbstractValue) -> None:
        if (
            (part in self.memories or isinstance(part, ValueOrigin))
            and result.graph
            and (grad_source := self.graph(save.grad_source))
        ):
            is_sure = save.is_sure and not (self.holder != "self" and (save.branches or save.is_optional))
            save = save._replace(
                saver=self._saver(result), grad_source=grad_source, branches=self.caller.branches, is_sure=is_sure
            )
            may_be_copy = (
                self._in_caller(part).may_be_copy if isinstance(part, ValueOrigin) else part in self.alternatives
            )
            record_save(self.caller, AbstractValue(self._memory(part), may_be_copy=may_be_copy), save)

    def _saver(self, result: AbstractValue) -> GraphNode:
        saver = next((item.graph for item in result.items if item.graph), result.graph)
        assert saver
        return saver

    def _report(self, fault: FlowFault, result: AbstractValue) -> None:
        caller, is_other = self.caller, self.holder not in ("", "self")
        is_adding = fault.kind in (FlowFaultKind.ACCUMULATOR, FlowFaultKind.MOVING_AVERAGE, FlowFaultKind.STATISTIC)
        if is_other and is_adding and not caller.project.is_network(self.inner.procedure.owner):
            # A meter is right to add up what it is given. The fault is the caller's.
            if fault.is_sure and caller.has_backward and (term := self.graph(fault.grad_source)):
                caller.totals.append((CodeLocation(caller.procedure, self.call), self.holder, term, term))
        elif fault.kind is not FlowFaultKind.LEAK and (grad_source := self.graph(fault.grad_source)):
            # A tensor that is passed for writing inside a branch is usually a cache for decoding.
            is_sure = fault.is_sure and not (
                fault.is_to_argument and fault.kind is FlowFaultKind.SAVED_WRITE and caller.branches
            )
            saver = self._saver(result) if fault.saver and result.graph else None
            if fault.kind is FlowFaultKind.MOVING_AVERAGE and is_pooled(grad_source):
                fault = fault._replace(kind=FlowFaultKind.STATISTIC)
            caller.flow.faults.append(
                fault._replace(grad_source=grad_source, is_sure=is_sure, saver=saver, time=caller.time)
            )
