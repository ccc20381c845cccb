"""What the interpreter knows at one point of a function. The other modules here are functions over this state."""

import ast
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import permutations
from typing import NamedTuple

from codemods.flow.abstract_values import GRAD_LEVEL, AbstractValue, CodeLocation
from codemods.flow.flow_facts import Branch, Branches, Flow, StaticBackward, StaticSave
from codemods.flow.graph_nodes import CERTAIN_GRAD, SURE, GraphNode, WeightOrigin
from codemods.source.nodes import Positioned, last_name
from codemods.source.procedures import Procedure
from codemods.source.project import Project

StoredGraph = tuple[CodeLocation, str, GraphNode, bool]  # where, the attribute, its graph, whether in place
AddedTerm = tuple[CodeLocation, str, GraphNode, GraphNode]  # where, the total's name, the term, the new total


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
        self.variables: dict[str, AbstractValue] = {}  # assigned attributes too, as `self.name`
        self.journal: list[tuple[str, AbstractValue | None]] = []  # to undo a branch; copying would take quadratic time
        self.holders: dict[object, dict[str, None]] = {}  # the variables that have held each memory
        self.members: dict[tuple[object, str], AbstractValue] = {}  # so that `outputs[i]` is the same tensor each time
        self.initial_attributes: dict[str, AbstractValue] = {}  # of `self`, when the function starts
        self.returns_a_detach = False

        # Control flow.
        self.branches: Branches = ()
        self.exited: set[Branch] = set()  # the branches that end in `return`, `raise`, `break` or `continue`
        self.loop_starts: list[tuple[int, int]] = []  # when each open loop began, and when its iteration did
        self.grad_enabled = True
        self.is_evaluating = False  # in a branch that a training step does not take

        # For `overwrites`.
        self.saved: dict[object, list[StaticSave]] = {}  # by memory

        # For `training_events`.
        self.has_backward = False
        self.last_backward = self.last_step = 0  # times
        self.traversed: dict[GraphNode, StaticBackward] = {}  # the last backward through each node that saves tensors
        self.evaluated: set[str] = set()  # the networks that were put in evaluation mode
        self.trained: set[str] = set()  # the networks that any backward has reached
        self.last_trained: set[str] = set()  # those that the last one reached

        # For `stored_graphs`.
        self.escaping: list[GraphNode | None] = []  # the graphs that outlive the call
        self.attribute_stores: list[StoredGraph] = []
        self.sums: dict[ast.AST, GraphNode] = {}  # the last result of each statement that adds to a total
        self.totals: list[AddedTerm] = []
        self.evaluation_totals: list[tuple[CodeLocation, str]] = []  # in an evaluation loop that lacks `no_grad`

    def assign(self, name: str, value: AbstractValue) -> None:
        self.journal.append((name, self.variables.get(name)))
        self.variables[name] = value
        for part in value.memory:
            self.holders.setdefault(part, {})[name] = None

    def undo(self, mark: int) -> dict[str, AbstractValue]:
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
        outer = self.branches, self.grad_enabled, self.is_evaluating
        self.branches += () if side == training else ((choice, side),)
        self.is_evaluating |= training not in (None, side)
        self.grad_enabled &= not self.is_evaluating
        yield
        self.branches, self.grad_enabled, self.is_evaluating = outer

    def leads_here(self, branches: Branches) -> bool:
        """Whether one run can surely take both those branches and the present ones."""
        shared = min(len(branches), len(self.branches))
        return branches[:shared] == self.branches[:shared] and self.exited.isdisjoint(branches[shared:])

    def may_lead_here(self, branches: Branches) -> bool:
        taken = dict(self.branches)
        return all(taken[test] == side if test in taken else (test, side) not in self.exited for test, side in branches)

    def is_independent_of(self, branches: Branches) -> bool:
        """Whether those conditions and the present ones test different names."""
        there, here = (
            {_subjects(test) for test, _ in set(a) - set(b)} for a, b in permutations((branches, self.branches))
        )
        return all(one.isdisjoint(other) for one in there for other in here)

    def add_node(
        self, at: ast.expr | ast.stmt, graphs: Iterable[GraphNode | None], link: int = SURE
    ) -> GraphNode | None:
        inputs = tuple(filter(None, graphs)) if self.grad_enabled else ()
        if not inputs:
            return None
        self.time += 1
        return GraphNode(inputs, max(map(GRAD_LEVEL, inputs)), self.time, at, link)

    def new_weights(self, name: str) -> AbstractValue:
        origin = WeightOrigin(name)
        return AbstractValue((origin,), GraphNode((), CERTAIN_GRAD, origin=origin), True)

    def layer_weights(self, at: Positioned, network: str) -> AbstractValue:
        return AbstractValue(graph=GraphNode((), CERTAIN_GRAD, self.time + 1, at, saves=True, network=network))


def _subjects(choice: ast.AST) -> frozenset[str]:
    test = getattr(choice, "test", None) or getattr(choice, "subject", choice)
    return frozenset(map(last_name, ast.walk(test))) - {"", "self"}
