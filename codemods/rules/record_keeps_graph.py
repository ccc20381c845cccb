"""A running statistic, a total or a bank holds graphs. What it stores is detached, and only that."""

import ast
from collections.abc import Iterator
from functools import partial

from codemods.analysis.carried import from_the_last_batch, is_state, leftover_terms, name_of, story
from codemods.analysis.cutting import cuts
from codemods.analysis.flow.records import Flow, Harm
from codemods.analysis.keeping import accumulation, detached_additions, detached_at, stores_of
from codemods.analysis.lifetimes import confidence_of_kept, is_bounded
from codemods.analysis.project import Project
from codemods.analysis.reach import loss_reached_from
from codemods.analysis.reuses import statement_label
from codemods.analysis.routines import Site
from codemods.analysis.subjects import is_test_or_setup
from codemods.analysis.suspects import confidence_in
from codemods.findings import (
    Choice,
    Confidence,
    Decline,
    Finding,
    Fix,
    Label,
    Suspicion,
    fixes_or_reason,
    whichever_work,
)
from codemods.nodes import last_name
from codemods.observations import Carrier, GrowingGraph, Observation, SecondBackward, Stack, label

CODE, NAME = "FG104", "record-keeps-graph"
LEAKS = "{} keeps the graph of every step alive"

WHOLLY = Choice("detach the whole statistic: it is a plain number, and no gradient goes through it")
THE_PAST = Choice("detach only its old value: this batch's share in it gets a gradient")


def scan(project: Project, flow: Flow) -> Iterator[Suspicion]:
    for hazard in flow.hazards:
        if hazard.harm is Harm.LEAK:
            is_harmless = is_bounded(hazard) or is_test_or_setup(flow.routine.source)
            confidence = None if is_harmless else confidence_in(project, flow, hazard)
        else:
            is_a_record = hazard.harm in (Harm.STATISTIC, Harm.RECORD)
            confidence = confidence_of_kept(project, flow, hazard) if is_a_record else None
        if confidence:
            at = statement_label(hazard.spot, "kept here")
            yield Suspicion(Finding(CODE, LEAKS.format(f"`{hazard.name}`"), confidence, at))


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if isinstance(seen, GrowingGraph):
        return _leak(project, seen)
    if not isinstance(seen, SecondBackward) or leftover_terms(project, seen):
        return None
    carriers = from_the_last_batch(seen)
    if not carriers or any(map(is_state, carriers)):
        return None
    carrier = carriers[0]
    # A statistic that is updated after the backward is joined to the old graph by its own update.
    updates = [stack for stack in (carrier.made, *carrier.used) if _updating(project, stack, carrier)]
    stored = partial(_at_the_store, project, carrier, updates)

    def between_batches() -> Iterator[Fix]:
        return map(Fix, cuts(project, seen, [carrier]))

    def propose() -> list[Fix]:
        if carrier.is_a_statistic_in_use:
            reason = "the loss uses the statistic that its own batch has just updated"
            raise Decline(reason, (WHOLLY.made_by(stored), THE_PAST.made_by(between_batches)))
        return whichever_work(stored, between_batches)

    at = _place(project, carrier, updates)
    targets = (accumulation(site) for stack in updates for site in _updating(project, stack, carrier)[:1])
    name = next((f"`{last_name(found[0])}`" for found in targets if found), name_of([carrier]))
    message = f"{name} keeps the graph of an earlier step, and a later loss uses it"
    return Finding(CODE, message, Confidence.OBSERVED, at, story(seen, carrier), *fixes_or_reason(propose))


def _leak(project: Project, seen: GrowingGraph) -> Finding | None:
    """A mean that is derived from a total is mended with the total."""
    updating = [(carrier, [carrier.made]) for carrier in seen.carriers if _updating(project, carrier.made, carrier)]
    for carrier, updates in updating or [(carrier, []) for carrier in seen.carriers if stores_of(project, carrier)]:
        at, propose = _place(project, carrier, updates), partial(_mended_leak, project, carrier, updates)
        labels = label(carrier.made, "computed here") if carrier.made and carrier.made[0].line != at.place.line else ()
        message = LEAKS.format(name_of([carrier]))
        return Finding(CODE, message, Confidence.OBSERVED, at, labels, *fixes_or_reason(propose))
    return None


def _updating(project: Project, stack: Stack, carrier: Carrier) -> list[Site]:
    """From the statement that adds to a running value outwards."""
    sites, held = project.sites(stack), {name for holder in carrier.holders for name in holder.names}
    for depth, site in enumerate(sites):
        found = accumulation(site)
        if found and (last_name(found[0]) in held or (stack != carrier.made and _is_lasting(site, found[0]))):
            return sites[depth:]
    return []


def _is_lasting(site: Site, target: ast.expr) -> bool:
    return last_name(target) not in ("", *site.routine.parameters) and not isinstance(site.statement, ast.AugAssign)


def _place(project: Project, carrier: Carrier, updates: list[Stack]) -> Label:
    sites = [_updating(project, stack, carrier)[0] for stack in updates]
    sites += [Site(store.routine, store.statement) for store in stores_of(project, carrier)]
    return Label(sites[0].source.place(sites[0].statement) if sites else project.own_place(carrier.made), "kept here")


def _at_the_store(project: Project, carrier: Carrier, updates: list[Stack]) -> Iterator[Fix]:
    for stack in updates[:1]:
        yield from map(Fix, detached_additions(project, _updating(project, stack, carrier)))
    stores = stores_of(project, carrier)
    for store in [store for store in stores if store.name == stores[0].name][:2] if not updates else ():
        yield Fix(detached_at(store, carrier))


def _mended_leak(project: Project, carrier: Carrier, updates: list[Stack]) -> list[Fix]:
    # A graph that is still whole may be waiting for a backward that comes after the window.
    for holder in carrier.holders if not carrier.spent else ():
        step = next(step for step in reversed(holder.route) if step.how in ("attribute", "variable"))
        scope = next((site.routine for site in project.sites([holder.frame]) if step.how == "variable"), None)
        if found := loss_reached_from(project, scope, str(step.key)):
            place = found[0].source.where(found[1])
            raise Decline(f"`{step.key}` may be part of the loss at {place}, which would lose its gradient")
    return whichever_work(lambda: _at_the_store(project, carrier, updates))
