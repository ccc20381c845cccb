"""Does to a caller what a function of the project does, by a summary of its flow."""

import ast
from collections.abc import Iterable

from codemods.flow.graphs import (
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
from codemods.flow.operations import Operations
from codemods.flow.records import Backward, Flow, Harm, Hazard, Save, Summary, Write
from codemods.flow.values import NOTHING, Spot, Value, joined
from codemods.source import torch_facts as facts
from codemods.source.nodes import keyed

MOST_NETWORKS, MOST_HAZARDS = 8, 32  # that a caller sees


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

    def __init__(self, caller: Operations, call: ast.Call, inner: Flow, bound: dict[str, Value], holder: str) -> None:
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
                caller.step(event._replace(spot=spot, optimizer=self._name(event.optimizer)))
            elif root := self.graph(event.root):
                caller.backward(event._replace(spot=spot, root=root))
        for name, value in stored.items():
            caller.assign(f"self.{name}", value)
            caller.keep(value.graph)
        if result.graph or not inner.returned or inner.returned.graph is None:
            return result
        return result._replace(graph=caller.node(self.call, [value.graph for value in others], GUESS))

    def _outer(self, origin: Origin) -> Value:
        if isinstance(origin, Argument):
            return self.bound.get(origin.name, NOTHING)
        return self.caller.attribute(origin.name) if self.holder == "self" and "." not in origin.name else NOTHING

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
        result = caller.node(self.call, inputs)
        if result:
            result.operation, result.saves = summary.operation, bool(summary.savers)
            result.need = max(result.need, summary.need) if result.need else UNKNOWN
        return result

    def _core(self, savers: set[Graph], network: str) -> Graph | None:
        """Results that share a node of the callee's graph share one here."""
        for known, core in self.cores:
            if core.network == network and not known.isdisjoint(savers):
                return core
        made = self.caller.through_weights(self.call, network).graph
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
            caller.overwrite(write)
            if is_recorded and isinstance(origin, Argument) and (total := joined([graph, operand.graph])):
                caller.keep_in_place(write, total)

    def _save(self, part: object, save: Save, result: Value) -> None:
        if (part in self.memories or isinstance(part, Origin)) and result.graph and (needs := self.graph(save.needs)):
            is_sure = save.is_sure and not (self.holder != "self" and (save.guards or save.is_optional))
            save = save._replace(saver=self._saver(result), needs=needs, guards=self.caller.guards, is_sure=is_sure)
            may_be_copy = self._outer(part).may_be_copy if isinstance(part, Origin) else part in self.alternatives
            self.caller.note(Value(self._memory(part), may_be_copy=may_be_copy), save)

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
