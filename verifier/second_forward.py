"""A forward pass that a patch repeats or moves must be the same one: the same operations, on the same inputs."""

from collections import Counter

from verifier.horizon import Meeting
from verifier.trace import Backward, Forward, Trace


def difference(meeting: Meeting, patched: Trace, position: int) -> str:
    found = (find(meeting, patched, position) for find in (_other_operations, _moved_to_other_inputs, _other_inputs))
    return next(filter(None, found), "")


def _other_operations(meeting: Meeting, patched: Trace, position: int) -> str:
    stale, repeated = meeting.backward, patched.backwards[position]
    if meeting.optimizer_steps or meeting.mixes_old_and_new or meeting.leaked or not meeting.behind:
        return ""  # then a right fix may take a part out of the graph
    if not repeated.has_form_of(stale):
        return "the new forward pass does not do the same operations as the one that it replaces"
    for name in Counter(repeated.recorded) - Counter(stale.recorded):
        return f"the new forward pass would also update `{name}` a second time in each step"
    return ""


def added_calls(meeting: Meeting, patched: Trace, index: int) -> Counter[str]:
    return _calls([patched.backwards[index]]) - _calls([meeting.backward]) - _moved_calls(meeting, patched, index)


def _moved_calls(meeting: Meeting, patched: Trace, index: int) -> Counter[str]:
    """Those that came before the update, and no longer do."""
    before = patched.backwards[max(0, index - meeting.index + meeting.first) : index]
    return _calls(meeting.trace.backwards[meeting.first : meeting.index]) - _calls(before)


def _calls(backwards: list[Backward]) -> Counter[str]:
    return Counter(call.network for backward in backwards for call in backward.forwards)


def _moved_to_other_inputs(meeting: Meeting, patched: Trace, position: int) -> str:
    originals = [call for b in meeting.trace.backwards[meeting.first : meeting.index + 1] for call in b.forwards]
    moved = _moved_calls(meeting, patched, position)
    for call in (call for call in patched.backwards[position].forwards if call.network in moved):
        if not any(call.network == old.network and _has_inputs_of(call, old) for old in originals):
            return f"the call of `{call.name}` that moved past the update gets other inputs than before"
    return ""


def _other_inputs(meeting: Meeting, patched: Trace, position: int) -> str:
    distance = meeting.index - meeting.first
    for index in patched.turns(position):
        backward, before = patched.backwards[index], patched.backwards[max(0, index - distance) : index]
        if backward.optimizer_steps - before[0].optimizer_steps != meeting.optimizer_steps:
            continue
        for network, added in added_calls(meeting, patched, position).items():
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
