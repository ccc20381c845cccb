"""Finds the seeds that a program takes from the clock or its process id, and fixes each at its first value."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from verifier.plan import Plan
from verifier.probe.schema.events import Seed, Seeded
from verifier.trace import Run


def _seeds(run: Run) -> dict[str, Seed]:
    """Without those of processes that cannot be told apart, such as spawned workers."""
    values: defaultdict[str, set[Seed]] = defaultdict(set)
    for seeded in run.of(Seeded):
        values[seeded.key].add(seeded.value)
    return {key: found.pop() for key, found in values.items() if len(found) == 1}


class SeedHistory:
    def __init__(self) -> None:
        self.fixed: dict[str, Seed] = {}
        self.first: dict[str, tuple[Seed, Plan]] = {}  # each seed that may yet turn out to vary, with its first run
        self.constant: set[str] = set()

    def fix_those_that_vary(self, plan: Plan, run: Run, repeat: Callable[[Plan], Run]) -> bool:
        """Whether the run had such a seed, and so has to be made again.

        A patch may have changed a seed too. So it varies only if the program that first had it gives another now.
        """
        seeds = {key: value for key, value in _seeds(run).items() if key not in self.constant}
        changed = [key for key, value in seeds.items() if self.first.setdefault(key, (value, plan))[0] != value]
        for first_plan in {id(self.first[key][1]): self.first[key][1] for key in changed}.values():
            for key, value in _seeds(repeat(replace(first_plan, other_clock=True, lockstep=None))).items():
                if key in self.first and self.first[key][1] is first_plan and self.first[key][0] != value:
                    self.fixed[key] = self.first[key][0]
        self.constant.update(key for key in changed if key not in self.fixed)
        return any(key in self.fixed for key in changed)
