"""How one module or function is built and called, and the conditions under which it is trained."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

GRAPH = "non-leaf inputs that carry a graph"
UNFROZEN = "all parameters unfrozen"
TWICE = "two calls before one backward"
AUTOCAST = "autocast"
SECOND_CALL = "a second call without a reset"  # every harness of several steps imposes it

Conditions = tuple[str, ...]


@dataclass(frozen=True)
class Input:
    name: str
    code: str
    with_graph: str  # the code under GRAPH
    shapes: list[list[int]]
    spare: bool  # nothing suggests that the caller reads it after the call


@dataclass(frozen=True)
class Recipe:
    name: str
    imports: list[str]
    build: str  # empty for a function
    inputs: list[Input]
    call: str
    written: str = ""  # the input that stands for the output, where there is none
    before: str = ""  # the module's own reset, ahead of each step
    after: str = ""  # or behind it
    reset: str = ""  # the name of that, or of the argument that asks for it
    trains: bool = True  # the output depends on a parameter that is not frozen
    has_frozen: bool = False
    may_use_gpu: bool = True
    origin: str = ""  # the example that its arguments started from
    missing: tuple[str, ...] = ()  # the packages that are mocked, so that its file can be imported

    def condition_sets(self) -> list[Conditions]:
        """The sets of conditions to train under, smallest first, so that a fault is reported with the fewest."""
        graph = [GRAPH] * any(given.code != given.with_graph for given in self.inputs)
        # What happens between two calls is up to the caller of a module that has a reset.
        twice = [TWICE] * bool(self.build and not self.reset)
        plain = [*graph, *[UNFROZEN] * self.has_frozen, *twice]
        subsets = [subset for count in range(len(plain) + 1) for subset in combinations(plain, count)]
        # Autocast saves copies of the inputs, which hides other faults.
        return sorted([*subsets, (AUTOCAST,), *[(GRAPH, AUTOCAST)] * len(graph)], key=len)
