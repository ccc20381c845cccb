"""Judges the one pass at which the reference stops being right as a whole.

Its loss there is still the one that the author wrote, and so are the gradients that go through no old weights.
A patch keeps them, unless it computes the old value again, starts from a fresh state or drops a spent term.
"""

import math

from verifier.evidence import Evidence
from verifier.gradients import trained_by
from verifier.horizon import Meeting
from verifier.numbers import ROUNDING_UNITS
from verifier.sketches import gap, size, total
from verifier.trace import Backward, Sketch


def difference(evidence: Evidence, meeting: Meeting, position: int) -> str:
    """`position` is the patched run's pass that stands for the meeting."""
    want, got, comparison = meeting.backward, evidence.patched.backwards[position], evidence.comparison
    if comparison.difference or not (meeting.behind and want.finished and want.gradients and got.gradients):
        return ""
    unit = max(want.rounding, got.rounding)
    tolerance = ROUNDING_UNITS * max(
        math.sqrt(unit) if comparison.drift <= meeting.index else unit, *evidence.noise.gaps.values(), 0
    )
    if gap(total(want.losses), total(got.losses), comparison.largest_loss) <= tolerance:
        return _other_gradient(meeting, got, tolerance)
    spent = meeting.trace.backwards[meeting.first].losses
    if gap(total(want.losses), total([*spent, *got.losses]), comparison.largest_loss) <= tolerance:
        return ""  # the original's sum still held the earlier loss
    if meeting.is_recurrent and not meeting.behind.isdisjoint(got.inherited):
        return f"step {want.step} goes on from the values of the step before, but its loss is not the original's"
    if not meeting.is_recurrent and set(want.stale).isdisjoint(got.just_read):
        return f"the loss that had the fault differs in step {want.step}, and not because it was computed afresh"
    is_made_once = meeting.same_call and not (meeting.hands_state_on or meeting.leaked)
    if is_made_once and not got.has_form_of(want):  # equal numbers in step 1 may be owed to weights of zero or one
        return f"the loss of step {want.step} is not computed by the same operations as the original's"
    return ""


def _own_gradient(backward: Backward, key: str) -> Sketch:
    """What this pass added. Projections can be subtracted, and norms cannot."""
    before, after = backward.pending.get(key), backward.gradients.get(key)
    if not (before and after):
        return after
    return [max(before[0], after[0]), *(new - old for old, new in zip(before[1:], after[1:], strict=True))]


def _other_gradient(meeting: Meeting, got: Backward, tolerance: float) -> str:
    want, trace = meeting.backward, meeting.trace
    # Behind the shared part, only the second of two networks that take turns is sure to need its gradient.
    doubtful = set(want.behind_stale) | (set() if meeting.leaked and not meeting.same_call else meeting.behind)
    keys = trained_by(trace, meeting.index) - doubtful
    pairs = {key: (_own_gradient(want, key), _own_gradient(got, key)) for key in trace.leaves if key in keys}
    whole = math.hypot(*(size(first) for first, _ in pairs.values()))
    for key, (first, second) in pairs.items():
        if gap(first, second, whole) > tolerance:
            return f"the loss that had the fault gives `{trace.name(key)}` another gradient in step {want.step}"
    return ""
