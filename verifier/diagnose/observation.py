"""Gathers what the runs showed about a fault into the record that the rules get."""

from dataclasses import replace
from typing import TypeVar

from verifier.diagnose.baseline import Baseline
from verifier.diagnose.cut_graphs import explained
from verifier.diagnose.graph_reuse import GraphSharing
from verifier.diagnose.possible_meanings import interpretations, roles
from verifier.probe.schema.events import FaultKind, Reuse, Write
from verifier.probe.schema.meaning import MeaningKind
from verifier.probe.schema.old_tensors import OldTensor, OldValue, Role, Weight
from verifier.record import Place, Stack
from verifier.record.faults import GrowingGraph, HarmfulWrite, InertDerivative, Observation, Save, SecondBackward
from verifier.trace import Trace
from verifier.trace.gradients import discarded, trained_by

V = TypeVar("V", bound=OldValue)


def observation(baseline: Baseline) -> Observation:
    fault, located, write = baseline.fault, baseline.located, baseline.first_write
    assert fault is not None
    if fault.is_about_a_cut:
        return explained(baseline.process, fault)
    seen = Observation(fault.message, fault.step, fault.stack, baseline.in_backward, located.coverage)
    if fault.kind is FaultKind.GROWTH:
        return GrowingGraph(
            **vars(seen), old_tensors=tuple(_with_weights(old_tensor, located) for old_tensor in located.kept)
        )
    if fault.kind is FaultKind.INERT or baseline.graphless:
        calls = tuple(baseline.process.backwards[index].stack for index in baseline.graphless)
        is_silent = fault.kind is FaultKind.INERT and not baseline.process.failure
        return InertDerivative(**vars(seen), graphless=(fault.stack,) if is_silent or not calls else calls)
    if baseline.in_place and write and not (write.weights and baseline.in_backward):
        return _harmful_write(seen, baseline, write)
    if located.reuse and (write or not baseline.in_place) and fault.backward < len(located.backwards):
        return _second_backward(seen, baseline, located.reuse, GraphSharing(located, fault.backward))
    return seen


def faulty_places(baseline: Baseline) -> list[Place]:
    """The places that make a harmful write, or compute a tensor that holds an old graph."""
    located = baseline.located
    stacks = [write.stack for found in baseline.overwrites for write in found.writes]
    stacks += [old_tensor.made for old_tensor in (*(located.reuse.operands if located.reuse else ()), *located.kept)]
    return [stack[0] for stack in stacks if stack]


def independent_faults(baseline: Baseline, whole: Observation) -> dict[Place, Observation]:
    """Splits a fault into parts that share no tensor and can be fixed one by one. The key is each part's line."""
    if isinstance(whole, HarmfulWrite):
        hits = [sorted(found.writes, key=lambda write: write.order) for found in baseline.overwrites if found.writes]
        later = {write.stack[:1] for first, *rest in hits for write in rest if write.stack[:1] != first.stack[:1]}
        firsts = sorted((writes[0] for writes in hits), key=lambda write: write.order)
        apart = {w.stack[0]: w for w in firsts if w.stack and w.stack[:1] not in later and not w.weights}
        return {line: _harmful_write(whole, baseline, write) for line, write in apart.items()}
    if isinstance(whole, SecondBackward) and whole.of(Role.RECORD, Role.MEAN) == list(whole.old_tensors):
        return {c.made[0]: replace(whole, old_tensors=(c,), forks=()) for c in whole.old_tensors if c.is_running}
    if isinstance(whole, GrowingGraph):
        return {c.made[0]: replace(whole, old_tensors=(c,)) for c in whole.old_tensors if c.is_running}
    return {}


def _harmful_write(seen: Observation, baseline: Baseline, write: Write) -> HarmfulWrite:
    hit = (found for found in baseline.overwrites if any(w.stack[:1] == write.stack[:1] for w in found.writes))
    saves = (Save(found.saved, None if found.operands is None else (*found.operands,)) for found in hit)
    return HarmfulWrite(
        *(seen.error, seen.step, seen.failed, seen.in_backward, seen.coverage),
        written=write.stack,
        operation=write.operation,
        saves=tuple(dict.fromkeys(saves)),
        to_weights=write.weights,
        to_parameter=write.to_parameter,
        untracked=write.untracked,
        layer=write.layer,
        in_a_container=write.in_a_container,
        read_by_a_caller=baseline.located.side_effects.get(write.stack, ()),
        is_an_update=baseline.updates_a_leaf or baseline.initialises,
        is_made_once=baseline.writes_once,
    )


def _second_backward(seen: Observation, baseline: Baseline, found: Reuse, sharing: GraphSharing) -> SecondBackward:
    run, index, first_unsound = sharing.trace, sharing.index, baseline.first_unsound
    before, after = ([step for step in run.optimizer_steps if step.after == count] for count in (index, index + 1))
    others = {step.optimizer for step in after} - {step.optimizer for step in before}
    theirs = {key for optimizer in others for key in run.owned[optimizer]}
    by_hand: list[Stack] = [write.stack for hit in baseline.overwrites for write in hit.writes if write.weights]
    old_tensors = [
        replace(_reused(old_tensor, sharing), role=role, is_in_doubt=is_in_doubt)
        for old_tensor, (role, is_in_doubt) in zip(found.operands, roles(baseline), strict=True)
    ]
    kinds = [{meaning.kind for meaning in interpretation} for interpretation in interpretations(baseline)]
    has_state = any(old_tensor.role is Role.STATE for old_tensor in old_tensors)
    return SecondBackward(
        **vars(seen),
        old_tensors=tuple(old_tensors),
        forks=tuple(_reused(old_tensor, sharing) for old_tensor in found.old_tensors),
        values=tuple(_with_weights(value, run, sharing.first, index) for value in found.values),
        outdated_from=sharing.backward.stale_from,
        previous=run.backwards[index - 1].stack if index else (),
        optimizers=tuple(run.optimizers),
        updates_before=tuple(dict.fromkeys([step.stack for step in before] or by_hand)),
        updates_after=tuple(step.stack for step in after),
        contested=tuple(run.name(key) for key in run.leaves if key in theirs and key in sharing.backward.stale),
        batches=replace(found.batches, shuffled=found.batches.shuffled or run.shuffled),
        sound=first_unsound is None or first_unsound.index > index or kinds[:1] == [{MeaningKind.KEPT}],
        is_one_sequence=has_state and sharing.ends_with_its_update and not found.batches.following,
        counts_twice=any(MeaningKind.DROPPED in found for found in kinds),
        first_is_unused=bool(discarded(run, sharing.first)) and not trained_by(run, sharing.first),
        networks_alternate=bool(sharing.leaked),
    )


def _with_weights(value: V, run: Trace, *passes: int) -> V:
    """`passes` are the earlier backward and the failing one."""
    first, second = [trained_by(run, index) for index in passes] or (set(), set())
    later = {key for backward in run.backwards[max(passes, default=0) :] for key in backward.afresh}
    leaves = ((key, run.leaves[key]) for key in value.leaves if key in run.leaves)
    weights = (
        Weight(leaf.name, leaf.counts, leaf.constant, leaf.learns and key not in later, key in first, key in second)
        for key, leaf in leaves
    )
    return replace(value, weights=tuple(weights))


def _reused(old_tensor: OldTensor, sharing: GraphSharing) -> OldTensor:
    first = sharing.trace.backwards[old_tensor.freed_by]
    return replace(
        _with_weights(old_tensor, sharing.trace, old_tensor.freed_by, sharing.index),
        freed_at=first.stack,
        same_call=first.call == sharing.backward.call,
        same_step=first.optimizer_steps == sharing.backward.optimizer_steps,
    )
