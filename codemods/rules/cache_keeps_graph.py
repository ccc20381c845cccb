"""A cached tensor still has the graph of an earlier step. The fix detaches it where it is stored."""

import ast
from collections.abc import Iterator

from codemods.analysis.constant_parameters import is_declared_constant, is_made_only_of, unfreezes_selectively
from codemods.analysis.stores import Store, conditions_of, is_read_back, stores_in
from codemods.findings import Confidence, Decline, Finding, Fix, StaticFinding, chain_fixes, observed
from codemods.flow.flow_facts import Flow
from codemods.flow.graph_nodes import PART, ArgumentOrigin, WeightOrigin, nearest_upstream
from codemods.locate.tensor_slots import slot_name_of
from codemods.locate.tensor_uses import accumulation, stores_of
from codemods.operators import detach, truncate
from codemods.rewriting import edits
from codemods.source.project import Project
from codemods.vetoes.trained_later import as_untrained
from verifier.record import Label, Role, SecondBackward

CODE, NAME, FAULT, REMEDY = "FG101", "cache-keeps-graph", SecondBackward, "detach what is stored"
MESSAGE = "{} keeps the graph of the step that stored it"


def diagnose(project: Project, seen: SecondBackward) -> Finding | None:
    untrained = [old_tensor for old_tensor in seen.of(Role.UNTRAINED, Role.RECORD) if not old_tensor.trained]
    for old_tensor in untrained:
        stores = stores_of(project, old_tensor) or list(filter(accumulation, project.sites(old_tensor.made[:1])))
        if stores or (seen.package and old_tensor.made):
            # One statement may store several tensors, such as a pair of tables.
            cached = [old for old in untrained if old is old_tensor or set(stores[:1]) & set(stores_of(project, old))]
            where_stored = chain_fixes(detach.at_the_stores(project, cached), detach.where_made(project, cached))
            detaches = chain_fixes(where_stored, truncate.between_batches(project, seen, cached))
            fixes = as_untrained(project, seen, cached, detaches, "Compute the value again in each step")
            at = stores[0].label("kept here") if stores else Label(old_tensor.made[0], "computed here")
            return observed(CODE, MESSAGE.format(slot_name_of([old_tensor])), at, seen.story(old_tensor), fixes)
    return None


def scan_flow(project: Project, flow: Flow) -> Iterator[StaticFinding]:
    procedure, owner = flow.procedure, flow.procedure.owner
    if owner is None or procedure.name == "__init__" or not flow.stores_weight_graph or not project.is_network(owner):
        return
    for store in stores_in(project, procedure):
        value = flow.values.get(store.value)
        # The parameter itself has no graph.
        if not (store.is_on_self and value and value.graph and not value.graph.origin and is_read_back(project, store)):
            continue
        nodes = nearest_upstream(value.graph, PART)
        parameters = sorted({node.origin.name for node in nodes if isinstance(node.origin, WeightOrigin)})
        has_layers = any(node.network for node in nodes)
        if not (parameters or has_layers) or any(node.origin and node.origin.name == store.name for node in nodes):
            continue
        constant = not has_layers and all(is_declared_constant(project, owner, name, store) for name in parameters)
        # A cache of learned values is right if something empties it after each step, or if it serves inference.
        emptied = len({method for method, _ in project.attributes(owner).get(store.name, ())} - {procedure}) > 1
        of_inputs = has_layers and any(isinstance(node.origin, ArgumentOrigin) for node in nodes)
        for_training = not of_inputs and not emptied and "training" not in conditions_of(store)
        confidence = Confidence.LIKELY if constant or for_training else Confidence.POSSIBLE
        finding = Finding(CODE, MESSAGE.format(f"`{store.name}`"), confidence, store.label("kept here"))
        yield StaticFinding(finding, _from_the_source(project, store, parameters if constant else [], value.is_tensor))


def _from_the_source(project: Project, store: Store, constants: list[str], is_tensor: bool) -> Iterator[Fix]:
    if not constants:
        raise Decline("a parameter that may be trained is behind the value, and a detach would stop it learning")
    is_proven = is_tensor and not store.unpacks and is_made_only_of(store.source, store.value, constants)
    note = f"`{constants[0]}` is declared constant; if it is unfrozen, the cache gives it no gradient"
    parts = store.value.elts if isinstance(store.value, ast.Tuple) else [store.value]
    detached = tuple(edits.replace(store.source, part, detach.DETACH) for part in parts)
    yield Fix(detached, is_proven and not unfreezes_selectively(project), notes=(note,))
