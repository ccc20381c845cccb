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
    found = (_now_altered(reference, ours, patched, theirs) for ours, theirs in turns)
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


def _now_altered(reference: Trace, ours: int, patched: Trace, theirs: int) -> str:
    want, got = reference.backwards[ours], patched.backwards[theirs]
    if not (want.gradients and got.gradients):
        return ""
    keys = sorted(trained_by(reference, ours) & trained_by(patched, theirs))
    if _altered(reference, ours, keys) == [] and (altered := _altered(patched, theirs, keys)):
        return f"the gradient of `{patched.name(altered[0])}` is now altered before the update of step {got.step}"
    return ""


def _altered(trace: Trace, index: int, keys: list[str]) -> list[str] | None:
    """Between that pass and the update right after it. None if there is no such update."""
    updates, gradients = trace.updates.get(index + 1, {}), trace.backwards[index].gradients
    used = {key: updates[key].gradient for key in keys if key in updates and size(updates[key].gradient)}
    return [key for key in used if used[key] != gradients.get(key)] if used else None
