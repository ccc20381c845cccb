"""The patched program gets through the window, with torch's own checks on, and the edited lines ran."""

import math

from verifier.evidence import Answer, Evidence, Outcome
from verifier.frames import where
from verifier.gradients import is_weight
from verifier.trace import Run, Trace
from verifier.words import counted, passes

NAME = "runs"


def check(evidence: Evidence) -> Answer:
    trial, patched = evidence.trial, evidence.patched
    wrappers = {"": trial.run, " with checkpointing": trial.checkpointed, " with torch.compile": trial.compiled}
    for wrapper, run in wrappers.items():
        if run and (problem := _problem(run)):
            return Outcome.FAILED, f"{wrapper.strip()}, {problem}" if wrapper else problem
    for edit in evidence.edits.values():
        missed = [span for span in edit.statements if not trial.run.ran_any(*span)]
        if missed and not edit.optional and (edit.generated or len(missed) == len(edit.statements)):
            place = where((trial.run.frame(*missed[0]),))
            return Outcome.FAILED, f"the patched line at {place} never ran; more --steps may reach it"
    if not patched.finished or (_is_stopped_by_the_fault(evidence) and _goes_no_further(evidence)):
        return Outcome.FAILED, "the patched program ended before the backward that the fault had stopped"
    if not patched.stopped and (had := _most_updates(evidence.reference)) > (has := _most_updates(patched)):
        return Outcome.FAILED, f"the patched program ends after {counted(has, 'update')}, the original makes {had}"
    if not _ends_finite(patched) and (evidence.meeting or _ends_finite(evidence.reference)):
        return Outcome.FAILED, "the last loss is not finite"
    ranks = trial.run.ranks
    details = [
        f" on each of {ranks} ranks" * (ranks > 1),
        ", to the program's end" * (not patched.stopped),
        *(f"; also{wrapper}" for wrapper, run in wrappers.items() if wrapper and run),
    ]
    return Outcome.HELD, f"{counted(patched.steps, 'step')} and {passes(len(patched.finished))}{''.join(details)}"


def _problem(run: Run) -> str:
    if failure := run.lead.failure:
        return f'step {failure.step} fails at {where(failure.stack)}: "{failure.message}"'
    return run.crash and f"the patched program {run.crash}" + (
        f". Its output ends:\n{run.output}" if run.output else ""
    )


def _is_stopped_by_the_fault(evidence: Evidence) -> bool:
    return evidence.original.failure is not None and evidence.comparison.difference is None


def _goes_no_further(evidence: Evidence) -> bool:
    merged = evidence.start in evidence.comparison.partners
    return not merged and len(evidence.patched.finished) <= len(evidence.original.finished)


def _most_updates(trace: Trace) -> int:
    weights = [key for key in trace.leaves if is_weight(trace, key)]
    return max((sum(key in updates for updates in trace.updates.values()) for key in weights), default=0)


def _ends_finite(trace: Trace) -> bool:
    return all(math.isfinite(loss[0]) for backward in trace.finished[-1:] for loss in backward.losses if loss)
