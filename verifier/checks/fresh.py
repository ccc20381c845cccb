"""No backward goes through a node that was built from weights that have changed since.

torch misses this after a write through `.data`, and where autocast reuses its copy of a weight.
"""

from verifier.evidence import Answer, Evidence, Outcome

NAME = "fresh"


def check(evidence: Evidence) -> Answer:
    if evidence.fault.in_place:
        return Outcome.NOT_APPLICABLE, "the edit does not change when anything is computed"
    for backward in evidence.patched.finished:
        for key in filter(evidence.counts, backward.stale):
            name = evidence.patched.name(key)
            return (Outcome.FAILED, f"step {backward.step} differentiates `{name}` at a value that it no longer has")
    return Outcome.HELD, "every backward uses the weights as they are then"
