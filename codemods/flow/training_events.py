"""Tracks backward passes and optimizer steps, and reports a backward through a freed or outdated graph."""

from itertools import islice

from codemods.flow.flow_facts import Backward, Reuse, Step
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import MOST_VISITED, PART, SURE, Graph, behind
from codemods.torch_usage.optimizer_calls import networks_of

MOST_EVENTS = 16  # that a caller sees


def record_backward(state: FlowState, backward: Backward) -> None:
    state.time = state.last_backward = state.time + 1
    backward = backward._replace(guards=state.guards, time=state.time)
    state.has_backward = True
    state.flow.losses.update([backward.root] * backward.is_whole)
    _expose_event(state, backward)
    nodes = _nodes_to_visit(state, backward.root)
    sure = set(islice(behind([backward.root], SURE), len(nodes)))
    likely = list(islice(behind([backward.root], PART), len(nodes)))
    if reuse := _find_reuse(state, backward, likely, sure):
        state.flow.reuses.append(reuse)
    state.traversed |= {node: backward for node in likely if node.saves}
    for node in nodes:
        node.needed_at = state.time
    state.last_trained = {node.network for node in nodes}
    state.trained |= state.last_trained


def _nodes_to_visit(state: FlowState, root: Graph) -> list[Graph]:
    """With a limited number of those that an earlier backward went through."""
    nodes, left = [], MOST_VISITED
    for node in behind([root]):
        nodes.append(node)
        if (left := left - bool(node.needed_at)) < 0:
            break
    return nodes


def _find_reuse(state: FlowState, backward: Backward, nodes: list[Graph], sure: set[Graph]) -> Reuse | None:
    for node in nodes:
        earlier = _invalidated_by(state, node)
        is_the_callees = earlier and node.at is earlier.spot.node is backward.spot.node  # and is reported there
        if earlier and not is_the_callees and state.leads_here(earlier.guards):
            loops = (starts for starts in reversed(state.loop_starts) if starts[0] < earlier.time <= starts[1])
            loop_start, turn_start = next(loops, (0, 0))
            # The results of unseen code need not share a graph, but a state and its output do.
            if node in sure or (turn_start and node.time > loop_start):
                return Reuse(node, earlier, backward, turn_start, loop_start)
    return None


def _invalidated_by(state: FlowState, node: Graph) -> Backward | Step | None:
    passed = state.traversed.get(node)
    if passed and passed.frees:
        return passed
    step = state.flow.stepped.get(node.network.rpartition(".")[2])
    if step and step.time > node.time:
        return step
    # `retain_graph=True` only hides that a graph goes on into the step after.
    is_carried = passed and any(start < node.time < passed.time < turn for start, turn in state.loop_starts)
    return passed if passed and is_carried and passed.time < state.last_step else None


def record_step(state: FlowState, step: Step) -> None:
    state.time = state.last_step = state.time + 1
    step = step._replace(guards=state.guards, time=state.time)
    _expose_event(state, step)
    networks = networks_of(state.project, state.procedure, step.optimizer) or _networks_by_name(state, step.optimizer)
    state.flow.stepped |= dict.fromkeys(networks, step)


def _networks_by_name(state: FlowState, optimizer: str) -> list[str]:
    """For an optimizer that was built elsewhere: the last loss's network that it is called after, if just one."""
    words = set(optimizer.rpartition(".")[2].lower().split("_"))
    names = {network.rpartition(".")[2] for network in state.last_trained}
    found = [name for name in names if name and words > set(name.lower().split("_"))]
    return found if len(found) == 1 else []


def _expose_event(state: FlowState, event: Backward | Step) -> None:
    if not state.guards and not state.loop_starts and len(state.flow.training) < MOST_EVENTS:
        state.flow.training.append(event)
