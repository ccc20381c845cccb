"""A `retain_graph=True` that the patch adds, or that hid the fault, keeps something that an update uses.

And no result of `autograd.grad` enters the loss without a graph: that error's usual answer trains nothing.
"""

from verifier.evidence import Answer, Evidence, Outcome
from verifier.gradients import discarded, trained_by
from verifier.trace import Backward, Stack, Trace, where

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
        if not _is_needed(patched, stack):
            return Outcome.FAILED, f"`retain_graph=True` at {where(stack)} keeps nothing whose gradient an update uses"
        if evidence.meeting and (leaked := evidence.meeting.leaked) and _leaks(evidence, leaked[0]):
            return (
                Outcome.FAILED,
                f"the loss at {where(stack)} now leaks into the update of `{patched.name(leaked[0])}`",
            )
    return Outcome.HELD, f"updates use both passes through the graph that {where(suspects[0])} keeps"


def _retains(backward: Backward) -> bool:
    return backward.retained and bool(backward.losses) and not (backward.returns and backward.creates_graph)


def _suspects(evidence: Evidence) -> list[Stack]:
    reference, original = evidence.reference, evidence.original
    was_reuse = evidence.meeting or evidence.baseline.plan.held_constant
    faulty = original.backwards[evidence.start :][:1] if was_reuse else []
    hiding = [original.backwards[index] for backward in faulty for index in backward.shared]
    innocent = [b for b in reference.backwards if _retains(b) and all(b.stack != other.stack for other in hiding)]
    lines = {backward.lines[0] for backward in innocent if backward.lines}
    added = (b.stack for b in evidence.patched.finished if _retains(b) and lines.isdisjoint(b.lines[:1]))
    return list(dict.fromkeys(added))


def _is_needed(trace: Trace, stack: Stack) -> bool:
    """Whether some later pass shares a part with this call, and updates use what both send through it."""
    # A helper that always retains is needed if one of its callers needs it.
    pairs = [
        (first, second, set(behind))
        for second, backward in enumerate(trace.finished)
        for first, behind in backward.shared.items()
        if trace.backwards[first].stack[:1] == stack[:1]
    ]
    clear = [pair for pair in pairs if discarded(trace, pair[0]) is not None] or pairs
    return any(
        behind & trained_by(trace, second) and (trace.backwards[first].returns or behind & trained_by(trace, first))
        for first, second, behind in clear
    )


def _leaks(evidence: Evidence, key: str) -> bool:
    position = evidence.meeting and evidence.partner(evidence.meeting.index)
    return bool(position and (evidence.patched.backwards[position].pending.get(key) or [0])[0])
