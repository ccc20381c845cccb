"""The live graph does not grow, and later steps' graphs lose no part that trains a weight in the first."""

from collections import Counter

from verifier.evidence import Answer, Evidence, Outcome
from verifier.faults import FEWEST_LEAKED_STEPS, growth
from verifier.frames import where
from verifier.gradients import is_weight
from verifier.trace import Backward, FaultKind, Trace
from verifier.words import counted

NAME = "steady"


def check(evidence: Evidence) -> Answer:
    patched, leak = evidence.patched, growth(evidence.patched)
    if leak and not _is_another_fault(evidence):
        return Outcome.FAILED, f"{leak.message}, up to {where(leak.stack)}"
    steps = len({backward.step for backward in patched.finished})
    if steps < 3:
        return Outcome.NOT_APPLICABLE, "too few steps ran"
    # A loss term for every hundredth step drops out of the original too.
    excused = {key for _, key in _lost_parts(evidence.reference)} | evidence.given_up
    for site, key in _lost_parts(patched):
        if key not in excused:
            place, name = where(patched.sites[site]), patched.name(key)
            return (
                Outcome.FAILED,
                f"what {place} computes from `{name}` is in the first step's graph, and in no later one",
            )
    if leak:
        return Outcome.NOT_APPLICABLE, f"the graph grows, up to {where(leak.stack)}, but that is a fault of its own"
    grows = "the live graph does not grow, and " * (steps >= FEWEST_LEAKED_STEPS)
    return Outcome.HELD, f"in {counted(steps, 'step')} {grows}no part of the first graph drops out"


def _is_another_fault(evidence: Evidence) -> bool:
    """Whether the leak is dead weight that has nothing to do with the fault or the edit."""
    fault, patched = evidence.baseline.fault, evidence.patched
    if fault is None or fault.kind is FaultKind.GROWTH or len(patched.finished[-1].built_for) > 1:
        return False
    return growth(evidence.reference) is not None or evidence.reference.steps < patched.steps


def _lost_parts(trace: Trace) -> list[tuple[str, str]]:
    """A line may be reached by another way in the first step, so for each line the ways are counted."""
    early = [backward for backward in trace.finished if backward.step == 1]
    first, later = _parts(early), _parts(trace.backwards[len(early) :])
    ways = [Counter((trace.sites[site], key) for site, key in parts) for parts in (first, later)]
    fewer = ways[0] - ways[1] if later else Counter()
    lost = (part for part in first if part not in later and is_weight(trace, part[1]))
    return [(site, key) for site, key in lost if (trace.sites[site], key) in fewer]


def _parts(backwards: list[Backward]) -> dict[tuple[str, str], None]:
    return {(site, key): None for backward in backwards for site, keys in backward.parts.items() for key in keys}
