"""Each trained parameter behind a tensor that the patch detaches or resets is still reached by a loss."""

from verifier.compare.evidence import Answer, Evidence, Outcome
from verifier.probe.schema.events import Detached
from verifier.trace.gradients import is_weight

NAME = "reach"
ORDER = 60
ONLY_FOR_HARNESSES = False


def check(evidence: Evidence) -> Answer:
    # The comparison may miss this, since a parameter's own update can come after the compared steps.
    patched, reuse = evidence.patched, evidence.baseline.located.reuse
    cut = {key for detached in patched.of(Detached) for key in detached.leaves}
    cut.update(key for old_tensor in (reuse.operands if reuse else ()) for key in old_tensor.leaves)
    if not cut or patched.failure or any(edit.is_chosen for edit in evidence.trial.plan.edits):
        return Outcome.NOT_APPLICABLE, "the patch detaches and resets nothing, or you chose that it should"
    reached = {key for backward in patched.backwards for key in backward.reached}
    for key in sorted(cut - reached):
        if is_weight(evidence.reference, key) or is_weight(patched, key):
            return Outcome.FAILED, f"the patch cuts off `{patched.name(key)}`, which the program trains"
    return Outcome.HELD, "a loss still reaches each trained parameter behind what was cut"
