"""The patched program gets through the window, with torch's own checks on, and the edited lines ran."""

import math

from verifier.evidence import Answer, Evidence, Outcome, counted, passes
from verifier.trace import where

NAME = "runs"


def check(evidence: Evidence) -> Answer:
    patched = evidence.patched
    if patched.failure:
        place = where(patched.failure.stack)
        return Outcome.FAILED, f'step {patched.failed_step} fails at {place}: "{patched.failure.message}"'
    if patched.crash:
        return Outcome.FAILED, f"the patched program {patched.crash}"
    for path, first, last in evidence.edit.statements:
        if not patched.ran_any(path, first, last):
            return Outcome.FAILED, f"line {first} of the patched {path.name} never ran; more --steps may reach it"
    if len(patched.finished) <= len(evidence.fault.original.finished):
        return Outcome.FAILED, "the patched program ended before the backward that the fault had stopped"
    if not all(math.isfinite(loss[0]) for loss in patched.finished[-1].losses if loss):
        return Outcome.FAILED, "the last loss is not finite"
    ending = "" if patched.stopped else ", to the program's end"
    return Outcome.HELD, f"{counted(patched.steps, 'step')} and {passes(len(patched.finished))}{ending}"
