"""A cached tensor brings the graph of an earlier step along. It is detached where it is stored."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from codemods import edits
from codemods.analysis.constants import is_declared_constant, is_made_only_of, unfreezes_selectively
from codemods.analysis.detaching import detach_notes, may_be_trained
from codemods.analysis.flow.graphs import PART, Argument, Weights, close_behind
from codemods.analysis.flow.records import Flow
from codemods.analysis.project import Project
from codemods.analysis.slots import name_of
from codemods.analysis.stores import Store, conditions_of, is_read_back, stores_in
from codemods.findings import (
    Confidence,
    Decline,
    Finding,
    Fix,
    Label,
    Suspicion,
    fixes_or_reason,
    unless_vetoed,
    whichever_work,
)
from codemods.observations import Carrier, Observation, Role, SecondBackward
from codemods.operators import detach
from codemods.operators.truncate import cuts

CODE, NAME = "FG101", "cache-keeps-graph"
MESSAGE = "{} keeps the graph of the step that stored it"
ADVICE = "Compute the value again in each step"


def scan(project: Project, flow: Flow) -> Iterator[Suspicion]:
    routine, owner = flow.routine, flow.routine.owner
    if owner is None or routine.name == "__init__" or not flow.keeps_weights or not project.is_network(owner):
        return
    for store in stores_in(project, routine):
        value = flow.values.get(store.value)
        # The parameter itself has no graph.
        if not (store.is_on_self and value and value.graph and not value.graph.origin and is_read_back(project, store)):
            continue
        nodes = close_behind(value.graph, PART)
        parameters = sorted({node.origin.name for node in nodes if isinstance(node.origin, Weights)})
        has_layers = any(node.network for node in nodes)
        if not (parameters or has_layers) or any(node.origin and node.origin.name == store.name for node in nodes):
            continue
        constant = not has_layers and all(is_declared_constant(project, owner, name, store) for name in parameters)
        # A cache of learned values is right if something empties it after each step, or if it serves inference.
        emptied = len({method for method, _ in project.attributes(owner).get(store.name, ())} - {routine}) > 1
        of_inputs = has_layers and any(isinstance(node.origin, Argument) for node in nodes)
        for_training = not of_inputs and not emptied and "training" not in conditions_of(store)
        confidence = Confidence.LIKELY if constant or for_training else Confidence.POSSIBLE
        proven = constant and is_made_only_of(routine.source, store.value, parameters)
        safe = proven and value.is_tensor and not store.unpacks and not unfreezes_selectively(project)
        at = Label(routine.source.place(store.statement), "kept here")
        finding = Finding(CODE, MESSAGE.format(f"`{store.name}`"), confidence, at)
        yield Suspicion(finding, partial(_static_fixes, store, parameters, constant, safe))


def _static_fixes(store: Store, parameters: list[str], constant: bool, safe: bool) -> list[Fix]:
    if not constant:
        raise Decline("a parameter that may be trained is behind the value, and a detach would stop it learning")
    note = f"`{parameters[0]}` is declared constant; if it is unfrozen, the cache gives it no gradient"
    parts = store.value.elts if isinstance(store.value, ast.Tuple) else [store.value]
    return [Fix(tuple(edits.detach(store.routine.source, part) for part in parts), safe, notes=(note,))]


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward):
        return None
    for carrier in _untrained(seen):
        stores = detach.stores_of(project, carrier)
        stores += [site for site in project.sites(carrier.made[:1]) if detach.accumulation(site) and not stores]
        if stores or (carrier.made and carrier.made[0].package and any(h.route[2:] for h in carrier.holders)):
            at = Label(stores[0].source.place(stores[0].statement), "kept here") if stores else None
            outcome = fixes_or_reason(partial(_fixes, project, seen, carrier))
            at, message = at or Label(carrier.made[0], "computed here"), MESSAGE.format(name_of([carrier]))
            return Finding(CODE, message, Confidence.OBSERVED, at, seen.story(carrier), *outcome)
    return None


def _untrained(seen: SecondBackward) -> list[Carrier]:
    return [carrier for carrier in seen.of(Role.UNTRAINED, Role.RECORD) if not carrier.trained]


def _fixes(project: Project, seen: SecondBackward, carrier: Carrier) -> list[Fix]:
    # One statement may store several tensors, such as a pair of tables.
    store = detach.stores_of(project, carrier)[:1]
    together = [c for c in _untrained(seen) if c is carrier or (store and store[0] in detach.stores_of(project, c))]
    fixes = whichever_work(
        lambda: map(Fix, detach.at_the_stores(project, together)),
        lambda: map(Fix, filter(None, [detach.where_made(project, together)])),
        lambda: map(Fix, cuts(project, seen, together)),
    )
    fixes = [replace(fix, notes=detach_notes(together)) for fix in fixes]
    return unless_vetoed(fixes, may_be_trained(project, seen, together, ADVICE))
