"""Each `retain_graph=True` that the patch adds keeps a graph whose gradients an update or a hook uses."""

from verifier.compare.evidence import Answer, Evidence, Outcome
from verifier.record import where
from verifier.trace.retain_graph import added, is_needed

NAME = "needed"
ORDER = 80
ONLY_FOR_HARNESSES = False


def check(evidence: Evidence) -> Answer:
    patched = evidence.patched
    suspects = added(evidence.reference, patched)
    if not suspects or patched.failure:
        return Outcome.NOT_APPLICABLE, "no `retain_graph=True` was added"
    for stack in (stack for stack in suspects if not is_needed(patched, stack)):
        return Outcome.FAILED, f"`retain_graph=True` at {where(stack)} keeps nothing whose gradient an update uses"
    return Outcome.HELD, f"updates use both passes through the graph that {where(suspects[0])} keeps"
