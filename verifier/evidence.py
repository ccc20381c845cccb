"""What a check is given, and what it answers."""

from dataclasses import dataclass
from enum import StrEnum

from verifier.faults import Fault
from verifier.numbers import Comparison, compare
from verifier.plan import Edit
from verifier.trace import Trace


class Outcome(StrEnum):
    HELD = "held"
    FAILED = "failed"
    NOT_APPLICABLE = "does not apply"


Answer = tuple[Outcome, str]


@dataclass(frozen=True)
class Evidence:
    fault: Fault
    patched: Trace
    edit: Edit
    edit_index: int  # in the patched run's plan

    def compare_with(self, reference: Trace) -> Comparison:
        # A detach is meant to change the gradients behind it. Whether it may is for `reach` to say.
        return compare(reference, self.patched, len(self.fault.original.finished) + 1, self.patched.cut)

    def counts(self, key: str) -> bool:
        """Whether the leaf is trained, by what any of the runs saw."""
        traces = (self.fault.original, self.fault.located, self.patched)
        return any(trace.leaves[key].counts for trace in traces if key in trace.leaves)


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number} {singular if number == 1 else plural or singular + 's'}"


def passes(number: int) -> str:
    return counted(number, "backward pass", "backward passes")
