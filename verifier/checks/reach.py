"""Each trained parameter that a loss reached is still reached, in every step."""

from collections.abc import Iterable

from verifier.evidence import Answer, Evidence, Outcome
from verifier.gradients import is_weight, trained_by
from verifier.trace import Trace
from verifier.words import counted

NAME = "reach"


def check(evidence: Evidence) -> Answer:
    reference, patched = evidence.reference, evidence.patched
    start = (
        min(evidence.start, evidence.until or evidence.start) if evidence.original.failure or evidence.meeting else 0
    )
    position = evidence.partner(start)
    if position is None:
        return Outcome.NOT_APPLICABLE, "the runs part before the fault"
    wanted = _weights_trained(reference, range(start, len(reference.backwards))) - evidence.given_up
    trained = _weights_trained(patched, range(position, len(patched.backwards)))
    if not patched.failure and patched.finished:  # or else another fault hides what comes later
        reached = {key for backward in patched.backwards[position:] for key in backward.reached}
        for key in sorted(
            key for key in patched.cut - reached - evidence.given_up if evidence.learns(key) and _lasts(evidence, key)
        ):
            return Outcome.FAILED, f"the detach cuts off `{patched.name(key)}`, which the program trains"
        for key in _in_order(reference, wanted - trained):
            step = reference.backwards[start].step
            return Outcome.FAILED, f"`{reference.name(key)}` gets no gradient from step {step} on"
    if problem := _lost_in_one_pass(evidence):
        return Outcome.FAILED, problem
    if not wanted:
        return Outcome.NOT_APPLICABLE, "no loss of the original reaches a trained parameter"
    return Outcome.HELD, f"the losses still reach {counted(len(wanted), 'trained parameter')}"


def _lasts(evidence: Evidence, key: str) -> bool:
    return any(is_weight(trace, key) for trace in (evidence.reference, evidence.patched))


def _weights_trained(trace: Trace, indexes: Iterable[int]) -> set[str]:
    return {key for index in indexes for key in trained_by(trace, index) if is_weight(trace, key)}


def _lost_in_one_pass(evidence: Evidence) -> str:
    """Where the numbers are compared, they show this. Past that, the pass that had the fault is followed."""
    meeting, reference, patched = evidence.meeting, evidence.reference, evidence.patched
    if meeting is None or (position := evidence.partner(meeting.index)) is None:
        return ""
    turns = reference.turns(meeting.index)
    # Some experts are reached only by some batches, and a learned start only when a sequence begins.
    always = set.intersection(*(_weights_trained(reference, [index]) for index in turns))
    if meeting.hands_state_on or (meeting.leaked and meeting.same_call):
        always.intersection_update(*(reference.backwards[index].afresh for index in turns))
    for index in patched.turns(position)[: len(turns)]:
        reached = {key for backward in patched.until_an_update(index) for key in backward.reached}
        for key in _in_order(reference, always - reached) if patched.backwards[index].finished else ():
            which = "the second backward of " * meeting.is_second_pass
            return f"`{reference.name(key)}` gets no gradient in {which}step {patched.backwards[index].step}"
    return ""


def _in_order(trace: Trace, keys: set[str]) -> list[str]:
    return [key for key in trace.leaves if key in keys]
