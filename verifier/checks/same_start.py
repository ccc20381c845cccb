"""Up to the fault, the patched program computes what the original did. A repeated forward is the same forward."""

from collections import Counter

from verifier import first_reuse, routine
from verifier.evidence import Answer, Evidence, Outcome
from verifier.horizon import Meeting
from verifier.trace import Forward, Trace
from verifier.words import passes

NAME = "same start"


def check(evidence: Evidence) -> Answer:
    comparison, start = evidence.comparison, min(evidence.start, evidence.until or evidence.start)
    if comparison.difference and comparison.difference.backward < start:
        return Outcome.FAILED, comparison.difference.text
    compared = sum(index < start for index in comparison.partners)
    if not compared:
        return Outcome.NOT_APPLICABLE, f"the {'patched program' if start else 'original'} finishes no backward"
    if compared < start and evidence.baseline.fault and evidence.patched.failure:
        return Outcome.FAILED, "the patched program does not get as far as the original"
    same = f"losses, gradients, buffers and random state are the original's in {passes(compared)}"
    if evidence.baseline.plan.held_constant:
        same = f"with the reused values held constant, {same}"
    meeting = evidence.meeting
    if meeting is None or (position := evidence.partner(meeting.index)) is None:
        return Outcome.HELD, same
    patched, repeats = evidence.patched, meeting.is_second_pass and position > 0
    difference = (
        (repeats and (_other_operations(meeting, patched, position) or _other_inputs(meeting, patched, position)))
        or first_reuse.difference(evidence, meeting, position)
        or routine.difference(meeting, patched, position)
    )
    if difference:
        return Outcome.FAILED, difference
    if repeats and _added_calls(meeting, patched, position):
        same += "; the new forward pass repeats the first one, on the same inputs"
    return Outcome.HELD, same


def _other_operations(meeting: Meeting, patched: Trace, position: int) -> str:
    stale, repeated = meeting.backward, patched.backwards[position]
    if meeting.optimizer_steps or meeting.mixes_old_and_new or meeting.leaked or not meeting.behind:
        return ""  # then a right fix may take a part out of the graph
    if repeated.shape != stale.shape:
        return "the new forward pass does not do the same operations as the one that it replaces"
    for name in Counter(repeated.recorded) - Counter(stale.recorded):
        return f"the new forward pass would also update `{name}` a second time in each step"
    return ""


def _added_calls(meeting: Meeting, patched: Trace, index: int) -> Counter[str]:
    calls = Counter(call.network for call in patched.backwards[index].forwards)
    return calls - Counter(call.network for call in meeting.backward.forwards)


def _other_inputs(meeting: Meeting, patched: Trace, position: int) -> str:
    distance = meeting.index - meeting.first
    for index in patched.turns(position):
        backward, before = patched.backwards[index], patched.backwards[max(0, index - distance) : index]
        if backward.optimizer_steps - before[0].optimizer_steps != meeting.optimizer_steps:
            continue
        for network, added in _added_calls(meeting, patched, position).items():
            firsts = [call for earlier in before for call in earlier.forwards if call.network == network]
            calls = [call for call in backward.forwards if call.network == network]
            alike = [(first, call) for call in calls for first in firsts if _has_inputs_of(call, first)]
            name = (firsts or patched.backwards[position].forwards)[0].name
            if firsts and len({id(call) for _, call in alike}) < added:
                return f"the repeated call of `{name}` gets other inputs than the first, in step {backward.step}"
            if alike and all(first.autocast != call.autocast for first, call in alike):
                return f"the repeated call of `{name}` is not under the same autocast as the first"
    return ""


def _has_inputs_of(call: Forward, first: Forward) -> bool:
    """Inputs that have a graph come from moved weights, and rightly differ the second time."""
    inputs = zip(call.inputs, first.inputs, call.computed, strict=False)
    return len(call.inputs) == len(first.inputs) and all(new == old or computed for new, old, computed in inputs)
