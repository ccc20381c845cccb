"""The patched run equals the original run with its saved tensors kept safe from the writes."""

from verifier.evidence import Answer, Evidence, Outcome, passes

NAME = "replay"


def check(evidence: Evidence) -> Answer:
    fault = evidence.fault
    if not fault.in_place:
        return Outcome.NOT_APPLICABLE, "the fault is no in-place write"
    comparison = evidence.compare_with(fault.located)
    if comparison.difference:
        return Outcome.FAILED, f"{comparison.difference}, against the original with saved tensors copied"
    if len(fault.located.finished) <= len(fault.original.finished):
        return Outcome.NOT_APPLICABLE, "the original fails even with its saved tensors copied"
    count = passes(comparison.compared)
    return Outcome.HELD, f"losses and gradients equal the original's with saved tensors copied, in {count}"
