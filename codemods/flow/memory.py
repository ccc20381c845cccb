"""The variables at one point of a function, and which of their tensors are saved for backward."""

import ast
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import permutations

from codemods.flow.graphs import CERTAIN, SURE, Argument, Attribute, Graph, Origin, Weights, close_behind
from codemods.flow.records import Branch, Flow, Guards, Harm, Hazard, Save, Write
from codemods.flow.values import NEED, Spot, Value
from codemods.source.nodes import last_name
from codemods.source.procedures import Procedure
from codemods.source.project import Project

MOST_ALIASES = 100
MOST_SAVES, MOST_OUTER_WRITES = 4, 32  # that are kept, of one tensor and of one function


def _subjects(choice: ast.AST) -> frozenset[str]:
    test = getattr(choice, "test", None) or getattr(choice, "subject", choice)
    return frozenset(map(last_name, ast.walk(test))) - {"", "self"}


class Memory:
    def __init__(self, project: Project, procedure: Procedure, flow_of: Callable[[Procedure], Flow]) -> None:
        self.project, self.procedure, self.flow_of = project, procedure, flow_of
        self.source, self.owner, self.flow = procedure.source, procedure.owner, Flow(procedure)
        self.grad_enabled, self.is_evaluating, self.time = True, False, 0
        self.variables: dict[str, Value] = {}
        self.journal: list[tuple[str, Value | None]] = []  # to undo a branch; a copy for each would take square time
        self.holders: dict[object, dict[str, None]] = {}
        self.saved: dict[object, list[Save]] = {}
        self.guards: Guards = ()
        self.left: set[Branch] = set()  # the branches that end in a `return` or its like
        self.lasting: list[Graph | None] = []  # the graphs that outlive the call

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
        return guards[:shared] == self.guards[:shared] and self.left.isdisjoint(guards[shared:])

    def may_lead_here(self, guards: Guards) -> bool:
        taken = dict(self.guards)
        return all(taken[test] == side if test in taken else (test, side) not in self.left for test, side in guards)

    def _is_independent(self, guards: Guards) -> bool:
        """Whether those conditions and the ones here ask about different things."""
        there, here = ({_subjects(test) for test, _ in set(a) - set(b)} for a, b in permutations((guards, self.guards)))
        return all(one.isdisjoint(other) for one in there for other in here)

    def doubt(self, memory: Iterable[object], branch: Branch | None) -> None:
        """A variable has this memory only if that branch is not taken, or, with none, only outside training."""
        for saves in (self.saved[part] for part in memory if part in self.saved):
            saves[:] = [s._replace(is_sure=False) if branch is None or branch in s.guards else s for s in saves]

    def node(self, at: ast.expr | ast.stmt, graphs: Iterable[Graph | None], link: int = SURE) -> Graph | None:
        inputs = tuple(filter(None, graphs)) if self.grad_enabled else ()
        if not inputs:
            return None
        self.time += 1
        return Graph(inputs, max(map(NEED, inputs)), self.time, at, link)

    def weights(self, name: str) -> Value:
        origin = Weights(name)
        return Value((origin,), Graph((), CERTAIN, origin=origin), True)

    def note(self, value: Value, save: Save) -> None:
        if value.may_be_copy:
            save = save._replace(is_sure=False)
        for part in value.memory:
            saves = self.saved.setdefault(part, [])
            saves.append(save)
            del saves[:-MOST_SAVES]

    def overwrite(self, write: Write) -> None:
        if self.is_evaluating:
            return
        target = write.target
        is_sure = write.is_sure and not target.may_be_copy
        for part in target.memory:
            for save in self.saved.pop(part, ()):  # going out of place here mends the later writes too
                if self.may_lead_here(save.guards):
                    sure = is_sure and self._is_saved(save, write) and self._is_independent(save.guards)
                    self.suspect(Harm.SAVED, write, save.spot, save.needs, sure, save.saver)
            if isinstance(part, Weights) and write.is_recorded and target.graph:
                self.suspect(Harm.LEAF, write, None, target.graph, is_sure and len(target.memory) == 1)
            if isinstance(part, Argument | Attribute) and len(self.flow.outer_writes) < MOST_OUTER_WRITES:
                self._pass_on(part, write._replace(is_sure=is_sure and not self.guards and len(target.memory) == 1))
        if target.guarded_by and target.graph and write.is_recorded:
            self.suspect(Harm.VIEW, write, target.guarded_by, target.graph, is_sure and write.is_to_a_tensor)

    def _is_saved(self, save: Save, write: Write) -> bool:
        """Nearly every layer saves its input, so `+=` is suspect even with the layer out of sight."""
        if save.is_sure and save.is_unseen:
            is_plain = isinstance(write.spot.node, ast.AugAssign) and self.procedure.name == "forward"
            return is_plain or save.saver in close_behind(write.operand.graph)
        return save.is_sure

    def _pass_on(self, origin: Origin, write: Write) -> None:
        self.flow.outer_writes.append((origin, write))
        self.lasting.append(write.operand.graph)

    def suspect(
        self, harm: Harm, write: Write, cause: Spot | None, needs: Graph, is_sure: bool, saver: Graph | None = None
    ) -> None:
        self.time += 1
        is_to_argument = any(isinstance(part, Argument) for part in write.target.memory)
        hazard = Hazard(harm, write.spot, write.writer, cause, needs, is_sure, is_to_argument, saver, self.time)
        self.flow.hazards.append(hazard)

    def aliases_of(self, target: Value, own_name: str) -> tuple[str, ...] | None:
        """None if there are too many to go through at each write."""
        holders = [self.holders.get(part, {}) for part in target.memory]
        if sum(map(len, holders)) > MOST_ALIASES:
            return None
        held = {name: self.variables.get(name) for names in holders for name in names if name != own_name}
        return tuple(name for name, value in held.items() if value and not set(value.memory).isdisjoint(target.memory))
