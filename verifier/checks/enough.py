"""The comparison covers finite numbers for at least three updates after the fault and after each edit, or up to the
program's end.
"""

import math

from verifier.compare.evidence import CAVEAT, Answer, Evidence, Outcome
from verifier.diagnose.baseline import STEPS_PAST_FAULT
from verifier.plan import Plan
from verifier.plural import counted
from verifier.probe.schema.events import FaultKind
from verifier.probe.schema.sketches import is_finite
from verifier.record import where
from verifier.trace import Run, Trace
from verifier.trace.output_comparison import ON_LINES

NAME = "enough"
ORDER = 50
ONLY_FOR_HARNESSES = False


def check(evidence: Evidence) -> Answer:
    reference, patched, comparison = evidence.match.reference, evidence.patched, evidence.comparison
    if comparison.difference or not evidence.trial.run.got_through:
        return Outcome.NOT_APPLICABLE, "the patch fails before that"
    for step in _first_steps(evidence) if evidence.match.is_in_lockstep else ():
        if not reference.plan.records(step):
            return Outcome.FAILED, f"an edit first runs in step {step}, which was not compared; see --steps"
    since = _since(evidence)
    count = sum(step >= since for step in comparison.equal)
    has_ended = reference.run.has_ended(evidence.reference) and evidence.trial.run.has_ended(patched)
    is_whole = has_ended and not reference.early_end and (count > 0 or _shows_a_number(evidence.reference, since))
    if (first := _first_nan(patched)) and (not (is_whole or count >= STEPS_PAST_FAULT) or _ends_on_nan(patched)):
        return Outcome.FAILED, f"{first}, and equal numbers that are not finite show nothing"
    updates = f"{counted(count, 'update')} from step {since} on"
    if is_whole:
        return Outcome.HELD, f"the comparison covers {updates}, to the program's end"
    # If another graph fault ends the reference, the patch has fixed that one too, and nothing shows how well.
    if count >= STEPS_PAST_FAULT and reference.early_end == reference.run.crash:
        until = f"{CAVEAT}only until the reference {reference.early_end}" * bool(reference.early_end)
        return Outcome.HELD, f"the comparison covers {updates}{until}"
    if reference.early_end:
        return Outcome.FAILED, f"there is no reference to compare with: {reference.in_words} {reference.early_end}"
    return Outcome.FAILED, f"only {updates} could be compared, and it takes {STEPS_PAST_FAULT}; see --steps"


def covering_the_edits(plan: Plan, run: Run) -> Plan:
    """Lengthens the plan if an edit first ran in its last steps, as at the end of an epoch."""
    last = max(run.first_steps_of(plan.edits), default=0)
    return plan.covering(last, STEPS_PAST_FAULT - 1) if run.lead.stopped else plan


def _since(evidence: Evidence) -> int:
    """The first step that comes after the fault and after every edit."""
    fault = evidence.baseline.fault
    is_here = (
        fault and fault.kind is not FaultKind.GROWTH and evidence.original.launch == evidence.baseline.process.launch
    )
    return max(fault.step if fault and is_here else 1, *_first_steps(evidence), 1)


def _first_steps(evidence: Evidence) -> list[int]:
    return evidence.trial.run.first_steps_of(evidence.edits.values())


def _shows_a_number(trace: Trace, since: int) -> bool:
    """Whether a finite value is logged after the fault, which may follow the last update, as in a saliency map."""
    shown = (output for output in trace.outputs if output.step >= since and output.kind in ON_LINES)
    return any(output.values and all(map(is_finite, output.values)) for output in shown) and not _first_nan(trace)


def _first_nan(trace: Trace) -> str:
    for after, backward in enumerate(trace.finished, 1):
        if not all(map(is_finite, backward.losses)):
            value = "NaN" if any(math.isnan(loss[0]) for loss in backward.losses if loss) else "infinite"
            return f"the loss at {where(backward.stack)} is {value} in step {backward.step}"
        for key, update in trace.updates.get(after, {}).items():
            if not (is_finite(update.gradient) and is_finite(update.value)):
                return f"the update of `{trace.name(key)}` is not finite in step {backward.step}"
    return ""


def _ends_on_nan(trace: Trace) -> bool:
    return not all(is_finite(loss) for backward in trace.finished[-1:] for loss in backward.losses)
