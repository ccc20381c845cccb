"""State brings the last batch's graph into the next. It is reset or detached between the two."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from codemods.analysis import sequences
from codemods.analysis.flow.records import Flow, Harm
from codemods.analysis.lifetimes import confidence_of_kept
from codemods.analysis.project import Project
from codemods.analysis.reuses import Kind, made, passes_of, reuses_of, statement_label
from codemods.analysis.slots import name_of, slots_of
from codemods.analysis.turns import Turn, turns_of
from codemods.findings import (
    NO_EDIT,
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
from codemods.observations import Carrier, Observation, Role, SecondBackward, label, listed
from codemods.operators.detach import stored_as
from codemods.operators.restart import Way, restart_edits, restarts
from codemods.operators.truncate import cuts, forgotten_detaches, futile_detaches

CODE, NAME = "FG102", "state-outlives-batch"
MESSAGE = "{} brings the graph of the last batch into the next"
RESET = "each batch starts afresh, and knows nothing of the one before"
DETACH = "each batch goes on from the last one's values, and no gradient flows back into that"


def scan(project: Project, flow: Flow) -> Iterator[Suspicion]:
    for reuse, likelihood in reuses_of(project, flow, Kind.STATE):
        message = MESSAGE.format("a result of this call")
        yield Suspicion(Finding(CODE, message, likelihood, made(flow, reuse), passes_of(reuse)[1:]))
    for hazard in (hazard for hazard in flow.hazards if hazard.harm in (Harm.STATE, Harm.BLEND)):
        if confidence := confidence_of_kept(project, flow, hazard):
            at = statement_label(hazard.spot, "kept here")
            yield Suspicion(Finding(CODE, MESSAGE.format(f"`{hazard.name}`"), confidence, at))


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward) or seen.of(Role.TERMS, Role.REPLAYED):
        return None
    if sequences.backward_at_each_time_step(project, seen):
        return None
    carriers = seen.of(Role.STATE) + seen.of(Role.RECORD, Role.MEAN, Role.STATISTIC)
    if not seen.of(Role.STATE) or not (turns := turns_of(project, seen, carriers)):
        return None
    learned = list(dict.fromkeys(leaf.name for c in carriers for leaf in c.leaves if leaf.only_at_the_start))
    starts = _restarts(project, turns, carriers)
    placed = (restart_edits(turn, ways, after) for turn, ways in starts for after in _placings(turn))
    resets = tuple(Fix(edits, meaning="restarted") for edits in placed)
    cut = partial(whichever_work, lambda: (Fix(edits, meaning="constant") for edits in cuts(project, seen, carriers)))
    detaches = fixes_or_reason(cut)[0]

    def propose() -> list[Fix]:
        resetting, why = _choose(project, seen, carriers, turns, [ways for _, ways in starts], learned)
        done, effect, other = ("reset", RESET, "detach") if resetting else ("detached", DETACH, "reset")
        note = f"the state is {done}, because {why}. Now {effect}. `--state {other}` chooses otherwise"
        note = f"the state is detached, because {why}" if carriers[0].is_overwritten else note
        if fixes := _noted(resets if resetting else detaches, note):
            return list(fixes)
        raise Decline(f"the state should be {done} because {why}, but {NO_EDIT}")

    at = Label(project.own_place(carriers[0].made), "computed here")
    inner = label(carriers[0].made, "kept by this layer") if at.place not in carriers[0].made[:1] else ()
    message = MESSAGE.format(name_of(carriers) if carriers[0].holders else stored_as(project, carriers[0]))
    fixes, reason, *_ = fixes_or_reason(propose)
    choices = _choices(resets, detaches, learned)
    return Finding(CODE, message, Confidence.OBSERVED, at, (*inner, *seen.story(carriers[0])), fixes, reason, choices)


def _choices(resets: Sequence[Fix], detaches: Sequence[Fix], learned: list[str]) -> tuple[Choice, ...]:
    detach = DETACH + (f"; {listed(learned)} stops learning after the first batch" if learned else "")
    resets, forced = ([replace(fix, is_chosen=True) for fix in fixes] for fixes in (resets, detaches))
    return (
        Choice(RESET, "reset", _noted(resets, f"the state is reset, as you chose. Now {RESET}")),
        Choice(detach, "detach", _noted(forced, f"the state is detached, as you chose. Now {detach}")),
    )


def _noted(fixes: Sequence[Fix], note: str) -> tuple[Fix, ...]:
    return tuple(replace(fix, notes=(note,)) for fix in fixes)


def _placings(turn: Turn) -> list[bool]:
    """Whether after the batch. Before it is better, since an evaluation may come in between."""
    return [True] if turn.is_intermittent else [False, True]


def _restarts(project: Project, turns: list[Turn], carriers: list[Carrier]) -> list[tuple[Turn, list[Way]]]:
    """A running statistic beside the state is no part of a fresh start."""
    state, found = [carrier for carrier in carriers if carrier.role is Role.STATE or not carrier.pooled], []
    for turn in turns:
        with contextlib.suppress(Decline):
            slots = slots_of(project, turn.routine, turn.use, state)
            found += [(turn, ways) for ways in restarts(project, turn, slots)]
    return sorted(found, key=lambda pair: not all(way.offered for way in pair[1]))


def _choose(
    project: Project,
    seen: SecondBackward,
    carriers: list[Carrier],
    turns: list[Turn],
    starts: list[list[Way]],
    learned: list[str],
) -> tuple[bool, str]:
    """Whether to reset, and why."""
    offer = next((ways[0] for ways in starts if all(way.offered for way in ways)), None)
    for site in futile_detaches(project, seen, carriers):
        return False, f"{site.source.where(site.statement)} means to detach it, and drops the result"
    if any(forgotten_detaches(project, seen, carriers)):
        return False, "the program detaches the rest of that layer's state"
    for site in project.sites(carriers[0].used[0][:1]) if carriers[0].is_overwritten else ():
        return False, f"{site.source.where(site.statement)} resets its values, and keeps its graph"
    for turn in turns:
        slots = slots_of(project, turn.routine, turn.use, carriers)
        if why := sequences.restart_with_each_sequence(project, turn, slots):
            return False, why
    if learned and offer:
        return True, f"it starts from the trained {listed(learned)}, and `{offer.text}` offers a fresh start"
    if learned:
        raise Decline(f"it starts from the trained {listed(learned)}, and the code offers no way back to that start")
    if seen.batches.continue_each_other:
        return False, "each batch is the next stretch of the same sequences"
    if sequences.is_a_statistic(seen.batches, seen.of(Role.STATE)):
        return False, "it has no row for each example, as a statistic has none"
    if why := sequences.are_shuffled(seen.batches, turns) or sequences.are_apart(seen.batches):
        return True, why
    raise Decline("the run does not show whether each batch continues the last, so only you can choose")
