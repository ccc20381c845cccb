"""A cached tensor brings the graph of an earlier step along. It is detached where it is stored."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from codemods import edits
from codemods.analysis.carried import handed, name_of, story
from codemods.analysis.constants import is_declared_constant, is_made_only_of, unfreezes_selectively
from codemods.analysis.cutting import cuts
from codemods.analysis.detaching import detach_notes, require_untrained
from codemods.analysis.flow.graphs import PART, Argument, Weights, close_behind
from codemods.analysis.flow.records import Flow
from codemods.analysis.keeping import detached_at, stores_of
from codemods.analysis.project import Project
from codemods.analysis.stores import Store, conditions_of, is_read_back, stores_in
from codemods.findings import Confidence, Decline, Finding, Fix, Label, Suspicion, fixes_or_reason, whichever_work
from codemods.observations import Carrier, Observation, SecondBackward

CODE, NAME = "FG101", "cache-keeps-graph"
MESSAGE = "{} keeps the graph of the step that stored it"
ADVICE = "Compute the value again in each step"


def _finding(store: Store, confidence: Confidence, labels: tuple[Label, ...] = ()) -> Finding:
    at = Label(store.routine.source.place(store.statement), "kept here")
    return Finding(CODE, MESSAGE.format(f"`{store.name}`"), confidence, at, labels)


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
        yield Suspicion(_finding(store, confidence), partial(_static_fixes, store, parameters, constant, safe))


def _static_fixes(store: Store, parameters: list[str], constant: bool, safe: bool) -> list[Fix]:
    if not constant:
        raise Decline("a parameter that may be trained is behind the value, and a detach would stop it learning")
    note = f"`{parameters[0]}` is declared constant; if it is unfrozen, the cache gives it no gradient"
    parts = store.value.elts if isinstance(store.value, ast.Tuple) else [store.value]
    return [Fix(tuple(edits.detach(store.routine.source, part) for part in parts), safe, notes=(note,))]


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward):
        return None
    for carrier in (carrier for carrier in handed(seen) if not carrier.trained):
        if stores := stores_of(project, carrier):
            propose = partial(_fixes, project, seen, carrier, stores)
            return Suspicion(_finding(stores[0], Confidence.OBSERVED, story(seen, carrier)), propose).with_fixes()
        if carrier.made and carrier.made[0].package and any(len(holder.route) > 2 for holder in carrier.holders):
            at, message = Label(carrier.made[0], "computed here"), MESSAGE.format(name_of([carrier]))
            outcome = fixes_or_reason(partial(_from_outside, project, seen, carrier))
            return Finding(CODE, message, Confidence.OBSERVED, at, story(seen, carrier), *outcome)
    return None


def _fixes(project: Project, seen: SecondBackward, carrier: Carrier, stores: list[Store]) -> list[Fix]:
    # One statement may store several tensors, such as a pair of tables. They are detached in one edit.
    together = [c for c in handed(seen) if c is carrier or (not c.trained and stores_of(project, c)[:1] == stores[:1])]
    for part in together:
        require_untrained(project, seen, part, ADVICE)
    leaves = tuple({leaf: None for part in together for leaf in part.leaves})
    whole = replace(carrier, holders=tuple(holder for part in together for holder in part.holders), leaves=leaves)
    notes = detach_notes(whole)
    return [Fix(detached_at(store, whole), notes=notes) for store in stores if store.name == stores[0].name]


def _from_outside(project: Project, seen: SecondBackward, carrier: Carrier) -> list[Fix]:
    require_untrained(project, seen, carrier, ADVICE)
    return whichever_work(lambda: (Fix(cut, notes=detach_notes(carrier)) for cut in cuts(project, seen, [carrier])))
