"""Up to the fault, the patched program computes what the original did. A repeated forward is the same forward."""

from verifier import first_reuse, routine, second_forward
from verifier.evidence import Answer, Evidence, Outcome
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
        (repeats and second_forward.difference(meeting, patched, position))
        or first_reuse.difference(evidence, meeting, position)
        or routine.difference(meeting, patched, position)
    )
    if difference:
        return Outcome.FAILED, difference
    if repeats and second_forward.added_calls(meeting, patched, position):
        same += "; the new forward pass repeats the first one, on the same inputs"
    return Outcome.HELD, same
