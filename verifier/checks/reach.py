"""No added detach cuts off a trained parameter whose own backward comes after the window."""

from verifier.evidence import Answer, Evidence, Outcome
from verifier.gradients import is_weight

NAME = "reach"


def check(evidence: Evidence) -> Answer:
    patched = evidence.patched
    if not patched.cut or patched.failure or any(edit.is_chosen for edit in evidence.trial.plan.edits):
        return Outcome.NOT_APPLICABLE, "no detach was added, or it was chosen"
    reached = {key for backward in patched.backwards for key in backward.reached}
    for key in sorted(patched.cut - reached):
        if is_weight(evidence.reference, key) or is_weight(patched, key):
            return Outcome.FAILED, f"the detach cuts off `{patched.name(key)}`, which the program trains"
    return Outcome.HELD, "a loss still reaches each trained parameter behind what was detached"
