"""The patched program runs without a graph fault or a crash, also with its own `checkpoint`, `torch.compile` and
kernel settings. Each line that `apply` edited has run.
"""

from verifier.compare.evidence import Answer, Evidence, Outcome
from verifier.plural import counted, passes
from verifier.record import where
from verifier.trace import Run
from verifier.trace.first_fault import first_inert, first_stale

NAME = "runs"
ORDER = 30
ONLY_FOR_HARNESSES = False
NEVER_RAN = "never ran; more --steps may reach it"


def check(evidence: Evidence) -> Answer:
    trial, patched = evidence.trial, evidence.patched
    wrappers = {
        "": trial.run,
        " with checkpointing": trial.checkpointed,
        " with torch.compile": trial.compiled,
        " with its own kernel settings": trial.with_own_kernels,
    }
    for wrapper, run in wrappers.items():
        if run and (problem := _problem(run)):
            return Outcome.FAILED, f"{wrapper.strip()}, {problem}" if wrapper else problem
    for find in (first_stale, first_inert):
        if silent := find(patched):
            return Outcome.FAILED, f"in step {silent.step}, {silent.message}"
    edits = [edit for edit in evidence.edits.values() if not edit.optional]
    missed = [(edit, span) for edit in edits for span in edit.statements if not trial.run.ran_any(*span)]
    # A person may also edit branches that this run does not take. The report lists them.
    for edit, span in missed:
        if edit.generated or (len(missed) == sum(len(e.statements) for e in edits) and not evidence.baseline.fault):
            place = where((trial.run.frame(*span),))
            return Outcome.FAILED, f"the patched line at {place} {NEVER_RAN}"
    if not patched.finished:
        return Outcome.FAILED, "the patched program ended before its first backward"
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
