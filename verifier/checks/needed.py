"""A `retain_graph=True` that the patch adds, or that hid the fault, keeps something that an update uses.

And no result of `autograd.grad` enters the loss without a graph: that error's usual answer trains nothing.
"""

from verifier.evidence import Answer, Evidence, Outcome
from verifier.frames import Stack, where
from verifier.retention import is_needed, retains

NAME = "needed"


def check(evidence: Evidence) -> Answer:
    patched, reference = evidence.patched, evidence.reference
    had_graphless = any(b.graphless for b in reference.finished) and not evidence.baseline.plan.derivatives_with_graphs
    for backward in patched.finished if not had_graphless else ():
        for source in (patched.backwards[index] for index in backward.graphless):
            text = f"the result of `autograd.grad` at {where(source.stack)} enters the loss without a graph"
            return Outcome.FAILED, f"{text}, so that term trains nothing"
    suspects = _suspects(evidence)
    if not suspects or patched.failure:
        return Outcome.NOT_APPLICABLE, "no `retain_graph=True` was added, or hid the fault"
    for stack in suspects:
        if not is_needed(patched, stack):
            return Outcome.FAILED, f"`retain_graph=True` at {where(stack)} keeps nothing whose gradient an update uses"
        if evidence.meeting and (leaked := evidence.meeting.leaked) and _leaks(evidence, leaked[0]):
            return (
                Outcome.FAILED,
                f"the loss at {where(stack)} now leaks into the update of `{patched.name(leaked[0])}`",
            )
    return Outcome.HELD, f"updates use both passes through the graph that {where(suspects[0])} keeps"


def _suspects(evidence: Evidence) -> list[Stack]:
    reference, original = evidence.reference, evidence.original
    was_reuse = evidence.meeting or evidence.baseline.plan.held_constant
    faulty = original.backwards[evidence.start :][:1] if was_reuse else []
    hiding = [original.backwards[index] for backward in faulty for index in backward.shared]
    innocent = [b for b in reference.backwards if retains(b) and all(b.stack != other.stack for other in hiding)]
    lines = {backward.lines[0] for backward in innocent if backward.lines}
    added = (b.stack for b in evidence.patched.finished if retains(b) and lines.isdisjoint(b.lines[:1]))
    return list(dict.fromkeys(added))


def _leaks(evidence: Evidence, key: str) -> bool:
    position = evidence.meeting and evidence.partner(evidence.meeting.index)
    return bool(position and (evidence.patched.backwards[position].pending.get(key) or [0])[0])
