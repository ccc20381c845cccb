"""Tells the kinds of second backward apart, from the source alone."""

import ast
from bisect import bisect

from codemods.findings import Confidence
from codemods.flow.abstract_values import Spot
from codemods.flow.flow_facts import Flow, Reuse, Step
from codemods.flow.graph_nodes import PART, Graph, Weights, close_behind
from codemods.source.nodes import last_name
from codemods.source.project import Project, remembered
from codemods.torch_usage.backward_calls import moves_weights
from codemods.torch_usage.layer_types import Chain, TorchLayer, layer_of
from codemods.torch_usage.optimizer_calls import is_optimized, is_trained
from verifier.record import Label


def confidence_of_reuse(project: Project, flow: Flow, reuse: Reuse) -> Confidence:
    """Likely only if the source shows that the reused value has a graph."""
    has_graph = _is_trained(project, flow, reuse.node) or _is_in_plain_sight(project, flow, reuse.node)
    return Confidence.LIKELY if has_graph else Confidence.POSSIBLE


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


def includes_an_earlier_loss(flow: Flow, reuse: Reuse) -> bool:
    """Whether the failing loss is computed from a loss of an earlier iteration."""
    terms = close_behind(reuse.later.root)
    return any(root in terms for root in flow.losses if root.time < reuse.turn_start)


def has_step_between(project: Project, reuse: Reuse) -> bool:
    """Whether `step()` is called between the two backward calls."""
    return any(last_name(call) == "step" for call in _calls_between(project, reuse.earlier.spot, reuse.later.spot))


def moves_weights_between(project: Project, flow: Flow, reuse: Reuse) -> bool:
    """Whether a call other than `step()` changes the weights between the two backward calls, as in SAM."""
    calls = _calls_between(project, reuse.earlier.spot, reuse.later.spot)
    return any(last_name(call) != "step" and moves_weights(project, flow.procedure, call) for call in calls)


def is_input_of_a_new_forward(flow: Flow, reuse: Reuse) -> bool:
    """Whether a network runs again for the second loss, and the reused value comes from no trained network."""
    fresh = (node for node in close_behind(reuse.later.root, PART) if node.time > reuse.earlier.time)
    runs_again = any(node.network and not node.inputs for node in fresh)
    old = close_behind(reuse.node, PART)
    return runs_again and not any(is_trained(flow.procedure.source, node.network) for node in old)


@remembered
def _calls_between(project: Project, first: Spot, second: Spot) -> list[ast.Call]:
    statements = (s for s in first.procedure.statements if first.node.lineno < s.lineno < second.node.lineno)
    return [s.value for s in statements if isinstance(s, ast.Expr) and isinstance(s.value, ast.Call)]


def made(flow: Flow, reuse: Reuse) -> Label:
    """At the last call of a network that both losses use."""
    nodes = close_behind(reuse.node, PART)
    node = next((node for node in nodes if node.network), reuse.node)
    return Label(Spot(flow.procedure, node.at or reuse.later.spot.node).place, "computed here")


def statement_label(spot: Spot, text: str) -> Label:
    start = spot.node.lineno, spot.node.col_offset
    statements = spot.procedure.statements
    statement = statements[bisect(statements, start, key=lambda found: (found.lineno, found.col_offset)) - 1]
    return Label(spot.procedure.source.place(statement), text)


def passes_of(reuse: Reuse) -> tuple[Label, Label]:
    text = "updated here" if isinstance(reuse.earlier, Step) else "its graph is freed here"
    return statement_label(reuse.earlier.spot, text), statement_label(reuse.later.spot, "needed here")
