"""Tells which of a program's `retain_graph=True` are needed."""

from verifier.probe.schema.events import Backward
from verifier.record import Stack
from verifier.trace import Run, Trace
from verifier.trace.gradients import discarded, trained_by


def retains(backward: Backward) -> bool:
    return backward.retained and bool(backward.losses) and not (backward.returns and backward.creates_graph)


def is_needed(trace: Trace, stack: Stack) -> bool:
    """Whether some later pass shares a part with this call, and what both send through it is used."""
    # A helper that always retains is needed if one of its callers needs it.
    pairs = [
        (first, second, set(behind))
        for second, backward in enumerate(trace.finished)
        for first, behind in backward.shared.items()
        if trace.backwards[first].stack[:1] == stack[:1]
    ]
    clear = [pair for pair in pairs if discarded(trace, pair[0]) is not None] or pairs
    is_seen = {first for first, _, _ in clear if trace.backwards[first].returns or trace.backwards[first].has_hooks}
    return any(
        behind & trained_by(trace, second) and (first in is_seen or behind & trained_by(trace, first))
        for first, second, behind in clear
    )


def added(before: Trace, after: Trace) -> list[Stack]:
    """The calls that keep their graph only since the patch. An edited call that kept it before is none of them."""
    old, new = ({b.lines[0]: b.stack for b in trace.backwards if b.lines and retains(b)} for trace in (before, after))
    return [stack for line, stack in new.items() if line not in old][len(old.keys() - new.keys()) :]


def needless(run: Run) -> list[Stack]:
    """The calls that keep their graph, though no update on any rank is the better for it."""
    calls = {backward.stack: None for trace in run.traces for backward in trace.finished if retains(backward)}
    return [stack for stack in calls if not any(is_needed(trace, stack) for trace in run.traces)]


def hiding(run: Run) -> list[Stack]:
    """The needless calls that hide a fault: without `retain_graph=True`, a later backward would fail."""
    shared = {trace.backwards[first].stack for trace in run.traces for b in trace.finished for first in b.shared}
    return [stack for stack in needless(run) if stack in shared]
