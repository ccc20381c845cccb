"""The program without the edit shows the fault, and shows it again when it is run again."""

from verifier.evidence import Answer, Evidence, Outcome

NAME = "reproduced"


def check(evidence: Evidence) -> Answer:
    fault = evidence.fault
    write, _ = fault.first_write
    same_backward = len(fault.located.finished) == len(fault.original.finished)
    if not (write if fault.in_place else fault.located.reuse and same_backward):
        return Outcome.FAILED, "a second run without the edit did not show the same fault"
    return (Outcome.HELD, f'without the edit, step {fault.original.failed_step} fails: "{fault.failure.message}"')
