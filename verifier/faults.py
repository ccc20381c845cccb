"""A fault: torch's own error in one run, and the places behind it from a second, closer run."""

from dataclasses import dataclass, replace

from verifier.launch import run
from verifier.plan import Plan
from verifier.sandbox import Sandbox
from verifier.trace import ErrorKind, Failure, Overwrite, Stack, Trace, Write


@dataclass(frozen=True)
class Fault:
    failure: Failure
    original: Trace
    located: Trace  # for an in-place fault it goes on past the failure, and is the replay's reference
    plan: Plan  # of the locating run

    @property
    def in_place(self) -> bool:
        return self.failure.kind is not ErrorKind.SECOND_BACKWARD

    @property
    def in_backward(self) -> bool:
        return len(self.original.backwards) > len(self.original.finished)

    @property
    def overwrites(self) -> list[Overwrite]:
        index = len(self.original.finished)
        return [found for found in self.located.overwrites if self.in_backward and found.backward == index]

    @property
    def first_write(self) -> tuple[Write | None, Stack]:
        """The earliest write that did harm, and where its tensor had been saved."""
        hits = [(write, found.saved) for found in self.overwrites for write in found.writes]
        return min(hits, key=lambda hit: hit[0].order, default=(self.failure.write, ()))

    @property
    def progress(self) -> tuple[int, ...]:
        """Greater when the program gets further, or less stands in the way of the same backward."""
        if not self.in_backward:
            return len(self.original.finished), 0, self.failure.operations
        if self.in_place:
            return len(self.original.finished), 1, -sum(len(found.writes) for found in self.overwrites)
        return len(self.original.finished), 1, -(self.located.reuse.freed_nodes if self.located.reuse else 0)

    def comes_after(self, earlier: "Fault") -> bool:
        same_backward = self.progress[:2] == earlier.progress[:2] and self.in_backward
        return self.progress > earlier.progress or (same_backward and self.in_place != earlier.in_place)


def locate(sandbox: Sandbox, plan: Plan, original: Trace, failure: Failure) -> Fault:
    plan = replace(plan, locate=failure.kind, edits=(), watched=())
    return Fault(failure, original, run(sandbox, plan), plan)
