"""Past the fault, the patched run equals the original run with saved tensors copied and graphs kept."""

from verifier.baseline import difference_of_gradients
from verifier.evidence import Answer, Evidence, Outcome
from verifier.trace import FaultKind
from verifier.words import passes

NAME = "replay"


def check(evidence: Evidence) -> Answer:
    baseline, comparison, start = evidence.baseline, evidence.comparison, evidence.start
    if not baseline.fault or baseline.fault.kind in (FaultKind.GROWTH, FaultKind.STALE):
        return Outcome.NOT_APPLICABLE, "the original runs, so it is its own reference"
    if evidence.until is not None and evidence.until <= start:
        return Outcome.NOT_APPLICABLE, "with its graphs kept, the original trains through old weights or old batches"
    if len(evidence.reference.finished) <= start:
        return Outcome.NOT_APPLICABLE, f"the original fails even {_leniency(evidence)}"
    if comparison.difference and comparison.difference.backward >= start:
        return Outcome.FAILED, f"{comparison.difference.text}, against the original {_leniency(evidence)}"
    if start not in comparison.partners:
        return Outcome.NOT_APPLICABLE, "the runs part before the fault"
    checkpointed = evidence.trial.checkpointed
    if baseline.hidden and checkpointed and (harm := difference_of_gradients(baseline, checkpointed)):
        return Outcome.FAILED, f"with checkpointing, {harm}, against the original {_leniency(evidence)}"
    count = passes(len(comparison.partners))
    return Outcome.HELD, f"losses and gradients equal the original's {_leniency(evidence)}, in {count}"


def _leniency(evidence: Evidence) -> str:
    plan = evidence.baseline.plan
    means = {
        "saved tensors copied": FaultKind.OVERWRITTEN in plan.excused and not plan.held_constant,
        "graphs kept": FaultKind.SECOND_BACKWARD in plan.excused and not plan.held_constant,
        "`create_graph=True`": plan.derivatives_with_graphs,
        "the reused values held constant": plan.held_constant,
        "updates under `no_grad`": FaultKind.LEAF in plan.excused,
    }
    return f"with {' and '.join(name for name, used in means.items() if used)}"
