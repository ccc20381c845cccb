"""Up to the failure, the patched program computes what the original did."""

from collections import Counter

from verifier.evidence import Answer, Evidence, Outcome, passes
from verifier.trace import Trace

NAME = "same start"


def check(evidence: Evidence) -> Answer:
    original = evidence.fault.original
    if not original.finished:
        return Outcome.NOT_APPLICABLE, "the original finishes no backward"
    comparison = evidence.compare_with(original)
    if comparison.difference:
        return Outcome.FAILED, comparison.difference
    if comparison.compared < len(original.finished):
        return Outcome.FAILED, "the patched program does not get as far as the original"
    same = f"losses, gradients, buffers and random state are the original's in {passes(comparison.compared)}"
    if not evidence.edit.repeats_forward:
        return Outcome.HELD, same
    stale = evidence.fault.located.backwards[-1]
    for repeated in evidence.patched.backwards[len(original.finished) :][:1]:
        if repeated.shape != stale.shape:
            return Outcome.FAILED, "the new forward pass does not do the same operations as the one that it replaces"
        for name in Counter(repeated.recorded) - Counter(stale.recorded):
            return Outcome.FAILED, f"the new forward pass would also update `{name}` a second time in each step"
    if difference := _repeated_differently(evidence.patched):
        return Outcome.FAILED, difference
    same += "; the new forward pass does the first one's operations"
    if any(call.edited for backward in evidence.patched.backwards for call in backward.forwards):
        same += ", on the same inputs"
    return Outcome.HELD, same


def _repeated_differently(patched: Trace) -> str:
    for index, backward in enumerate(patched.backwards):
        before = [b for i, b in enumerate(patched.backwards[:index]) if b.step == backward.step or i == index - 1]
        for position, call in enumerate(backward.forwards):
            earlier = [*(first for b in before for first in b.forwards), *backward.forwards[:position]]
            firsts = [first for first in earlier if first.network == call.network]
            if not call.edited or not firsts:
                continue
            alike = [first for first in firsts if first.inputs == call.inputs]
            if not alike:
                return f"the repeated call of `{call.name}` gets other inputs than the first, in step {backward.step}"
            if all(first.autocast != call.autocast for first in alike):
                return f"the repeated call of `{call.name}` is not under the same autocast as the first"
    return ""
