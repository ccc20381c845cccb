"""An in-place write that the patch makes out of place keeps its dtype, and no code that ran reads or keeps the
tensor that it used to change.
"""

from verifier.compare.evidence import Answer, Evidence, Outcome
from verifier.probe.schema.events import Rebinding
from verifier.record import where

NAME = "same effect"
ORDER = 20
ONLY_FOR_HARNESSES = False

PROBLEMS = {
    "dtype": "out of place, the dtype of `{target}` would change from {detail}",
    "read": "{place} reads the same tensor by another name, and needs the write",
    "kept": "something else keeps the tensor in `{target}` for later steps, and would miss the write",
    "mutable": "the same line also writes to a {detail}, whose other users would miss the write",
}


def check(evidence: Evidence) -> Answer:
    # Equal numbers cannot show this: a lost write may add zeros at first, or feed only a log.
    seen = []
    for index, edit in evidence.edits.items():
        write = edit.out_of_place
        noticed = [found for found in evidence.patched.of(Rebinding) if found.edit == index]
        for found in noticed:
            if write and (problem := PROBLEMS.get(found.kind)):
                place = where(found.stack)
                return Outcome.FAILED, problem.format(target=write.target, detail=found.detail, place=place)
        anywhere = any(found.edit == index for trace in evidence.trial.run.traces for found in trace.of(Rebinding))
        if write and edit.generated and not anywhere:
            return Outcome.FAILED, f"the edited line was not seen to compute `{write.target}`"
        seen += [write.target] if write and noticed else []
    if not seen:
        return Outcome.NOT_APPLICABLE, "no write went out of place"
    return Outcome.HELD, f"`{seen[0]}` keeps its dtype, and nothing that ran reads the tensor it held before"
