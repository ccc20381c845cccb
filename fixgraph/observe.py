"""Tells the rules what the verifier saw. The two do not know each other."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from codemods import observations as seen
from codemods.analysis.project import Project
from codemods.engine import diagnose
from codemods.findings import Finding
from codemods.source import Place
from verifier import reuse
from verifier.baseline import Baseline
from verifier.diagnosis import readings, roles
from verifier.frames import Stack
from verifier.gradients import discarded, trained_by
from verifier.horizon import Meeting
from verifier.meanings import Kind
from verifier.trace import FaultKind, Run, Trace, Write

Common = tuple[str, int, seen.Stack, bool, seen.Coverage]
Leaves = Callable[[list[str]], tuple[seen.Leaf, ...]]


def places(frames: Stack) -> seen.Stack:
    return tuple(Place(*frame.place) for frame in frames)


def that_ran(project: Project, *runs: Run) -> Project:
    """The files that the program imported or ran. No other may choose an edit."""
    traces = [trace for run in runs for trace in run.traces]
    stacks = [backward.stack for trace in traces for backward in trace.backwards]
    stacks += [trace.failure.stack for trace in traces if trace.failure]
    frames = (*(frame for stack in stacks for frame in stack), *(frame for trace in traces for frame in trace.counts))
    return project.only({frame.path for frame in frames}.union(*(run.imported for run in runs)))


def findings_for(project: Project, baseline: Baseline, chosen: str | None = None) -> list[Finding]:
    return diagnose(that_ran(project, baseline.original, baseline.forced), observation(baseline), chosen)


def observation(baseline: Baseline) -> seen.Observation:
    fault, located = baseline.fault, baseline.located
    assert fault is not None
    counts = {Place(*frame.place): count for frame, count in located.counts.items()}
    coverage = seen.Coverage(counts, frozenset(places(located.with_graphs)), frozenset(places(located.passing_on)))
    common = (fault.message, fault.step, places(fault.stack), baseline.in_backward, coverage)
    write = baseline.first_write
    if fault.kind is FaultKind.GROWTH:
        return seen.GrowingGraph(*common, tuple(_carrier(carrier, _leaves(located)) for carrier in located.kept))
    if fault.kind is FaultKind.INERT:
        graphless = _graphless(baseline) if baseline.process.failure else (places(fault.stack),)
        return seen.InertDerivative(*common, graphless)
    if baseline.in_place and write and not (write.weights and baseline.in_backward):
        return _harmful_write(common, baseline, write)
    if located.reuse and (write or not baseline.in_place) and fault.backward < len(located.backwards):
        return _second_backward(common, baseline, located.reuse, Meeting(located, fault.backward))
    return seen.Observation(*common)


def faulty_lines(baseline: Baseline) -> set[tuple[Path, int]]:
    """Those that make a harmful write, or compute a tensor that holds an old graph."""
    located = baseline.located
    stacks = [write.stack for found in baseline.overwrites for write in found.writes]
    stacks += [carrier.made for carrier in (*(located.reuse.operands if located.reuse else ()), *located.kept)]
    return {(frame.path, frame.line) for stack in stacks for frame in stack[:1]}


def independent_faults(baseline: Baseline) -> dict[Place, seen.Observation]:
    """By their line, the parts of the fault that share no tensor, so that the edit for one leaves the others."""
    whole = observation(baseline)
    if isinstance(whole, seen.HarmfulWrite):
        common = (whole.error, whole.step, whole.failed, whole.in_backward, whole.coverage)
        hits = [sorted(found.writes, key=lambda write: write.order) for found in baseline.overwrites if found.writes]
        later = {write.stack[:1] for first, *rest in hits for write in rest if write.stack[:1] != first.stack[:1]}
        firsts = sorted((writes[0] for writes in hits), key=lambda write: write.order)
        apart = {w.stack[0]: w for w in firsts if w.stack and w.stack[:1] not in later and not w.weights}
        return {Place(*line.place): _harmful_write(common, baseline, write) for line, write in apart.items()}
    if isinstance(whole, seen.SecondBackward) and whole.of(seen.Role.RECORD, seen.Role.MEAN) == list(whole.carriers):
        return {c.made[0]: replace(whole, carriers=(c,), forks=()) for c in whole.carriers if _is_running(c)}
    if isinstance(whole, seen.GrowingGraph):
        return {c.made[0]: replace(whole, carriers=(c,)) for c in whole.carriers if _is_running(c)}
    return {}


def _is_running(carrier: seen.Carrier) -> bool:
    """Unlike a mean that is only derived from a total, it is read where its next value is made."""
    reads = (access.stack[0] for access in carrier.accesses if access.role == "read")
    return any((read.path, read.line) == (made.path, made.line) for read in reads for made in carrier.made[:1])


def _harmful_write(common: Common, baseline: Baseline, write: Write) -> seen.HarmfulWrite:
    hit = (found for found in baseline.overwrites if any(w.stack[:1] == write.stack[:1] for w in found.writes))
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
        after_a_backward=baseline.follows_a_backward,
    )


def _second_backward(common: Common, baseline: Baseline, found: reuse.Reuse, meeting: Meeting) -> seen.SecondBackward:
    run, index, horizon = meeting.trace, meeting.index, baseline.horizon
    before, after = ([step for step in run.optimizer_steps if step.after == count] for count in (index, index + 1))
    others = {step.optimizer for step in after} - {step.optimizer for step in before}
    theirs = {key for optimizer in others for key in run.owned[optimizer]}
    by_hand = [write.stack for overwrite in baseline.overwrites for write in overwrite.writes if write.weights]
    leaves = _leaves(run, meeting.first, index)
    carriers = (
        replace(_reused(carrier, meeting), role=seen.Role[role.name], is_in_doubt=is_in_doubt)
        for carrier, (role, is_in_doubt) in zip(found.operands, roles(baseline), strict=True)
    )
    return seen.SecondBackward(
        *common,
        carriers=tuple(carriers),
        forks=tuple(_reused(carrier, meeting) for carrier in found.carriers),
        values=tuple(seen.Value(places(v.made), _accesses(v), leaves(v.leaves), v.is_outdated) for v in found.values),
        outdated_from=places(meeting.backward.stale_from),
        previous=places(run.backwards[index - 1].stack) if index else (),
        optimizers=tuple(map(places, run.optimizers)),
        updates_before=tuple(dict.fromkeys(map(places, [step.stack for step in before] or by_hand))),
        updates_after=tuple(places(step.stack) for step in after),
        contested=tuple(run.name(key) for key in run.leaves if key in theirs and key in meeting.backward.stale),
        batches=_batches(found, run),
        sound=horizon is None or horizon.index > index,
        counts_twice=any(meaning.kind is Kind.DROPPED for reading in readings(baseline) for meaning in reading),
        first_is_unused=bool(discarded(run, meeting.first)) and not trained_by(run, meeting.first),
        takes_turns=bool(meeting.leaked),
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


def _route(steps: tuple[reuse.Step, ...]) -> seen.Route:
    return tuple(seen.Step(s.how, s.key, s.form, tuple(s.classes), tuple(s.fields), s.length, s.uniform) for s in steps)


def _accesses(value: reuse.Value | reuse.Carrier) -> tuple[seen.Access, ...]:
    return tuple(seen.Access(access.role, places(access.stack), _route(access.inside)) for access in value.accesses)


def _leaves(run: Trace, *passes: int) -> Leaves:
    """`passes` are the earlier backward and the failing one."""
    by_first, by_second = [trained_by(run, index) for index in passes] or (set(), set())
    later = {key for backward in run.backwards[max(passes, default=0) :] for key in backward.afresh}
    known = {
        key: seen.Leaf(
            leaf.name, leaf.counts, leaf.constant, leaf.learns and key not in later, key in by_first, key in by_second
        )
        for key, leaf in run.leaves.items()
    }
    return lambda keys: tuple(known[key] for key in keys if key in known)


def _carrier(carrier: reuse.Carrier, leaves: Leaves) -> seen.Carrier:
    return seen.Carrier(
        places(carrier.made),
        _accesses(carrier),
        leaves(carrier.leaves),
        role=seen.Role.RECORD,
        is_in_doubt=False,
        holders=tuple(seen.Holder(Place(*holder.frame.place), _route(holder.steps)) for holder in carrier.holders),
        shape=tuple(carrier.shape),
        spent=carrier.spent,
        pooled=carrier.pooled,
        used=tuple(map(places, carrier.used)),
        first_used=tuple(map(places, carrier.first_used)),
        freed_by=(),
        same_call=False,
        same_step=False,
        is_of_this_batch=carrier.is_of_this_batch,
        is_overwritten=carrier.is_overwritten,
        is_target=carrier.is_target,
        fed_weights=carrier.fed_weights,
        feeds_weights=carrier.feeds_weights,
    )


def _reused(carrier: reuse.Carrier, meeting: Meeting) -> seen.Carrier:
    first = meeting.trace.backwards[carrier.freed_by]
    return replace(
        _carrier(carrier, _leaves(meeting.trace, carrier.freed_by, meeting.index)),
        freed_by=places(first.stack),
        same_call=first.call == meeting.backward.call,
        same_step=first.optimizer_steps == meeting.backward.optimizer_steps,
    )
