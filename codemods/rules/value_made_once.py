"""A value is made once from trained parameters, and used in every step. It is computed again in each."""

import ast
from collections.abc import Iterator

from codemods.analysis.definitions import reaching, read
from codemods.analysis.flow.records import Flow, Harm
from codemods.analysis.lifetimes import confidence_of_derived
from codemods.analysis.overrides import set_elsewhere
from codemods.analysis.project import Project
from codemods.analysis.reuses import Kind, made, passes_of, reuses_of, statement_label
from codemods.analysis.routines import Site
from codemods.analysis.slots import name_of, slots_of
from codemods.analysis.turns import turns_of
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
from codemods.observations import Carrier, Observation, Role, SecondBackward, listed
from codemods.operators import detach, recompute, uncache
from codemods.operators.restart import restart_edits, restarts
from codemods.operators.to_property import as_property
from codemods.outline import Function

CODE, NAME = "FG103", "value-made-once"
DETACH = Choice("detach it: it stays as it was first computed, like a fixed target or a data-dependent initialisation")
RECOMPUTE = Choice("compute it in each step: it follows the weights behind it, and trains them")


def scan(project: Project, flow: Flow) -> Iterator[Suspicion]:
    for reuse, likelihood in reuses_of(project, flow, Kind.MADE_ONCE):
        message = "this is computed once, before the loop, and each step's backward goes through its graph"
        yield Suspicion(Finding(CODE, message, likelihood, made(flow, reuse), passes_of(reuse)[1:]))
    for hazard in flow.hazards:
        if hazard.harm is Harm.ONCE and (confidence := confidence_of_derived(project, hazard)):
            message = f"`{hazard.name}` is computed once from trained weights, and used in every step"
            yield Suspicion(Finding(CODE, message, confidence, statement_label(hazard.spot, "computed here")))


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward) or not (carriers := seen.of(Role.MADE_ONCE)) or not carriers[0].made:
        return None
    carrier, guards = carriers[0], list(uncache.guards_of(project, seen, carriers[0]))
    stores, making = detach.stores_of(project, carrier), project.sites(carrier.made)
    is_of_a_batch = any(_takes_arguments(guard.site) for guard in guards[:1])

    def unguarded() -> Iterator[Fix]:
        for site in stores[: bool(guards)]:
            slots = set(map(ast.unparse, detach.held_at(project, site, [carrier], "stored")))
            if veto := set_elsewhere(project, seen.coverage, site.routine, slots):
                raise Decline(veto)
        for guard in guards:
            yield from map(Fix, (*uncache.only_where_constant(project, guard, carrier), uncache.without_guard(guard)))

    def emptied() -> Iterator[Fix]:
        for turn in turns_of(project, seen, [carrier])[: bool(guards)]:
            for ways in restarts(project, turn, slots_of(project, turn.routine, turn.use, [carrier]), only_these=True):
                yield Fix(restart_edits(turn, ways, after=False))

    def recomputed() -> list[Fix]:
        is_built = any(site.routine.name == "__init__" for site in making)
        return whichever_work(
            lambda: (Fix(uncache.without_memoizer(*found)) for found in uncache.memoizers([*stores, *making])),
            unguarded,
            lambda: map(Fix, uncache.without_lookup(stores)),
            emptied,
            lambda: map(Fix, uncache.narrowed_contexts(project, seen)),
            lambda: (Fix(way) for site in stores[:is_built] for way in as_property(project, seen, site)),
            lambda: recompute.in_each_turn(project, seen, carriers),
        )

    def propose() -> list[Fix]:
        if doubt := _doubt(carrier, is_of_a_batch):
            detached = DETACH.made_by(lambda: map(Fix, filter(None, [detach.where_made(project, [carrier])])))
            raise Decline(doubt, (detached, RECOMPUTE.made_by(recomputed)))
        return recomputed()

    at = Label(project.own_place(carrier.made), "computed here")
    message = f"{name_of(carriers)} is computed once from the trained {listed(carrier.trained)}, and used in every step"
    return Finding(CODE, message, Confidence.OBSERVED, at, seen.story(carrier), *fixes_or_reason(propose))


def _doubt(carrier: Carrier, is_of_a_batch: bool) -> str:
    """Why it may be meant to stay as it was first computed."""
    if is_of_a_batch and carrier.pooled:
        return "it is a statistic of the first batch"
    if carrier.is_in_doubt and not any(leaf.learns_from_second for leaf in carrier.leaves):
        return "no update uses the gradient that goes through it"
    if carrier.is_in_doubt and carrier.is_target:
        return "the loss holds the same weights against it, as against a target"
    return "the loss also computes it anew, so this may be meant as its first value" * carrier.is_in_doubt


def _takes_arguments(site: Site) -> bool:
    statements = [site.statement]
    for statement in (statement for statement in statements if not isinstance(statement, Function)):
        found = (d for use in read(statement) if use.id != "self" for d in reaching(site.source, statement, use.id))
        statements += [definition for definition in found if definition not in statements]
    return site.routine.node in statements
