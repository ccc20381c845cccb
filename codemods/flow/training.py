"""Follows the backward passes and the optimizers' steps."""

from collections.abc import Callable
from itertools import islice

from codemods.analysis.optimizers import networks_of
from codemods.flow.graphs import CERTAIN, MEMBER, MOST_VISITED, PART, SURE, Graph, Weights, behind, close_behind
from codemods.flow.memory import Memory
from codemods.flow.records import Backward, Flow, Reuse, Step
from codemods.source.procedures import Procedure
from codemods.source.project import Project

MOST_EVENTS = 16  # that a caller sees


class Training(Memory):
    def __init__(self, project: Project, procedure: Procedure, flow_of: Callable[[Procedure], Flow]) -> None:
        super().__init__(project, procedure, flow_of)
        self.has_backward, self.last_backward, self.last_step = False, 0, 0
        self.evaluated: set[str] = set()  # the networks that were put in evaluation mode
        self.loop_starts: list[tuple[int, int]] = []  # of each open loop, and of its turn
        self.passed: dict[Graph, Backward] = {}
        self.last_trained: set[str] = set()
        self.trained: set[str] = set()  # the networks that a backward has reached

    def backward(self, backward: Backward) -> None:
        self.time = self.last_backward = self.time + 1
        backward = backward._replace(guards=self.guards, time=self.time)
        self.has_backward = True
        self.flow.losses.update([backward.root] * backward.is_whole)
        self._tell_callers(backward)
        nodes = self._unvisited(backward.root)
        sure = set(islice(behind([backward.root], SURE), len(nodes)))
        likely = list(islice(behind([backward.root], PART), len(nodes)))
        if reuse := self._reuse(backward, likely, sure):
            self.flow.reuses.append(reuse)
        self.passed |= {node: backward for node in likely if node.saves}
        for node in nodes:
            node.needed_at = self.time
        self.last_trained = {node.network for node in nodes}
        self.trained |= self.last_trained

    def _unvisited(self, root: Graph) -> list[Graph]:
        """With a limited number of those that an earlier backward went through."""
        nodes, left = [], MOST_VISITED
        for node in behind([root]):
            nodes.append(node)
            if (left := left - bool(node.needed_at)) < 0:
                break
        return nodes

    def _reuse(self, backward: Backward, nodes: list[Graph], sure: set[Graph]) -> Reuse | None:
        for node in nodes:
            earlier = self._spoiler(node)
            is_the_callees = earlier and node.at is earlier.spot.node is backward.spot.node  # and is reported there
            if earlier and not is_the_callees and self.leads_here(earlier.guards):
                loops = (starts for starts in reversed(self.loop_starts) if starts[0] < earlier.time <= starts[1])
                loop_start, turn_start = next(loops, (0, 0))
                # The results of unseen code need not share a graph, but a state and its output do.
                if node in sure or (turn_start and node.time > loop_start):
                    return Reuse(node, earlier, backward, turn_start, loop_start)
        return None

    def _spoiler(self, node: Graph) -> Backward | Step | None:
        passed = self.passed.get(node)
        if passed and passed.frees:
            return passed
        step = self.flow.stepped.get(node.network.rpartition(".")[2])
        if step and step.time > node.time:
            return step
        # `retain_graph=True` only hides that a graph goes on into the step after.
        is_carried = passed and any(start < node.time < passed.time < turn for start, turn in self.loop_starts)
        return passed if passed and is_carried and passed.time < self.last_step else None

    def step(self, step: Step) -> None:
        self.time = self.last_step = self.time + 1
        step = step._replace(guards=self.guards, time=self.time)
        self._tell_callers(step)
        networks = networks_of(self.project, self.procedure, step.optimizer) or self._namesakes(step.optimizer)
        self.flow.stepped |= dict.fromkeys(networks, step)

    def _namesakes(self, optimizer: str) -> list[str]:
        """For an optimizer that was built elsewhere: the last loss's network that it is called after, if just one."""
        words = set(optimizer.rpartition(".")[2].lower().split("_"))
        names = {network.rpartition(".")[2] for network in self.last_trained}
        found = [name for name in names if name and words > set(name.lower().split("_"))]
        return found if len(found) == 1 else []

    def _tell_callers(self, event: Backward | Step) -> None:
        if not self.guards and not self.loop_starts and len(self.flow.training) < MOST_EVENTS:
            self.flow.training.append(event)

    def is_of_a_step(self, term: Graph) -> bool:
        """Whether it holds a loss, or something trained that a loss was made from."""
        return any(
            node in self.flow.losses
            or (node.needed_at and node.need == CERTAIN and not isinstance(node.origin, Weights))
            for node in close_behind(term, MEMBER)
        )
