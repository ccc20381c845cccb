"""What the interpreter knows at one point of a function. The other modules here are functions over this state."""

import ast
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import permutations
from typing import NamedTuple

from codemods.flow.abstract_values import NEED, Spot, Value
from codemods.flow.flow_facts import Backward, Branch, Flow, Guards, Save
from codemods.flow.graph_nodes import CERTAIN, SURE, Graph, Weights
from codemods.source.nodes import Positioned, last_name
from codemods.source.procedures import Procedure
from codemods.source.project import Project


class ProgramSlice(NamedTuple):
    """Limits the interpreter to the statements that mention some variables or their aliases, up to a line."""

    names: set[str]
    last_line: int


class FlowState:
    def __init__(self, project: Project, procedure: Procedure, flow_of: Callable[[Procedure], Flow]) -> None:
        self.project, self.procedure = project, procedure
        self.source, self.owner = procedure.source, procedure.owner
        self.flow = Flow(procedure)  # the result
        self.flow_of = flow_of  # analyses a callee
        self.slice: ProgramSlice | None = None
        self.time = 0  # a counter that orders operations, writes, backward passes and steps

        # Variables.
        self.variables: dict[str, Value] = {}  # assigned attributes too, as `self.name`
        self.journal: list[tuple[str, Value | None]] = []  # to undo a branch; copying would take quadratic time
        self.holders: dict[object, dict[str, None]] = {}  # the variables that have held each memory
        self.members: dict[tuple[object, str], Value] = {}  # so that `outputs[i]` is the same tensor each time
        self.initial_attributes: dict[str, Value] = {}  # of `self`, when the function starts
        self.returns_a_detach = False

        # Control flow.
        self.guards: Guards = ()
        self.exited: set[Branch] = set()  # the branches that end in `return`, `raise`, `break` or `continue`
        self.loop_starts: list[tuple[int, int]] = []  # when each open loop began, and when its iteration did
        self.grad_enabled = True
        self.is_evaluating = False  # in a branch that a training step does not take

        # For `overwrites`.
        self.saved: dict[object, list[Save]] = {}  # by memory

        # For `training_events`.
        self.has_backward = False
        self.last_backward = self.last_step = 0  # times
        self.traversed: dict[Graph, Backward] = {}  # the last backward through each node that saves tensors
        self.evaluated: set[str] = set()  # the networks that were put in evaluation mode
        self.trained: set[str] = set()  # the networks that any backward has reached
        self.last_trained: set[str] = set()  # those that the last one reached

        # For `stored_graphs`.
        self.escaping: list[Graph | None] = []  # the graphs that outlive the call
        self.attribute_stores: list[tuple[Spot, str, Graph, bool]] = []  # where, name, graph, whether in place
        self.sums: dict[ast.AST, Graph] = {}  # the last result of each statement that adds to a total
        self.totals: list[tuple[Spot, str, Graph, Graph]] = []  # where, name, the added term, the new total
        self.evaluation_totals: list[tuple[Spot, str]] = []  # in an evaluation loop that lacks `no_grad`

    def assign(self, name: str, value: Value) -> None:
        self.journal.append((name, self.variables.get(name)))
        self.variables[name] = value
        for part in value.memory:
            self.holders.setdefault(part, {})[name] = None

    def undo(self, mark: int) -> dict[str, Value]:
        """Returns what had been assigned since the journal had that length."""
        changes = {name: self.variables[name] for name, _ in self.journal[mark:]}
        while len(self.journal) > mark:
            name, old = self.journal.pop()
            if old is None:
                del self.variables[name]
            else:
                self.variables[name] = old
        return changes

    @contextmanager
    def in_branch(self, choice: ast.AST, side: int, training: int | None) -> Iterator[None]:
        """If `training` is given, only that side is taken in a training step."""
        outer = self.guards, self.grad_enabled, self.is_evaluating
        self.guards += () if side == training else ((choice, side),)
        self.is_evaluating |= training not in (None, side)
        self.grad_enabled &= not self.is_evaluating
        yield
        self.guards, self.grad_enabled, self.is_evaluating = outer

    def leads_here(self, guards: Guards) -> bool:
        """Whether one run surely can pass both there and here. Two conditions might exclude each other."""
        shared = min(len(guards), len(self.guards))
        return guards[:shared] == self.guards[:shared] and self.exited.isdisjoint(guards[shared:])

    def may_lead_here(self, guards: Guards) -> bool:
        taken = dict(self.guards)
        return all(taken[test] == side if test in taken else (test, side) not in self.exited for test, side in guards)

    def is_independent_of(self, guards: Guards) -> bool:
        """Whether those conditions and the ones here ask about different things."""
        there, here = ({_subjects(test) for test, _ in set(a) - set(b)} for a, b in permutations((guards, self.guards)))
        return all(one.isdisjoint(other) for one in there for other in here)

    def add_node(self, at: ast.expr | ast.stmt, graphs: Iterable[Graph | None], link: int = SURE) -> Graph | None:
        inputs = tuple(filter(None, graphs)) if self.grad_enabled else ()
        if not inputs:
            return None
        self.time += 1
        return Graph(inputs, max(map(NEED, inputs)), self.time, at, link)

    def new_weights(self, name: str) -> Value:
        origin = Weights(name)
        return Value((origin,), Graph((), CERTAIN, origin=origin), True)

    def layer_weights(self, at: Positioned, network: str) -> Value:
        return Value(graph=Graph((), CERTAIN, self.time + 1, at, saves=True, network=network))


def _subjects(choice: ast.AST) -> frozenset[str]:
    test = getattr(choice, "test", None) or getattr(choice, "subject", choice)
    return frozenset(map(last_name, ast.walk(test))) - {"", "self"}
