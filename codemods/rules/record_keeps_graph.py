"""A running statistic, a total or a bank holds graphs. What it stores is detached, and only that."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from codemods.analysis.definitions import Loop, reaching
from codemods.analysis.detaching import may_be_trained
from codemods.analysis.flow.records import Flow, Harm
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
    unless_vetoed,
    whichever_work,
)
from codemods.nodes import last_name
from codemods.observations import Carrier, GrowingGraph, Observation, Role, SecondBackward, Stack, label, listed
from codemods.operators import detach
from codemods.operators.truncate import cuts

CODE, NAME = "FG104", "record-keeps-graph"
LEAKS = "{} keeps the graph of every step alive"

ONLY_THE_PAST = "only the old value is detached. This batch's share keeps its gradient, as it did in the first step"
STORE_INPUTS = Choice("store the inputs, and compute the results again from what is sampled: all of it trains")
AS_DATA = Choice("detach the old results: they are plain data, and nothing learns through them")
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
    if not isinstance(seen, SecondBackward) or (seen.of(Role.STATE, Role.TERMS) and not seen.of(Role.REPLAYED)):
        return None
    for carrier in (seen.of(Role.REPLAYED) or seen.of(Role.RECORD, Role.MEAN, Role.STATISTIC))[:1]:
        # A statistic that is updated after the backward is joined to the old graph by its own update.
        updates = next(filter(None, (_updating(project, stack) for stack in (carrier.made, *carrier.used))), [])
        message = f"{_name(project, carrier, updates)} keeps the graph of an earlier step, and a later loss uses it"
        outcome = fixes_or_reason(partial(_fixes, project, seen, carrier, updates))
        return Finding(
            CODE, message, Confidence.OBSERVED, _place(project, carrier, updates), seen.story(carrier), *outcome
        )
    return None


def _fixes(project: Project, seen: SecondBackward, carrier: Carrier, updates: list[Site]) -> list[Fix]:
    wholly = partial(_at_the_store, project, seen, carrier, updates)

    def the_past() -> Iterator[Fix]:
        return map(Fix, cuts(project, seen, [carrier]))

    if carrier.role is Role.REPLAYED:
        reason = f"the loss replays stored results, and {listed(carrier.trained)} would learn only from this batch's"
        raise Decline(reason, (STORE_INPUTS, AS_DATA.made_by(the_past)))
    if carrier.is_in_doubt:
        reason = "the loss uses the statistic that its own batch has just updated"
        raise Decline(reason, (WHOLLY.made_by(wholly), THE_PAST.made_by(the_past)))
    if carrier.role is Role.MEAN:
        return [replace(fix, notes=(ONLY_THE_PAST,)) for fix in whichever_work(the_past)]
    is_data = carrier.feeds_weights and not carrier.trained
    veto = may_be_trained(project, seen, [carrier], "Store the inputs, and compute it in each step") if is_data else ""
    return unless_vetoed(whichever_work(wholly, the_past), veto)


def _leak(project: Project, seen: GrowingGraph) -> Finding | None:
    """A mean that is derived from a total is mended with the total."""
    updating = [(carrier, updates) for carrier in seen.carriers if (updates := _updating(project, carrier.made))]
    stored = [carrier for carrier in seen.carriers if detach.stores_of(project, carrier)]
    handed = [carrier for carrier in seen.carriers if carrier.spent and detach.handed_to_calls(project, carrier)]
    for carrier, updates in updating or [(carrier, []) for carrier in stored or handed]:
        at, propose = _place(project, carrier, updates), partial(_mended_leak, project, seen, carrier, updates)
        labels = label(carrier.made, "computed here") if carrier.made and carrier.made[0].line != at.place.line else ()
        message = LEAKS.format(_name(project, carrier, updates))
        return Finding(CODE, message, Confidence.OBSERVED, at, labels, *fixes_or_reason(propose))
    return None


def _updating(project: Project, stack: Stack) -> list[Site]:
    """From the statement that adds to a running value outwards. A function's own variable does not last."""
    sites = project.sites(stack)
    for depth, site in enumerate(sites):
        target, _ = detach.accumulation(site) or (None, [])
        if target and (not isinstance(target, ast.Name) or _lasts(site, target.id)):
            return sites[depth:]
    return []


def _lasts(site: Site, name: str) -> bool:
    loops = [outer for outer in site.source.ancestors(site.statement) if isinstance(outer, Loop)]
    starts = (start for start in reaching(site.source, site.statement, name) if start.lineno < site.statement.lineno)
    is_carried = bool(loops) and not any(loops[0] in site.source.ancestors(start) for start in starts)
    is_passed_in = name in site.routine.parameters and not isinstance(site.statement, ast.Assign)
    return is_carried or is_passed_in or site.routine.declares(name)


def _name(project: Project, carrier: Carrier, updates: list[Site]) -> str:
    targets = filter(None, map(detach.accumulation, updates[:1]))
    return next((f"`{last_name(target)}`" for target, _ in targets), detach.stored_as(project, carrier))


def _place(project: Project, carrier: Carrier, updates: list[Site]) -> Label:
    sites = updates or detach.stores_of(project, carrier) or list(detach.handed_to_calls(project, carrier))
    return Label(sites[0].source.place(sites[0].statement) if sites else project.own_place(carrier.made), "kept here")


def _at_the_store(project: Project, seen: Observation, carrier: Carrier, updates: list[Site]) -> Iterator[Fix]:
    yield from map(Fix, detach.what_is_added(project, seen.coverage, updates) if updates else ())
    yield from map(Fix, detach.at_the_stores(project, [carrier]))
    if isinstance(seen, GrowingGraph) and carrier.spent:
        yield from (Fix(detach.detached(site, held)) for site, held in detach.handed_to_calls(project, carrier).items())


def _mended_leak(project: Project, seen: GrowingGraph, carrier: Carrier, updates: list[Site]) -> list[Fix]:
    def the_past() -> Iterator[Fix]:
        """What the loop fetches from a library before the backward, another loop may put into its loss."""
        fetched = (
            a
            for a in carrier.accesses
            if a.role == "read" and a.stack[1:] and a.stack[-1].line != carrier.made[-1].line
        )
        if updates and carrier.is_of_this_batch and detach.library_of(updates[0].source.path) and any(fetched):
            ways = (
                detach.where_used(project, carrier, [carrier.made], innermost=True, is_guarded=g) for g in (False, True)
            )
            yield from map(Fix, filter(None, ways))

    fixes = whichever_work(the_past, partial(_at_the_store, project, seen, carrier, updates))
    # A graph that is still whole may be waiting for a backward that comes after the window.
    for holder in carrier.holders if not carrier.spent else ():
        step = next(step for step in reversed(holder.route) if step.how != "item" and step.key)
        scope = next((site.routine for site in project.sites([holder.frame]) if step.how == "variable"), None)
        if found := loss_reached_from(project, scope, str(step.key)):
            place = found[0].source.where(found[1])
            unless_vetoed(fixes, f"`{step.key}` may be part of the loss at {place}, which would lose its gradient")
    return fixes
