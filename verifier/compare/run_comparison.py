"""Compares a patched run with one reference: as both ran, or in lockstep where noise or rounding sets them apart."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from verifier.compare.reference_runs import Reference, References
from verifier.exceptions import CannotRun
from verifier.plan import Lockstep, Plan
from verifier.trace import Run, Trace
from verifier.trace.comparison import COARSEST, NOISE_MARGIN, Allowance, Comparison, Difference, Side, compare
from verifier.trace.output_comparison import OutputComparison

REPEATING = "checking that the program repeats itself"
MEASURING = Allowance(math.inf, math.inf, None)
BEARABLE = Allowance(COARSEST / NOISE_MARGIN**2, None, None)  # noise that leaves the tolerance below COARSEST


@dataclass(frozen=True)
class Match:
    reference: Reference
    run: Run  # of the patch
    comparisons: Sequence[tuple[Trace, Comparison]]  # for each process of the reference
    trains_alike: bool  # at most the outputs differ

    def of(self, process: Trace) -> Comparison:
        same = (
            found for trace, found in self.comparisons if (trace.launch, trace.rank) == (process.launch, process.rank)
        )
        return next(same, Comparison())

    @property
    def difference(self) -> Difference | None:
        found = (comparison.difference for _, comparison in self.comparisons if comparison.difference)
        return min(found, key=lambda difference: difference.after, default=None)

    @property
    def closeness(self) -> tuple[bool, float]:
        return self.trains_alike, self.difference.after if self.difference else math.inf

    @property
    def tolerance(self) -> float:
        """Any larger relative change to a gradient or an update is rejected. Rounded up to the digit that is shown."""
        exact = max((comparison.tolerance for _, comparison in self.comparisons), default=0)
        digit = min(1e-3, 10.0 ** math.floor(math.log10(exact or 1)))
        return math.ceil(exact / digit) * digit

    @property
    def noise(self) -> float:
        return max((comparison.noise for _, comparison in self.comparisons), default=0)

    @property
    def is_in_lockstep(self) -> bool:
        return self.reference.plan.lockstep is not None


def compared(references: References, reference: Reference, plan: Plan, run: Run) -> Match:
    """`plan` and `run` are the patch's. Further runs are made only where a difference may not be the patch's."""
    found = _compared(reference, run)
    if any(comparison.has_drifted for _, comparison in found.comparisons):
        return in_lockstep(references, reference, plan)
    return with_a_repetition(references, found) if found.difference and found.trains_alike else found


def with_a_repetition(references: References, found: Match) -> Match:
    """Compares again, without the outputs that differ between two runs of the reference, such as timings."""
    return _compared(found.reference, found.run, _repetition(references, found.reference))


def is_noisy(references: References, found: Match) -> bool:
    """Whether the reference's own two runs differ, no later than the patched run does."""
    reference, again = found.reference, _repetition(references, found.reference)
    for process in reference.run.traces:
        repeated = compare(Side(reference.run, process), Side(again, process))
        own = _own_difference(process, again, repeated)
        if found.difference and min(own.after if own else math.inf, repeated.drift) <= found.difference.after:
            if own and own.gap > COARSEST and not repeated.has_drifted:
                raise _not_repeatable(own, again)
            return True
    return False


def in_lockstep(references: References, reference: Reference, plan: Plan) -> Match:
    """Runs both programs again, with each of the patch's steps starting from the reference's weights."""
    with _leading(references, reference) as (leading, follow):
        patched = _run(references, replace(plan, lockstep=follow), "running the patched program")
        if not (found := _compared(leading, patched)).difference:
            return found
        again = _repetition_in_lockstep(references, reference, follow)
        found = _compared(leading, patched, again)
        if not (found.difference and found.difference.is_small):
            return found
        rounding = replace(reference.plan, lockstep=replace(follow, rounds_otherwise=True))
        rounded = _run(references, rounding, "measuring the effect of rounding", may_crash=True)
        return _compared(leading, patched, again, rounded)


def require_bearable_noise(references: References, reference: Reference) -> None:
    """Measures the noise in every step, since the first difference between two runs may be small by chance."""
    with _leading(references, reference) as (leading, follow):
        _noise(leading.run, _repetition_in_lockstep(references, reference, follow))


@contextmanager
def _leading(references: References, reference: Reference) -> Iterator[tuple[Reference, Lockstep]]:
    """The reference's leading run, and the setting with which other runs follow it."""
    with references.runner.sandbox.shared_folder() as folder:
        plan = replace(reference.plan, lockstep=Lockstep(folder, leads=True))
        leader = _run(references, plan, "running the reference", may_crash=bool(reference.run.crash))
        yield Reference(plan, leader), Lockstep(folder, leads=False)


def _run(references: References, plan: Plan, doing: str, may_crash: bool = False) -> Run:
    done = references.runner.run(plan, f"{doing}, in lockstep")
    if done.crash and not may_crash:
        raise CannotRun(f"no verdict is possible: in lockstep, the program {done.crash}")
    return done


def _repetition_in_lockstep(references: References, reference: Reference, follow: Lockstep) -> Run:
    return _run(references, replace(reference.plan, other_clock=True, lockstep=follow), REPEATING, may_crash=True)


def _repetition(references: References, reference: Reference) -> Run:
    return references.run(replace(reference.plan, other_clock=True), REPEATING)


def _compared(reference: Reference, run: Run, again: Run | None = None, rounded: Run | None = None) -> Match:
    comparisons, trains_alike, is_in_lockstep = [], True, reference.plan.lockstep is not None
    fills_a_cache = any(meaning.is_made_once for meaning in reference.meanings)
    noise = _noise(reference.run, again) if again and is_in_lockstep else 0.0
    for process in reference.run.traces:
        wanted, got = Side(reference.run, process), Side(run, process)
        distances = compare(wanted, Side(rounded, process), MEASURING).distances if rounded else {}
        found = compare(wanted, got, Allowance(noise, None if is_in_lockstep else 0.0, distances))
        noisy = OutputComparison(process, again.same_process(process), found, {}).noisy() if again else {}
        trains_alike &= not found.difference
        outputs = OutputComparison(process, got.trace, found, noisy, fills_a_cache).differences()
        # An output that differs sooner is the cause, as a schedule is of a later loss.
        first = min(outputs, key=lambda difference: difference.after, default=None)
        if first and (not found.difference or (again and first.after < found.difference.after - 1)):
            found.difference = first
        comparisons.append((process, found))
    return Match(reference, run, comparisons, trains_alike)


def _noise(leader: Run, again: Run) -> float:
    """The largest gap between two runs of the reference in lockstep, on any rank."""
    noise = 0.0
    for process in leader.traces:
        repeated = compare(Side(leader, process), Side(again, process), BEARABLE)
        if own := _own_difference(process, again, repeated):
            raise _not_repeatable(own, again)
        noise = max(noise, repeated.largest)
    return noise


def _own_difference(process: Trace, again: Run, repeated: Comparison) -> Difference | None:
    """A program that watches the clock may stop early, since the second run's clock is fast."""
    return repeated.difference if len(again.same_process(process).finished) >= len(process.finished) else None


def _not_repeatable(difference: Difference, again: Run) -> CannotRun:
    source = "a nondeterministic GPU kernel" if again.used_a_gpu else "the clock, the system's entropy"
    return CannotRun(
        f"no verdict is possible: between two runs of the same program, {difference.text}. With so much noise, a "
        f"patch that changes training by {COARSEST:.1%} could pass. The likely source is {source}, or data that comes "
        "in no fixed order. Make the program repeatable, and run fixgraph again."
    )
