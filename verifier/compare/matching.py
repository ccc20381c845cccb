"""Finds the reference that a patched run equals, or else the one that it comes closest to."""

from collections.abc import Iterator
from dataclasses import replace

from verifier.compare.reference_runs import Reference, References
from verifier.compare.run_comparison import (
    Match,
    compared,
    in_lockstep,
    is_noisy,
    require_bearable_noise,
    with_a_repetition,
)
from verifier.plan import Plan, Seeding
from verifier.probe.schema.meaning import Support
from verifier.trace import Run
from verifier.trace.comparison import COARSEST


def match(references: References, plan: Plan, run: Run) -> Match:
    """`plan` and `run` are the patch's."""
    if run.crash:  # the patch is rejected whatever it equals
        return Match(Reference(references.baseline.plan, references.baseline.original), run, (), trains_alike=False)
    missed = []
    for reference in _candidates(references, plan):
        if not (found := compared(references, reference, plan, run)).difference:
            return found
        missed.append(found)
    missed.sort(key=lambda found: found.closeness, reverse=True)
    reseeded = []
    for found in _with_seeded_draws(references, plan, run, missed):
        if not found.difference:
            return found
        reseeded.append(found)
    closest = missed[0]
    if closest.trains_alike or (closest.is_in_lockstep and not closest.noise):
        return closest
    if not (closest.is_in_lockstep or is_noisy(references, closest)):
        return with_a_repetition(references, closest)
    return _despite_noise(references, plan, missed, reseeded)


def _with_seeded_draws(references: References, plan: Plan, run: Run, missed: list[Match]) -> Iterator[Match]:
    """Compares again with each reference that makes the same random draws in another order."""
    runs: dict[Seeding, Run] = {}
    for reference, seeding in ((m.reference, s) for m in missed if (s := _seeding(m.reference.run, run))):
        doing, seeded = "drawing the random numbers in one order", replace(plan, seeding=seeding)
        if seeding not in runs:
            runs[seeding] = references.runner.run(seeded, doing)
        alike = replace(reference.plan, seeding=seeding, lockstep=None)
        yield compared(references, Reference(alike, references.run(alike, doing)), seeded, runs[seeding])


def _despite_noise(references: References, plan: Plan, missed: list[Match], reseeded: list[Match]) -> Match:
    """Repeats in lockstep each comparison whose first difference is small enough to be noise."""
    closer = []
    for found in (*missed, *reseeded):
        if not found.is_in_lockstep and found.difference and found.difference.gap <= COARSEST:
            found = in_lockstep(references, found.reference, replace(plan, seeding=found.reference.plan.seeding))
        if not found.difference:
            return found
        closer.append(found)
    closest = max(closer[: len(missed)], key=lambda found: found.closeness)
    if not closest.is_in_lockstep:
        require_bearable_noise(references, closest.reference)
    return closest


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
