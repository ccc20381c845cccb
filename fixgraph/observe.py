"""Tells the rules what the verifier saw. The two do not know each other."""

from dataclasses import fields, replace
from typing import Any

from codemods import observations as seen
from codemods.source import Place
from verifier import reuse
from verifier.baseline import Baseline
from verifier.frames import Stack
from verifier.gradients import trained_by
from verifier.horizon import Meeting
from verifier.sketches import size
from verifier.trace import FaultKind, Trace, Write

Common = tuple[str, int, seen.Stack, bool]


def places(frames: Stack) -> seen.Stack:
    return tuple(Place(*frame.place) for frame in frames)


def observation(baseline: Baseline) -> seen.Observation:
    fault, located = baseline.fault, baseline.located
    assert fault is not None
    common = (fault.message, fault.step, places(fault.stack), baseline.in_backward)
    write = baseline.first_write
    if fault.kind is FaultKind.GROWTH:
        return seen.GrowingGraph(*common, tuple(_carrier(carrier, located) for carrier in located.kept))
    if fault.kind is FaultKind.INERT:
        return seen.InertDerivative(
            *common, _graphless(baseline) if baseline.process.failure else (places(fault.stack),)
        )
    if baseline.in_place and write and not (write.weights and baseline.in_backward):
        return _harmful_write(common, baseline, write)
    if located.reuse and (write or not baseline.in_place) and fault.backward < len(located.backwards):
        return _second_backward(common, baseline, located.reuse, Meeting(located, fault.backward))
    return seen.Observation(*common)


def _harmful_write(common: Common, baseline: Baseline, write: Write) -> seen.HarmfulWrite:
    meeting = baseline.horizon
    start = meeting.behind.difference(meeting.backward.afresh) if meeting and meeting.is_recurrent else ()
    hit = (found for found in baseline.overwrites if any(other.stack == write.stack for other in found.writes))
    saves = (seen.Save(places(found.saved), None if found.operands is None else (*found.operands,)) for found in hit)
    return seen.HarmfulWrite(
        *common,
        written=places(write.stack),
        operation=write.operation,
        saves=tuple(dict.fromkeys(saves)),
        to_weights=write.weights,
        to_parameter=write.to_parameter,
        untracked=write.untracked,
        layer=places(write.layer),
        learned_start=tuple(sorted(map(baseline.located.name, start))),
        after_a_backward=baseline.follows_a_backward,
    )


def _second_backward(common: Common, baseline: Baseline, found: reuse.Reuse, meeting: Meeting) -> seen.SecondBackward:
    run, index, horizon = meeting.trace, meeting.index, baseline.horizon
    before, after = ([step for step in run.optimizer_steps if step.after == count] for count in (index, index + 1))
    others = {step.optimizer for step in after} - {step.optimizer for step in before}
    theirs = {key for optimizer in others for key in run.owned[optimizer]}
    by_hand = [write.stack for overwrite in baseline.overwrites for write in overwrite.writes if write.weights]
    return seen.SecondBackward(
        *common,
        carriers=tuple(_reused(carrier, found, meeting) for carrier in found.carriers),
        handed=tuple(_reused(carrier, found, meeting) for carrier in found.handed),
        stale=frozenset(places(found.stale)),
        outdated=frozenset(places(found.outdated)),
        outdated_from=places(meeting.backward.stale_from),
        fresh=frozenset(places(found.fresh)),
        optimizers=tuple(map(places, run.optimizers)),
        updates_before=tuple(dict.fromkeys(map(places, [step.stack for step in before] or by_hand))),
        updates_after=tuple(places(step.stack) for step in after),
        contested=tuple(run.name(key) for key in run.leaves if key in theirs and key in meeting.backward.stale),
        batches=_batches(found, run),
        sound=horizon is None or horizon.index > index,
        adds_up=any(size(meeting.backward.pending.get(key)) for key in meeting.behind),
        takes_turns=bool(meeting.leaked),
        asks_again=meeting.asks_again,
        old_answers=bool(horizon and horizon.reuses_old_answers),
        graphless=_graphless(baseline),
    )


def _graphless(baseline: Baseline) -> tuple[seen.Stack, ...]:
    return tuple(places(baseline.process.backwards[source].stack) for source in baseline.graphless)


def _batches(found: reuse.Reuse, run: Trace) -> seen.Batches:
    batches = found.batches
    return seen.Batches(
        continue_each_other=batches.continue_each_other(found.state),
        hold_other_rows=batches.hold_other_rows(found.state),
        shuffled=batches.shuffled or run.shuffled,
        drawn_apart=batches.drawn_apart,
        are_slices=bool(batches.following),
        shape=tuple(batches.shape),
    )


def _holder(holder: reuse.Holder) -> seen.Holder:
    route = (
        seen.Step(s.how, s.key, s.form, tuple(s.classes), tuple(s.fields), s.length, s.uniform) for s in holder.steps
    )
    return seen.Holder(Place(*holder.frame.place), tuple(route))


def _carrier(carrier: reuse.Carrier, run: Trace) -> seen.Carrier:
    leaves = (run.leaves[key] for key in carrier.leaves if key in run.leaves)
    converted: dict[str, Any] = {
        "made": places(carrier.made),
        "holders": tuple(map(_holder, carrier.holders)),
        "leaves": tuple(seen.Leaf(leaf.name, leaf.counts, leaf.constant) for leaf in leaves),
        "shape": tuple(carrier.shape),
        "used": tuple(map(places, carrier.used)),
        "first_used": tuple(map(places, carrier.first_used)),
        "freed_by": (),
    }
    told: dict[str, Any] = {field.name: getattr(carrier, field.name, False) for field in fields(seen.Carrier)}
    return seen.Carrier(**told | converted)


def _reused(carrier: reuse.Carrier, found: reuse.Reuse, meeting: Meeting) -> seen.Carrier:
    run, index, first = meeting.trace, meeting.index, carrier.freed_by
    moved = {key for backward in run.backwards[first + 1 : index + 1] for key in backward.moved}
    afresh_later = {key for backward in run.backwards[index:] for key in backward.afresh}
    by_first, by_second = trained_by(run, first), trained_by(run, index)
    plain = _carrier(carrier, run)
    leaves = (
        replace(
            leaf,
            moved=key in moved,
            used_afresh=key in found.fresh_leaves,
            only_at_the_start=run.learns(key) and key not in afresh_later,
            learns_from_first=key in by_first,
            learns_from_second=key in by_second,
        )
        for key, leaf in zip(filter(run.leaves.__contains__, carrier.leaves), plain.leaves, strict=True)
    )
    same_step = run.backwards[first].optimizer_steps == meeting.backward.optimizer_steps
    return replace(plain, leaves=tuple(leaves), freed_by=places(run.backwards[first].stack), same_step=same_step)
