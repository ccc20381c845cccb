"""State brings the last batch's graph into the next batch. The fix resets or detaches it between batches."""

from collections.abc import Iterator
from dataclasses import replace

from codemods.findings import Choice, Decline, Finding, Fix, StaticFinding, allowed_fixes, annotated, listed, observed
from codemods.flow.flow_facts import Flow, FlowFaultKind
from codemods.locate import batch_order
from codemods.locate.batch_boundaries import batch_spans
from codemods.locate.reset_methods import is_a_neuron
from codemods.locate.tensor_slots import slot_name_of
from codemods.locate.tensor_uses import stored_as
from codemods.operators import restart, truncate
from codemods.scan.backward_reuses import (
    computed_label,
    confidence_of_reuse,
    includes_an_earlier_loss,
    pass_labels,
    statement_label,
)
from codemods.scan.stored_state import confidence_of_stored
from codemods.source.project import Project
from verifier.record import Label, OldTensor, Role, SecondBackward, label

CODE, NAME, FAULT, REMEDY = "FG102", "state-outlives-batch", SecondBackward, "reset or detach the state"
MESSAGE = "{} brings the graph of the last batch into the next"
RESET = Choice("each batch starts afresh, and knows nothing of the one before", "reset")
DETACH = Choice("each batch goes on from the last one's values, and no gradient flows back into that", "detach")
DONE = {RESET: "reset", DETACH: "detached"}


def diagnose(project: Project, seen: SecondBackward) -> Finding | None:
    old_tensors = seen.of(Role.STATE) + seen.of(Role.RECORD, Role.MEAN, Role.STATISTIC)
    is_of_this_kind = seen.of(Role.STATE) and not (seen.of(Role.TERMS, Role.REPLAYED) or seen.is_one_sequence)
    if not is_of_this_kind or not batch_spans(project, seen, old_tensors):
        return None
    learned = list(
        dict.fromkeys(w.name for old_tensor in old_tensors for w in old_tensor.weights if w.only_at_the_start)
    )
    resets, initializer = restart.of_state(project, seen, old_tensors)
    detaches = allowed_fixes(annotated(truncate.between_batches(project, seen, old_tensors), meaning="constant"))
    at = Label(project.own_place(old_tensors[0].made), "computed here")
    inner = label(old_tensors[0].made, "kept by this layer") if at.place not in old_tensors[0].made[:1] else ()
    message = MESSAGE.format(
        slot_name_of(old_tensors) if old_tensors[0].holders else stored_as(project, old_tensors[0])
    )
    choice, why = next(_reset_or_detach(project, seen, old_tensors, learned, initializer))
    fixes = _fixes(choice, why, resets if choice is RESET else detaches, old_tensors[0].is_overwritten)
    finding = observed(CODE, message, at, (*inner, *seen.story(old_tensors[0])), fixes)
    lost = f"; {listed(learned)} stops learning after the first batch" if learned else ""
    return replace(finding, choices=(_by_flag(RESET, resets, ""), _by_flag(DETACH, detaches, lost)))


def _fixes(choice: Choice | None, why: str, fixes: list[Fix], is_reset_already: bool) -> Iterator[Fix]:
    if not choice:
        raise Decline(why)
    if not fixes:
        raise Decline(f"the state should be {DONE[choice]} because {why}, but fixgraph found no way to do that")
    other = f". Now {choice.effect}. `--state {(DETACH if choice is RESET else RESET).name}` chooses otherwise"
    yield from annotated(fixes, f"the state is {DONE[choice]}, because {why}{'' if is_reset_already else other}")


def _by_flag(choice: Choice, fixes: list[Fix], lost: str) -> Choice:
    effect = choice.effect + lost
    return replace(choice, effect=effect).made_by(fixes, f"the state is {DONE[choice]}, as you chose. Now {effect}")


def _reset_or_detach(
    project: Project, seen: SecondBackward, old_tensors: list[OldTensor], learned: list[str], initializer: str
) -> Iterator[tuple[Choice | None, str]]:
    """The reasons to reset or to detach, the strongest first. None means that only the author can choose. The verifier
    knows a reset as the meaning `restarted`, and a detach as `constant`.
    """
    batches, state = seen.batches, seen.of(Role.STATE)
    for site in truncate.discarded_detaches(project, old_tensors):
        yield DETACH, f"{site.where} means to detach it, and drops the result"
    if allowed_fixes(truncate.beside_other_detaches(project, old_tensors)):
        yield DETACH, "the program detaches the rest of that layer's state"
    for site in project.sites(old_tensors[0].used[0][:1]) if old_tensors[0].is_overwritten else ():
        yield DETACH, f"{site.where} resets its values, and keeps its graph"
    yield from ((DETACH, why) for why in batch_order.existing_restarts(project, seen, old_tensors))
    if learned and batches.continue_each_other:
        yield None, f"it starts from the trained {listed(learned)}, but each batch continues the last"
    if learned:
        restart_note = (
            f"`{initializer}` offers a fresh start" if initializer else "the code offers no way back to that start"
        )
        yield (RESET if initializer else None, f"it starts from the trained {listed(learned)}, and {restart_note}")
    if batches.continue_each_other:
        yield DETACH, "each batch is the next stretch of the same sequences"
    if all(batches.have_no_rows_in(old_tensor) and not is_a_neuron(old_tensor) for old_tensor in state):
        yield DETACH, "it has no row for each example, as a statistic has none"
    if batches.shuffled:
        yield RESET, "the batches are shuffled"
    yield from ((RESET, why) for why in batch_order.random_picks(project, seen, old_tensors))
    if batches.are_drawn_apart:
        yield RESET, "each batch is drawn on its own"
    if batches.hold_other_rows:
        yield RESET, "each batch holds other examples"
    yield None, "the run does not show whether each batch continues the last, so only you can choose"


def scan_flow(project: Project, flow: Flow) -> Iterator[StaticFinding]:
    for reuse in flow.reuses:
        if reuse.is_from_an_earlier_iteration and not includes_an_earlier_loss(flow, reuse):
            confidence = confidence_of_reuse(project, flow, reuse)
            message = MESSAGE.format("a result of this call")
            yield StaticFinding(Finding(CODE, message, confidence, computed_label(flow, reuse), pass_labels(reuse)[1:]))
    for fault in (fault for fault in flow.faults if fault.kind in (FlowFaultKind.STATE, FlowFaultKind.MOVING_AVERAGE)):
        if found := confidence_of_stored(project, flow, fault):
            at = statement_label(fault.location, "kept here")
            yield StaticFinding(Finding(CODE, MESSAGE.format(f"`{fault.name}`"), found, at))
