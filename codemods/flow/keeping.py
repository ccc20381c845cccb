"""Notices the graphs that are kept beyond their step: in an attribute, a total or a list."""

import ast
from collections.abc import Callable, Sequence
from functools import reduce

from codemods.analysis.layers import attribute_layer, parameter_declaration
from codemods.flow.graphs import CERTAIN, GUESS, SURE, UNKNOWN, Attribute, Graph, Weights, close_behind, is_pooled
from codemods.flow.records import Flow, Harm, Hazard, Write
from codemods.flow.training import Training
from codemods.flow.values import NOTHING, PLAIN, Spot, Value, either, joined
from codemods.source.nodes import is_constant, keyword
from codemods.source.procedures import Procedure
from codemods.source.project import Project

BLENDING = {"", "add", "clone", "copy", "div", "lerp", "mul", "sub"}


class Keeping(Training):
    def __init__(self, project: Project, procedure: Procedure, flow_of: Callable[[Procedure], Flow]) -> None:
        super().__init__(project, procedure, flow_of)
        self.at_the_start: dict[str, Value] = {}  # the attributes of `self`
        self.kept: list[tuple[Spot, str, Graph, bool]] = []
        self.sums: dict[ast.AST, Graph] = {}  # what each statement that adds something up gave last
        self.evaluation_totals: list[tuple[Spot, str]] = []  # of a loop that lacks `no_grad`
        self.totals: list[tuple[Spot, str, Graph, Graph]] = []

    def container(self, members: Sequence[Value]) -> Value:
        held = [member for member in members if member.memory or member.graph or member.layer]
        element = reduce(either, held[-4:]) if held else PLAIN if members and members[0].is_plain else NOTHING
        return Value((object(),), joined(member.graph for member in held), is_plain=True, element=element)

    def attribute(self, name: str) -> Value:
        if assigned := self.variables.get(f"self.{name}"):
            return assigned
        if name not in self.at_the_start:
            self.at_the_start[name] = self._declared(name) if self.owner else NOTHING
        return self.at_the_start[name]

    def variable(self, name: str) -> Value:
        """Or an attribute, as `self.name`."""
        return self.attribute(name[5:]) if name.startswith("self.") else self.variables.get(name, NOTHING)

    def _declared(self, name: str) -> Value:
        assert self.owner
        origin = Attribute(name)
        if self.project.method(self.owner, name):  # a property, which may make a new tensor each time
            return Value(graph=Graph((), UNKNOWN))
        if declaration := parameter_declaration(self.project, self.owner, name):
            flag, constructor = keyword(declaration, "requires_grad", 1), self.project.assigned(self.owner, name)[0][0]
            is_switched = constructor.mentions(f".{name}.requires_grad")
            if (flag is None or is_constant(flag, True)) and not is_switched:
                return self.weights(name)
            need = UNKNOWN if is_constant(flag, False) or is_switched else CERTAIN
            return Value((origin,), Graph((), need, origin=Weights(name)), True)
        return Value(
            (origin,), Graph((), UNKNOWN, origin=origin), layer=attribute_layer(self.project, self.owner, name)
        )

    def keep(self, graph: Graph | None) -> None:
        """In an attribute."""
        self.lasting.append(graph)
        if graph and graph.inputs and not self.flow.keeps_weights:
            origins = (node.origin for node in close_behind(graph))
            self.flow.keeps_weights = graph.need == CERTAIN or any(isinstance(origin, Weights) for origin in origins)

    def store(self, spot: Spot, name: str, value: Value) -> None:
        self.assign(f"self.{name}", value)
        self.keep(value.graph)
        if value.graph and value.graph.need and not value.element:
            self.kept.append((spot, name, value.graph, False))

    def keep_in_place(self, write: Write, result: Graph) -> None:
        """A tensor that stays the same one chains the graphs of all that was ever written to it."""
        term = write.operand.graph
        for part in (part for part in write.target.memory if type(part) is Attribute):
            self.keep(term)
            if term and term.need and write.is_sure and not write.target.may_be_copy:
                self.kept.append((write.spot, part.name, result, True))

    def add_up(self, spot: Spot, name: str, old: Graph | None, term: Graph | None, total: Graph | None) -> None:
        """It matters if the sum goes on across a backward."""
        if term and total and self.has_backward and self.grad_enabled:
            earlier, self.sums[spot.node] = self.sums.get(spot.node), total
            is_carried = earlier in close_behind(old)
            spans_a_step = earlier and is_carried and earlier.time < self.last_backward
            if spans_a_step or (name.startswith("self.") and not self.loop_starts):
                self.totals.append((spot, name, term, total))
            elif is_carried and not self.last_backward and self._is_of_an_evaluation(term):
                self.evaluation_totals.append((spot, name))

    def _is_of_an_evaluation(self, term: Graph) -> bool:
        return bool(self.evaluated) and any(node.network in self.evaluated for node in close_behind(term, SURE))

    def leaks(self) -> list[Hazard]:
        in_a_loss = {statement for statement, total in self.sums.items() if total.needed_at}
        found = [
            (spot, name) for spot, name, term, total in self.totals if not total.needed_at and self.is_of_a_step(term)
        ]
        found += self.evaluation_totals if not self.last_backward else []
        lasting = Graph((), CERTAIN)
        return [
            Hazard(Harm.LEAK, spot, name, None, lasting, True) for spot, name in found if spot.node not in in_a_loss
        ]

    def carried_over(self) -> list[Hazard]:
        """The attributes whose old graph goes into their new one, or into the result."""
        hazards = []
        for spot, name, graph, in_place in self.kept:
            start, nodes = self.at_the_start.get(name), close_behind(graph, GUESS)
            old = start and start.graph
            if not old or isinstance(old.origin, Weights) or not (old.needed_at or old in nodes):
                continue
            users, is_sure = {old}, old in nodes
            for node in sorted(nodes, key=lambda node: node.time):
                users.update([node] if not users.isdisjoint(node.inputs) else ())
            is_blend = is_sure and all(node.operation in BLENDING and not node.network for node in users)
            is_weighted = is_blend and any(node.operation in ("lerp", "mul") for node in users)
            harm = Harm.BLEND if is_weighted else Harm.RECORD if is_blend or in_place else Harm.STATE
            harm = Harm.STATISTIC if is_weighted and is_pooled(graph) else harm
            hazards.append(Hazard(harm, spot, name, None, graph, is_sure))
        return hazards

    def made_once(self) -> list[Hazard]:
        """What a constructor computes from weights, in a way that a backward frees."""
        return [
            Hazard(Harm.ONCE, spot, name, None, graph, True)
            for spot, name, graph, in_place in self.kept
            if not in_place and graph.need == CERTAIN and graph in close_behind(self.attribute(name).graph)
            if any(node.saves for node in close_behind(graph, SURE))
        ]
