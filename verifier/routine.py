"""Where the reference's numbers are no guide, its way of updating still is: settings, zeroing and clipping."""

from verifier.gradients import outlives_its_update, trained_by
from verifier.horizon import Meeting
from verifier.sketches import size
from verifier.trace import Trace

# A scheduler that watches the loss may rightly part from the reference after these.
COMPARED_UPDATES = 3


def difference(meeting: Meeting, patched: Trace, position: int) -> str:
    reference = meeting.trace
    turns = zip(reference.turns(meeting.index), patched.turns(position), strict=False)
    found = (_other_clipping(reference, ours, patched, theirs) for ours, theirs in turns)
    return (
        _other_settings(reference, patched) or _no_longer_cleared(reference, patched) or next(filter(None, found), "")
    )


def _other_settings(reference: Trace, patched: Trace) -> str:
    for key, history in reference.settings.items():
        for old, new in zip(history[:COMPARED_UPDATES], patched.settings.get(key, ()), strict=False):
            for name in (name for name in old if old[name] != new.get(name)):
                return f"the optimizer of `{reference.name(key)}` now has {name} {new.get(name)}, and had {old[name]}"
    return ""


def _no_longer_cleared(reference: Trace, patched: Trace) -> str:
    for key in filter(reference.learns, reference.leaves):
        if outlives_its_update(reference, key) is False and outlives_its_update(patched, key):
            return f"the gradient of `{patched.name(key)}` is no longer cleared between two updates"
    return ""


def _other_clipping(reference: Trace, ours: int, patched: Trace, theirs: int) -> str:
    """In the update right after each of the two passes."""
    wanted, got = reference.updates.get(ours + 1, {}), patched.updates.get(theirs + 1, {})
    for key in sorted(trained_by(reference, ours) & wanted.keys() & got.keys()):
        if size(wanted[key].gradient) and size(got[key].gradient) and wanted[key].rewritten != got[key].rewritten:
            change, step = "now" if got[key].rewritten else "no longer", patched.backwards[theirs].step
            return f"the gradient of `{patched.name(key)}` is {change} altered before the update of step {step}"
    return ""
