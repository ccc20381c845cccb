"""A value is made once from trained parameters, and used in every step. It is computed again in each."""

import ast
from collections.abc import Iterator
from functools import partial

from codemods.analysis.carried import handed, is_a_snapshot, is_same_call, leftover_terms, name_of, story
from codemods.analysis.definitions import reaching, read
from codemods.analysis.flow.records import Flow, Harm
from codemods.analysis.inputs import detached_where_made
from codemods.analysis.keeping import stores_of
from codemods.analysis.lifetimes import confidence_of_derived
from codemods.analysis.project import Project
from codemods.analysis.properties import as_property
from codemods.analysis.recomputing import guard_of, into_the_loop, narrowed_contexts, without_guard, without_memoizer
from codemods.analysis.restarts import restart_edits, restarts
from codemods.analysis.reuses import Kind, made, passes_of, reuses_of, statement_label
from codemods.analysis.routines import Site
from codemods.analysis.slots import slots_of
from codemods.analysis.stores import MEMOIZERS, Store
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
from codemods.observations import Carrier, Observation, SecondBackward, listed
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
    if not isinstance(seen, SecondBackward) or seen.asks_again or leftover_terms(project, seen):
        return None
    carriers = [carrier for carrier in handed(seen) if _is_derived(project, seen, carrier)]
    if not carriers:
        return None
    carrier = carriers[0]
    caches = [store for store in stores_of(project, carrier)[:1] if _is_a_cache(store)]

    def recomputed() -> list[Fix]:
        return whichever_work(
            *(partial(_uncached, project, seen, carrier, store) for store in caches),
            lambda: map(Fix, narrowed_contexts(project, seen)),
            partial(_from_the_constructor, project, seen, carrier),
            lambda: map(Fix, into_the_loop(project, seen, turns_of(project, seen, carriers))),
        )

    def detached() -> list[Fix]:
        return [Fix(edits) for edits in [detached_where_made(project, carrier)] if edits]

    def propose() -> list[Fix]:
        if doubt := _doubt(carrier, caches):
            raise Decline(doubt, (DETACH.made_by(detached), RECOMPUTE.made_by(recomputed)))
        return recomputed()

    at = Label(project.own_place(carrier.made), "computed here")
    name = next((f"`{store.name}`" for store in caches), name_of(carriers))
    message = f"{name} is computed once from the trained {listed(carrier.trained)}, and used in every step"
    return Finding(CODE, message, Confidence.OBSERVED, at, story(seen, carrier), *fixes_or_reason(propose))


def _doubt(carrier: Carrier, caches: list[Store]) -> str:
    """Why it may be meant to stay as it was first computed."""
    if caches and carrier.pooled and _takes_arguments(caches[0]):
        return "it is a statistic of the first batch"
    if carrier.is_target and all(leaf.used_afresh for leaf in carrier.leaves):
        return "the loss holds the same weights against it, as against a target"
    is_a_table = len(carrier.shape) > 1 and carrier.shape[-1] > 1  # such as the embeddings of other examples
    if carrier.has_twin and not is_a_table:
        return "the loss also computes it anew, so this may be meant as its first value"
    return ""


def _is_derived(project: Project, seen: SecondBackward, carrier: Carrier) -> bool:
    """Not a snapshot of the weights, and not a value whose gradient the loop throws away."""
    learns = any(leaf.learns_from_first or leaf.learns_from_second for leaf in carrier.leaves)
    is_snapshot = is_a_snapshot(carrier)
    if carrier.remade or not carrier.made or not learns or is_snapshot or seen.takes_turns:
        return False
    built = any(site.routine.name == "__init__" for site in project.sites(carrier.made))
    return built or is_same_call(seen, carrier) or any(map(_is_a_cache, stores_of(project, carrier)[:1]))


def _is_a_cache(store: Store) -> bool:
    return bool(store.routine.decorators & MEMOIZERS or guard_of(store))


def _takes_arguments(store: Store) -> bool:
    source, statements = store.routine.source, [store.statement]
    for statement in statements:
        definitions = (d for use in read(statement) if use.id != "self" for d in reaching(source, statement, use.id))
        statements += [
            found for found in definitions if found not in statements and not isinstance(statement, Function)
        ]
    return store.routine.node in statements


def _uncached(project: Project, seen: SecondBackward, carrier: Carrier, store: Store) -> list[Fix]:
    guard = guard_of(store)
    if guard is None:
        return [Fix(without_memoizer(project, store))]

    def emptied() -> Iterator[Fix]:
        for turn in turns_of(project, seen, [carrier])[:1]:
            slots = slots_of(project, turn.routine, turn.use, [carrier])
            for ways in restarts(project, turn, slots, only_these=True):
                yield Fix(restart_edits(turn, ways, after=False))

    def unguarded() -> list[Fix]:
        return [Fix(without_guard(project, store, guard))]

    # What is cached from an argument serves the later calls of a batch, which may pass another.
    per_batch = _takes_arguments(store) and not store.depth
    return whichever_work(*((emptied, unguarded) if per_batch else (unguarded, emptied)))


def _from_the_constructor(project: Project, seen: SecondBackward, carrier: Carrier) -> Iterator[Fix]:
    sites, held = project.sites(carrier.made), {name for holder in carrier.holders for name in holder.names}
    if any(site.routine.name == "__init__" for site in sites):
        stores = [store for store in stores_of(project, carrier) if store.name in held]
        storing = [
            s
            for s in sites
            if isinstance(s.statement, ast.AugAssign) or any(s.statement is o.statement for o in stores)
        ]
        for site in storing[:1] or [Site(store.routine, store.statement) for store in stores[:1]]:
            yield Fix(as_property(project, site, {site.statement for site in project.sites(seen.stale)}))
