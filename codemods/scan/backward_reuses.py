"""What the rules ask about a backward through a freed or outdated graph, and the labels that they show for it."""

import ast
from bisect import bisect

from codemods.findings import Confidence
from codemods.flow.abstract_values import CodeLocation
from codemods.flow.flow_facts import Flow, StaticReuse, StaticStep
from codemods.flow.graph_nodes import PART, GraphNode, WeightOrigin, nearest_upstream
from codemods.source.nodes import last_name
from codemods.source.project import Project, cached_per_project
from codemods.torch_usage.backward_calls import moves_weights
from codemods.torch_usage.layer_types import LayerSequence, TorchLayer, layer_of
from codemods.torch_usage.optimizer_calls import is_optimized, is_trained
from verifier.record import Label


def confidence_of_reuse(project: Project, flow: Flow, reuse: StaticReuse) -> Confidence:
    """Likely only if the source shows that the reused value has a graph."""
    has_graph = _is_trained(project, flow, reuse.node) or _is_from_torch_layers(project, flow, reuse.node)
    return Confidence.LIKELY if has_graph else Confidence.POSSIBLE


def _is_trained(project: Project, flow: Flow, node: GraphNode) -> bool:
    nodes = nearest_upstream(node, PART)
    names = {node.network.rpartition(".")[2] for node in nodes} - {""}
    has_leaf = any(isinstance(node.origin, WeightOrigin) and not node.origin.name for node in nodes)
    source = flow.procedure.source
    return has_leaf or any(name in flow.stepped or is_optimized(project, source, name) for name in names)


def _is_from_torch_layers(project: Project, flow: Flow, node: GraphNode) -> bool:
    """Whether torch's own layers computed it, in a file that freezes none. A frozen network gives no graph."""
    calls = (node.at for node in nearest_upstream(node, PART) if node.network and isinstance(node.at, ast.Call))
    layers = (layer_of(project, flow.procedure, call.func) for call in calls)
    is_built = any(
        isinstance(layer, TorchLayer) or (isinstance(layer, LayerSequence) and layer.parts) for layer in layers
    )
    return is_built and b"requires_grad" not in flow.procedure.source.data


def includes_an_earlier_loss(flow: Flow, reuse: StaticReuse) -> bool:
    """Whether the failing loss is computed from a loss of an earlier iteration."""
    terms = nearest_upstream(reuse.later.root)
    return any(root in terms for root in flow.losses if root.time < reuse.iteration_start)


def has_step_between(project: Project, reuse: StaticReuse) -> bool:
    """Whether `step()` is called between the two backward calls."""
    return any(
        last_name(call) == "step" for call in _calls_between(project, reuse.earlier.location, reuse.later.location)
    )


def moves_weights_between(project: Project, flow: Flow, reuse: StaticReuse) -> bool:
    """Whether a call other than `step()` changes the weights between the two backward calls, as in SAM."""
    calls = _calls_between(project, reuse.earlier.location, reuse.later.location)
    return any(last_name(call) != "step" and moves_weights(project, flow.procedure, call) for call in calls)


def is_input_of_a_new_forward(flow: Flow, reuse: StaticReuse) -> bool:
    """Whether a network runs again for the second loss, and the reused value comes from no trained network."""
    fresh = (node for node in nearest_upstream(reuse.later.root, PART) if node.time > reuse.earlier.time)
    runs_again = any(node.network and not node.inputs for node in fresh)
    old = nearest_upstream(reuse.node, PART)
    return runs_again and not any(is_trained(flow.procedure.source, node.network) for node in old)


@cached_per_project
def _calls_between(project: Project, first: CodeLocation, second: CodeLocation) -> list[ast.Call]:
    statements = (s for s in first.procedure.statements if first.node.lineno < s.lineno < second.node.lineno)
    return [s.value for s in statements if isinstance(s, ast.Expr) and isinstance(s.value, ast.Call)]


def computed_label(flow: Flow, reuse: StaticReuse) -> Label:
    """A label at the last call of a network that both losses use."""
    nodes = nearest_upstream(reuse.node, PART)
    node = next((node for node in nodes if node.network), reuse.node)
    return Label(CodeLocation(flow.procedure, node.at or reuse.later.location.node).place, "computed here")


def statement_label(location: CodeLocation, text: str) -> Label:
    start = location.node.lineno, location.node.col_offset
    statements = location.procedure.statements
    statement = statements[bisect(statements, start, key=lambda found: (found.lineno, found.col_offset)) - 1]
    return Label(location.procedure.source.place(statement), text)


def pass_labels(reuse: StaticReuse) -> tuple[Label, Label]:
    text = "updated here" if isinstance(reuse.earlier, StaticStep) else "its graph is freed here"
    return statement_label(reuse.earlier.location, text), statement_label(reuse.later.location, "needed here")
