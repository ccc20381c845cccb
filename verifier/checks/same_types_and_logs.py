"""Unchanged lines compute in the same dtypes, and the program logs the same values."""

import math
from collections import defaultdict
from collections.abc import Iterable

from verifier.evidence import Answer, Evidence, Outcome
from verifier.faults import growth
from verifier.frames import where
from verifier.numbers import ROUNDING_UNITS
from verifier.sketches import gap
from verifier.trace import Read, Signature, Trace
from verifier.words import counted

NAME = "same types and logs"


def check(evidence: Evidence) -> Answer:
    if not evidence.reference.signatures:
        return Outcome.NOT_APPLICABLE, "the probe saw no operations"
    reads = _comparable_reads(evidence)
    if evidence.again:  # a value that comes from the clock is no evidence
        unsteady = {read.line for read in _missing(evidence, reads, evidence.again)}
        reads = [read for read in reads if read.line not in unsteady]
    if change := _changed_dtype(evidence):
        return Outcome.FAILED, change
    for read in _missing(evidence, reads, evidence.patched):
        return (
            Outcome.FAILED,
            f"the original's {where(read.stack)} reads a value that the patched program no longer gives it",
        )
    values = f", as well as {counted(len(reads), 'value')} read by `.item()` and the like" if reads else ""
    return Outcome.HELD, f"dtypes are the same{values}"


def _by_operation(signatures: Iterable[Signature]) -> dict[tuple[str, str], dict[str, Signature]]:
    found: defaultdict[tuple[str, str], dict[str, Signature]] = defaultdict(dict)
    for signature in signatures:
        *inputs, result = signature.dtypes or [""]
        found[signature.line, signature.operation][f"{result} from {' and '.join(dict.fromkeys(inputs))}"] = signature
    return found


def _changed_dtype(evidence: Evidence) -> str:
    until = math.inf if evidence.until is None else max(1, evidence.until)
    before = _by_operation(s for s in evidence.reference.signatures if s.after < until)
    for operation, now in _by_operation(evidence.patched.signatures).items():
        old = before.get(operation, {})
        for lost, new in zip(old.keys() - now.keys(), now.keys() - old.keys(), strict=False):
            return f"{where(now[new].stack)} now computes {new}, instead of {lost}"
    return ""


def _comparable_reads(evidence: Evidence) -> list[Read]:
    """Those that rest only on passes which both runs made, and whose numbers the fix must not change."""
    reference, comparison, meeting = evidence.reference, evidence.comparison, evidence.meeting
    compared = len(comparison.partners)
    if evidence.until is None and not comparison.difference and not (reference.stopped or reference.failure):
        compared += compared == len(reference.finished) and not (evidence.patched.stopped or evidence.patched.failure)
    last = compared
    if meeting and evidence.partner(meeting.index) is not None:  # a step's statistics come after its second pass
        last = sum(b.step <= meeting.backward.step for b in reference.backwards) if meeting.is_second_pass else compared
    elif evidence.patched.failure or evidence.patched.stopped:
        last = compared - 1
    return [r for r in reference.reads if r.after <= last and r.rests_on < min(compared, comparison.drift + 1)]


def _missing(evidence: Evidence, reads: list[Read], other: Trace) -> Iterable[Read]:
    """The reads that the other run does not have, on the same line and in the same order."""
    unit = max(backward.rounding for backward in evidence.reference.backwards[:1] + other.backwards[:1])
    lines = {read.line for read in other.reads}
    remaining = {line: iter([read for read in other.reads if read.line == line]) for line in lines}
    # A line may have been edited, and a total that held graphs may now be a plain number.
    edited = lines - {read.line for read in evidence.reference.reads}
    totals = {r.line for r in evidence.reference.reads if not r.of_one_step} if growth(evidence.reference) else set()
    for read in reads:
        tolerance = ROUNDING_UNITS * (math.sqrt(unit) if read.rests_on >= evidence.comparison.drift else unit)
        candidates = remaining.get(read.line, other.reads if edited and read.line not in totals else [read])
        if not any(gap(read.value, candidate.value) <= tolerance for candidate in candidates):
            yield read
