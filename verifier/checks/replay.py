"""The patched program's losses, gradients, weights, buffers, dtypes, random draws, Python numbers and logged values
equal those of the reference run.
"""

from verifier.compare.evidence import Answer, Evidence, Outcome
from verifier.diagnose.baseline import difference_of_gradients
from verifier.plural import counted
from verifier.trace.comparison import in_words

NAME = "replay"
ORDER = 40
ONLY_FOR_HARNESSES = False


def check(evidence: Evidence) -> Answer:
    comparison, baseline, reference = evidence.comparison, evidence.baseline, evidence.match.reference.in_words
    if comparison.difference:
        return Outcome.FAILED, f"{comparison.difference.text}, against {reference}"
    checkpointed = evidence.trial.checkpointed
    if baseline.hidden and checkpointed and (harm := difference_of_gradients(baseline, checkpointed)):
        return Outcome.FAILED, f"with checkpointing, {harm}, against {reference}"
    if not comparison.equal:
        return Outcome.NOT_APPLICABLE, "no finite update could be compared"
    updates, within = counted(len(comparison.equal), "update"), f", to within {in_words(evidence.match.tolerance)}"
    return Outcome.HELD, f"losses, gradients, weights, state and logs equal those of {reference}, in {updates}{within}"
