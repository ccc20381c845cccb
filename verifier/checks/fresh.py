"""No backward goes through a node that was built from weights that have changed since.

torch misses this after a write through `.data`, and where autocast reuses its copy of a weight.
"""

from verifier.evidence import Answer, Evidence, Outcome
from verifier.faults import first_stale

NAME = "fresh"


def check(evidence: Evidence) -> Answer:
    if stale := first_stale(evidence.patched):
        return Outcome.FAILED, f"in step {stale.step}, {stale.message}"
    if not any(backward.moved for backward in evidence.patched.finished):
        return Outcome.NOT_APPLICABLE, "no backward comes after a change of the weights"
    return Outcome.HELD, "every backward uses the weights as they are then"
