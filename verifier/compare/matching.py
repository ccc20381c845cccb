"""Finds the reference that a patched run equals, or else the one that it comes closest to."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from verifier.compare.reference_runs import Reference, References
from verifier.exceptions import CannotRun
from verifier.plan import Plan, Seeding
from verifier.probe.schema.meaning import Support
from verifier.record import where
from verifier.trace import Run, Trace
from verifier.trace.comparison import Comparison, Difference, Side, compare
from verifier.trace.output_comparison import OutputComparison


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


def match(references: References, plan: Plan, run: Run) -> Match:
    """`plan` and `run` are the patch's."""
    if run.crash:  # the patch is rejected whatever it equals
        return Match(Reference(references.baseline.plan, references.baseline.original), run, (), trains_alike=False)
    missed = []
    for reference in _candidates(references, plan):
        found = _without_noisy_outputs(references, _compared(reference, run))
        if not found.difference:
            return found
        missed.append(found)
    missed.sort(key=lambda found: found.closeness, reverse=True)
    seeded: dict[Seeding, Run] = {}
    for reference, seeding in ((m.reference, s) for m in missed if (s := _seeding(m.reference.run, run))):
        doing = "drawing the random numbers in one order"
        if seeding not in seeded:
            seeded[seeding] = references.runner.run(replace(plan, seeding=seeding), doing)
        alike = replace(reference.plan, seeding=seeding)
        found = _compared(Reference(alike, references.run(alike, doing)), seeded[seeding])
        found = _without_noisy_outputs(references, found)
        if not found.difference:
            return found
    return missed[0] if missed[0].trains_alike else _without_noise(references, missed[0])


def _candidates(references: References, plan: Plan) -> Iterator[Reference]:
    """The references to try. If the edits name a meaning, only references with that meaning count."""
    support = Support.SHOWN if plan.edits and all(edit.generated for edit in plan.edits) else Support.POSSIBLE
    support = Support.CHOSEN if any(edit.is_chosen for edit in plan.edits) else support
    named = {edit.meaning for edit in plan.edits if edit.meaning}
    others, has_any = list[Reference](), False
    for reference in references.for_patched_run(plan, support, named):
        if named <= {meaning.kind for meaning in reference.meanings}:
            has_any = True
            yield reference
        else:
            others.append(reference)
    yield from () if has_any else others


def _compared(reference: Reference, run: Run, again: Run | None = None) -> Match:
    comparisons, trains_alike = [], True
    fills_a_cache = any(meaning.is_made_once for meaning in reference.meanings)
    for process in reference.run.traces:
        wanted, got = Side(reference.run, process), Side(run, process)
        repeated = compare(wanted, Side(again, process)) if again else Comparison()
        noise = OutputComparison(process, again.same_process(process), repeated, {}).noisy() if again else {}
        found = compare(wanted, got, repeated.gaps)
        if again:
            _require_repeatable(process, again, repeated, found)
        trains_alike &= not found.difference
        outputs = OutputComparison(process, got.trace, found, noise, fills_a_cache).differences()
        # An output that differs sooner is the cause, as a schedule is of a later loss.
        first = min(outputs, key=lambda difference: difference.after, default=None)
        if first and (not found.difference or (again and first.after < found.difference.after - 1)):
            found.difference = first
        comparisons.append((process, found))
    return Match(reference, run, comparisons, trains_alike)


def _without_noise(references: References, found: Match) -> Match:
    """Runs the reference again, and compares without the numbers that differ between its own two runs."""
    plan = replace(found.reference.plan, other_clock=True)
    return _compared(found.reference, found.run, references.run(plan, "checking that the program repeats itself"))


def _without_noisy_outputs(references: References, found: Match) -> Match:
    return _without_noise(references, found) if found.difference and found.trains_alike else found


def _seeding(reference: Run, patched: Run) -> Seeding | None:
    """Per-draw seeds, if the two runs make the same random draws in another order."""
    draws = [[o for o in run.same_process(reference.lead).outputs if o.kind == "draw"] for run in (reference, patched)]
    kinds = [[(draw.name, draw.shape) for draw in found] for found in draws]
    lines = [{line for draw in found for line in draw.lines} for found in draws]
    shared = lines[0] & lines[1]
    orders = [[(d.name, d.shape, [line for line in d.lines if line in shared]) for d in found] for found in draws]
    if set(kinds[0]) != set(kinds[1]) or all(ours == theirs for ours, theirs in zip(*orders, strict=False)):
        return None
    return Seeding(tuple(sorted({name for name, _ in kinds[0]})), tuple(sorted(shared)))


def _require_repeatable(process: Trace, again: Run, repeated: Comparison, found: Comparison) -> None:
    difference = repeated.difference
    if difference is None or len(again.same_process(process).finished) < len(process.finished):
        return  # a program that watches the clock may stop early
    if difference.after_drift and (found.difference is None or found.difference.after < difference.after):
        return
    seeds = [
        stack for stack, seed in process.seeds.items() if again.same_process(process).seeds.get(stack, seed) != seed
    ]
    if seeds:
        source = f"the seed at {where(seeds[0])}, which is a new one each time"
    elif any(device.startswith("cuda") for device in again.devices):
        source = "a nondeterministic GPU kernel, or data that comes in no fixed order"
    else:
        source = "the clock, the system's entropy, or data that comes in no fixed order"
    raise CannotRun(
        f"no verdict is possible: between two runs of the same program, {difference.text}. "
        f"The likely source is {source}. Make the program repeatable, and run fixgraph again."
    )
