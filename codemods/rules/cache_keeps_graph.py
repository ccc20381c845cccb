"""A cached tensor brings the graph of an earlier step along. It is detached where it is stored."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from codemods.analysis.constants import is_declared_constant, is_made_only_of, unfreezes_selectively
from codemods.analysis.detaching import detach_notes, detaching, require_untrained
from codemods.analysis.flow import flow_of
from codemods.analysis.project import Project, Routine
from codemods.analysis.stores import Store, conditions_of, is_read_back, stores_in
from codemods.analysis.values import FROM_ARGUMENT, Attribute
from codemods.findings import Confidence, Decline, Finding, Fix, Label, fixes_or_reason
from codemods.observations import Carrier, Observation, SecondBackward, label

CODE, NAME = "FG101", "cache-keeps-graph"
ADVICE = "Compute the value again in each step. If it is state that batches hand on, reset or detach it between them"


def _finding(
    store: Store, confidence: Confidence, labels: tuple[Label, ...], propose: Callable[[], list[Fix]]
) -> Finding:
    at = Label(store.routine.source.place(store.statement), "kept here")
    message = f"`{store.name}` keeps the graph of the step that stored it"
    return Finding(CODE, message, confidence, at, labels, *fixes_or_reason(propose))


def scan(project: Project, routine: Routine) -> Iterator[Finding]:
    owner = routine.owner
    if owner is None or routine.name == "__init__" or not project.is_network(owner):
        return
    for store in stores_in(project, routine):
        if not store.is_on_self or not is_read_back(store):
            continue
        value = flow_of(project, routine).values.get(store.value)
        if not value or not value.learned:
            continue
        if any(isinstance(part, Attribute) for part in value.memory):  # the parameter itself has no graph
            continue
        parameters = sorted(value.graph - {FROM_ARGUMENT})
        constant = all(is_declared_constant(project, owner, name, store) for name in parameters)
        # A cache of learned values is right if something empties it after each step, or if it serves inference.
        emptied = len({method for method, _ in project.attributes(owner).get(store.name, ())} - {routine}) > 1
        for_training = FROM_ARGUMENT not in value.graph and not emptied and "training" not in conditions_of(store)
        confidence = Confidence.LIKELY if constant or for_training else Confidence.POSSIBLE
        proven = constant and is_made_only_of(routine.source, store.value, parameters)
        safe = proven and value.is_tensor and not store.unpacks and not unfreezes_selectively(project)
        yield _finding(store, confidence, (), partial(_static_fixes, store, parameters, constant, safe))


def _static_fixes(store: Store, parameters: list[str], constant: bool, safe: bool) -> list[Fix]:
    if not constant:
        raise Decline("a parameter that may be trained is behind the value, and a detach would stop it learning")
    note = f"`{parameters[0]}` is declared constant; if it is unfrozen, the cache gives it no gradient"
    parts = store.value.elts if isinstance(store.value, ast.Tuple) else [store.value]
    return [Fix(store.routine.source.path, detaching(parts), safe, notes=(note,))]


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward):
        return None
    for carrier in sorted(seen.carriers, key=lambda carrier: bool(carrier.trained)):
        if stores := _stores_of(project, carrier):
            labels = (*carrier.freed, *label(carrier.used[0] if carrier.used else (), "used again here"), *seen.needed)
            return _finding(stores[0], Confidence.OBSERVED, labels, partial(_fixes, project, seen, carrier, stores))
    return None


def _stores_of(project: Project, carrier: Carrier) -> list[Store]:
    """The stores that can have put the tensor where the run found it, the likeliest first."""
    made = project.sites(carrier.made)
    held_in = {name for trail in carrier.holders for name in trail}
    ranked = []
    for routine in project.routines():
        here = [site.statement for site in made if site.routine == routine]
        for store in stores_in(project, routine):
            # The slot may have been overwritten before the backward failed, and then no name leads to it.
            signs = store.name in held_in, any(map(store.takes_result_of, here))
            if any(signs) and store.may_hold_graph:
                ranked.append(((*signs, bool(here)), store))
    return [store for _, store in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def _fixes(project: Project, seen: SecondBackward, carrier: Carrier, stores: list[Store]) -> list[Fix]:
    # One statement may store several tensors, such as a pair of tables. They are detached in one edit.
    together = [
        c for c in seen.carriers if c is carrier or (not c.trained and _stores_of(project, c)[:1] == stores[:1])
    ]
    for part in together:
        require_untrained(project, seen, part, ADVICE)
    leaves = tuple({leaf: None for part in together for leaf in part.leaves})
    whole = replace(carrier, holders=tuple(trail for part in together for trail in part.holders), leaves=leaves)
    return [_detach(store, whole) for store in stores if store.name == stores[0].name]


def _detach(store: Store, carrier: Carrier) -> Fix:
    """Detaches the stored value, or the tensors in it, as the run found them."""
    path, value, notes = store.routine.source.path, store.value, detach_notes(carrier)
    inside = [trail[: trail.index(store.name)] for trail in carrier.holders if store.name in trail]
    # What the target's own subscripts account for is not part of the value.
    keys = {trail[0] for trail in inside if len(trail) > store.depth}
    if isinstance(value, ast.Tuple | ast.List):
        parts = [part for index, part in enumerate(value.elts) if index in keys or None in keys]
        return Fix(path, detaching(parts or value.elts), notes=notes)
    if isinstance(value, ast.Dict):
        entries = zip(value.keys, value.values, strict=True)
        parts = [part for key, part in entries if getattr(key, "value", None) in keys]
        return Fix(path, detaching(parts or value.values), notes=notes)
    if keys or store.unpacks:
        kind = "tuple" if store.unpacks else {int: "tuple", str: "dict"}.get(type(next(iter(keys))), "list")
        return Fix(path, lambda editor: editor.detach_each(value, kind), notes=notes)
    return Fix(path, detaching([value]), notes=notes)
