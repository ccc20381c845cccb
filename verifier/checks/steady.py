"""The live autograd graph does not grow from step to step. A leak that is a separate fault does not count against
the patch.
"""

from verifier.compare.evidence import Answer, Evidence, Outcome
from verifier.plural import counted
from verifier.probe.schema.events import FaultKind
from verifier.record import where
from verifier.trace.first_fault import FEWEST_LEAKED_STEPS, growth

NAME = "steady"
ORDER = 70
ONLY_FOR_HARNESSES = False


def check(evidence: Evidence) -> Answer:
    patched, leak = evidence.patched, growth(evidence.patched)
    if leak and _is_another_fault(evidence):
        return Outcome.NOT_APPLICABLE, f"the graph grows, up to {where(leak.stack)}, but that is a fault of its own"
    if leak:
        return Outcome.FAILED, f"{leak.message}, up to {where(leak.stack)}"
    steps = len({backward.step for backward in patched.finished})
    if steps < FEWEST_LEAKED_STEPS:
        return Outcome.NOT_APPLICABLE, "too few steps ran"
    return Outcome.HELD, f"the live graph does not grow in {counted(steps, 'step')}"


def _is_another_fault(evidence: Evidence) -> bool:
    """Whether the leak has nothing to do with the fault or the edit."""
    fault, patched = evidence.baseline.fault, evidence.patched
    if fault is None or fault.kind is FaultKind.GROWTH or len(patched.finished[-1].built_for) > 1:
        return False
    forced = evidence.baseline.forced.same_process(patched)
    return growth(forced) is not None or forced.steps < patched.steps
