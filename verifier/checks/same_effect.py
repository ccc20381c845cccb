"""A write that went out of place keeps its dtype, and nothing else depended on it.

Equal numbers cannot show this: a lost write may add zeros at first, or feed only a log.
"""

from verifier.evidence import Answer, Evidence, Outcome
from verifier.trace import where

NAME = "same effect"

PROBLEMS = {
    "dtype": "out of place, the dtype of `{target}` would change from {detail}",
    "read": "{place} reads the same tensor by another name, and needs the write",
    "kept": "something else keeps the tensor in `{target}` for later steps, and would miss the write",
    "mutable": "the same line also writes to a {detail}, whose other users would miss the write",
}


def check(evidence: Evidence) -> Answer:
    write = evidence.edit.out_of_place
    if write is None:
        return Outcome.NOT_APPLICABLE, "no write went out of place"
    noticed = [found for found in evidence.patched.rebindings if found.edit == evidence.edit_index]
    for found in noticed:
        if found.kind in PROBLEMS:
            problem = PROBLEMS[found.kind]
            return Outcome.FAILED, problem.format(target=write.target, detail=found.detail, place=where(found.stack))
    if not noticed:
        return Outcome.FAILED, f"the edited line was not seen to compute `{write.target}`"
    return Outcome.HELD, f"`{write.target}` keeps its dtype, and nothing that ran reads the tensor it held before"
