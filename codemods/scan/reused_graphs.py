"""Tells the kinds of second backward apart, from the source alone."""

import ast
from bisect import bisect
from collections.abc import Iterator
from enum import Enum, auto

from codemods.findings import Confidence
from codemods.flow.abstract_values import Spot
from codemods.flow.flow_facts import Backward, Flow, Reuse, Step
from codemods.flow.graph_nodes import PART, Graph, Weights, close_behind
from codemods.source.nodes import last_name
from codemods.source.project import Project, remembered
from codemods.torch_usage.backward_calls import moves_weights
from codemods.torch_usage.layer_types import Chain, TorchLayer, layer_of
from codemods.torch_usage.optimizer_calls import is_optimized, is_trained
from verifier.record import Label


class Kind(Enum):
    STATE = auto()  # from the loop's last turn
    MADE_ONCE = auto()  # before the loop
    OLD_TERMS = auto()  # the last turn's loss itself
    WEIGHTS_MOVED = auto()  # by a two-pass optimizer
    INPUT = auto()
    STEP_TOO_EARLY = auto()
    SHARED = auto()  # by losses that feed one step


def reuses_of(project: Project, flow: Flow, kind: Kind) -> Iterator[tuple[Reuse, Confidence]]:
    for reuse in flow.reuses:
        if _kind(project, flow, reuse) is kind:
            has_graph = kind in (Kind.WEIGHTS_MOVED, Kind.OLD_TERMS) or any(
                shows(project, flow, reuse.node) for shows in (_is_trained, _is_in_plain_sight)
            )
            yield reuse, Confidence.LIKELY if has_graph else Confidence.POSSIBLE


def _is_trained(project: Project, flow: Flow, node: Graph) -> bool:
    nodes = close_behind(node, PART)
    names = {node.network.rpartition(".")[2] for node in nodes} - {""}
    has_leaf = any(isinstance(node.origin, Weights) and not node.origin.name for node in nodes)
    source = flow.procedure.source
    return has_leaf or any(name in flow.stepped or is_optimized(project, source, name) for name in names)


def _is_in_plain_sight(project: Project, flow: Flow, node: Graph) -> bool:
    """Made by torch's own layers, in a file that freezes none. A frozen network gives no graph."""
    calls = (node.at for node in close_behind(node, PART) if node.network and isinstance(node.at, ast.Call))
    layers = (layer_of(project, flow.procedure, call.func) for call in calls)
    is_built = any(isinstance(layer, TorchLayer) or (isinstance(layer, Chain) and layer.parts) for layer in layers)
    return is_built and b"requires_grad" not in flow.procedure.source.data


def _kind(project: Project, flow: Flow, reuse: Reuse) -> Kind:
    node, earlier = reuse.node, reuse.earlier
    if reuse.turn_start and node.time < reuse.loop_start:
        return Kind.MADE_ONCE
    if reuse.turn_start and node.time < reuse.turn_start:
        terms = close_behind(reuse.later.root)
        return (
            Kind.OLD_TERMS if any(root in terms for root in flow.losses if root.time < reuse.turn_start) else Kind.STATE
        )
    if isinstance(earlier, Step):
        return Kind.STEP_TOO_EARLY
    calls = _calls_between(project, earlier.spot, reuse.later.spot)
    if any(last_name(call) != "step" and moves_weights(project, flow.procedure, call) for call in calls):
        fresh = (other for other in close_behind(reuse.later.root, PART) if other.time > earlier.time)
        is_repeated = any(other.network and not other.inputs for other in fresh)
        is_moved = any(is_trained(flow.procedure.source, other.network) for other in close_behind(node, PART))
        return Kind.INPUT if is_repeated and not is_moved else Kind.WEIGHTS_MOVED
    return Kind.INPUT if any(last_name(call) == "step" for call in calls) else Kind.SHARED


@remembered
def _calls_between(project: Project, first: Spot, second: Spot) -> list[ast.Call]:
    statements = (s for s in first.procedure.statements if first.node.lineno < s.lineno < second.node.lineno)
    return [s.value for s in statements if isinstance(s, ast.Expr) and isinstance(s.value, ast.Call)]


def made(flow: Flow, reuse: Reuse) -> Label:
    """At the last call of a network that both losses use."""
    nodes = close_behind(reuse.node, PART)
    node = next((node for node in nodes if node.network), reuse.node)
    return Label(Spot(flow.procedure, node.at or reuse.later.spot.node).place, "computed here")


def first_use(flow: Flow, reuse: Reuse) -> Label:
    """Where the first loss takes in the value that the second one needs too."""
    assert isinstance(reuse.earlier, Backward)
    shared = set(close_behind(reuse.later.root))
    users = [node for node in close_behind(reuse.earlier.root) if node not in shared and node.at]
    at = next((node.at for node in users if any(g in shared and g.time >= reuse.node.time for g in node.inputs)), None)
    return Label(Spot(flow.procedure, at or reuse.earlier.spot.node).place, "used here")


def statement_label(spot: Spot, text: str) -> Label:
    start = spot.node.lineno, spot.node.col_offset
    statements = spot.procedure.statements
    statement = statements[bisect(statements, start, key=lambda found: (found.lineno, found.col_offset)) - 1]
    return Label(spot.procedure.source.place(statement), text)


def passes_of(reuse: Reuse) -> tuple[Label, Label]:
    text = "updated here" if isinstance(reuse.earlier, Step) else "its graph is freed here"
    return statement_label(reuse.earlier.spot, text), statement_label(reuse.later.spot, "needed here")
