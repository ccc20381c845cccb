"""Tracks backward passes and optimizer steps, and reports a backward through a freed or outdated graph."""

from itertools import islice

from codemods.flow.flow_facts import StaticBackward, StaticReuse, StaticStep
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import MOST_VISITED, PART, SURE, GraphNode, upstream
from codemods.torch_usage.optimizer_calls import networks_of

MOST_EVENTS = 16  # limits what a caller takes over


def record_backward(state: FlowState, backward: StaticBackward) -> None:
    state.time = state.last_backward = state.time + 1
    backward = backward._replace(branches=state.branches, time=state.time)
    state.has_backward = True
    state.flow.losses.update([backward.root] * backward.is_whole)
    _expose_event(state, backward)
    nodes = _nodes_to_visit(state, backward.root)
    sure = set(islice(upstream([backward.root], SURE), len(nodes)))
    likely = list(islice(upstream([backward.root], PART), len(nodes)))
    if reuse := _find_reuse(state, backward, likely, sure):
        state.flow.reuses.append(reuse)
    state.traversed |= {node: backward for node in likely if node.saves}
    for node in nodes:
        node.needed_at = state.time
    state.last_trained = {node.network for node in nodes}
    state.trained |= state.last_trained


def _nodes_to_visit(state: FlowState, root: GraphNode) -> list[GraphNode]:
    """The nodes behind the root, with only a limited number of those that an earlier backward has visited."""
    nodes, left = [], MOST_VISITED
    for node in upstream([root]):
        nodes.append(node)
        if (left := left - bool(node.needed_at)) < 0:
            break
    return nodes


def _find_reuse(
    state: FlowState, backward: StaticBackward, nodes: list[GraphNode], sure: set[GraphNode]
) -> StaticReuse | None:
    for node in nodes:
        earlier = _invalidated_by(state, node)
        is_the_callees = earlier and node.at is earlier.location.node is backward.location.node  # reported there
        if earlier and not is_the_callees and state.leads_here(earlier.branches):
            loops = (starts for starts in reversed(state.loop_starts) if starts[0] < earlier.time <= starts[1])
            loop_start, iteration_start = next(loops, (0, 0))
            # The results of unknown code need not share a graph, but a state and its output do.
            if node in sure or (iteration_start and node.time > loop_start):
                return StaticReuse(node, earlier, backward, iteration_start, loop_start)
    return None


def _invalidated_by(state: FlowState, node: GraphNode) -> StaticBackward | StaticStep | None:
    passed = state.traversed.get(node)
    if passed and passed.frees:
        return passed
    step = state.flow.stepped.get(node.network.rpartition(".")[2])
    if step and step.time > node.time:
        return step
    # `retain_graph=True` only hides that a graph is used again in the next step.
    is_old = passed and any(loop < node.time < passed.time < iteration for loop, iteration in state.loop_starts)
    return passed if passed and is_old and passed.time < state.last_step else None


def record_step(state: FlowState, step: StaticStep) -> None:
    state.time = state.last_step = state.time + 1
    step = step._replace(branches=state.branches, time=state.time)
    _expose_event(state, step)
    networks = networks_of(state.project, state.procedure, step.optimizer) or _networks_by_name(state, step.optimizer)
    state.flow.stepped |= dict.fromkeys(networks, step)


def _networks_by_name(state: FlowState, optimizer: str) -> list[str]:
    """For an optimizer that is built elsewhere: the one network of the last loss whose name is part of its own."""
    words = set(optimizer.rpartition(".")[2].lower().split("_"))
    names = {network.rpartition(".")[2] for network in state.last_trained}
    found = [name for name in names if name and words > set(name.lower().split("_"))]
    return found if len(found) == 1 else []


def _expose_event(state: FlowState, event: StaticBackward | StaticStep) -> None:
    if not state.branches and not state.loop_starts and len(state.flow.training) < MOST_EVENTS:
        state.flow.training.append(event)
