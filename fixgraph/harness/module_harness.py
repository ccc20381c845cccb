"""One way to train one module, and the programs that are written from it."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from codemods.harness_targets.risky_writes import Risk
from codemods.harness_targets.trainable import FunctionName
from fixgraph.harness.targets import Target
from fixgraph.jobs.job import job_for
from fixgraph.project.options import Options, project_root
from fixgraph.public import Harness
from verifier.diagnose.baseline import STEPS_PAST_FAULT
from verifier.plan import HarnessProgram, Job
from verifier.probe.recipes import script
from verifier.probe.recipes.protocol import WorkingRecipe
from verifier.probe.recipes.recipe import AUTOCAST, SECOND_CALL, Conditions
from verifier.run.runner import Runner
from verifier.trace import Fault, FaultKind

PROGRAM = Path(".fixgraph", "harness.py")  # from the project's root. Only the runs see it


def job_for_harnesses(options: Options) -> Job:
    job = job_for(["python", str(PROGRAM)], project_root(options.paths), options)
    return replace(job, shared=None, is_harness=True)


def is_late(fault: Fault) -> bool:
    """Whether it takes a call after a backward."""
    return fault.step > 1 or fault.kind is FaultKind.GROWTH


def seen_from(folder: Path, search_path: tuple[Path, ...]) -> list[str]:
    return [os.path.relpath(entry, folder) for entry in search_path]


@dataclass(frozen=True, eq=False)
class ModuleHarness:
    target: Target
    working: WorkingRecipe
    functions: frozenset[FunctionName]  # that it runs
    watches_spare: bool = True  # the arguments whose write an edit may drop

    @property
    def name(self) -> str:
        return self.working.recipe.name

    @cached_property
    def accepted(self) -> list[Conditions]:
        return [tried.conditions for tried in self.working.screened if not tried.refusal]

    @cached_property
    def faulty(self) -> list[Conditions]:
        return [tried.conditions for tried in self.working.screened if tried.has_fault]

    @property
    def condition_series(self) -> list[list[Conditions]]:
        """Each goes from no condition to all of them. Under autocast, only a crash is looked for."""
        plain, cast = ([tried for tried in self.accepted if (AUTOCAST in tried) == wanted] for wanted in (False, True))
        return [plain, cast] if set(cast) & set(self.faulty) else [plain]

    @property
    def reaches_a_finding(self) -> bool:
        return not set(self.target.request.suspected).isdisjoint(self.working.lines)

    @property
    def priority(self) -> tuple[int, ...]:
        """Where a fault is likely, a part comes before what contains it, so that the smallest harness shows it.

        Elsewhere the whole comes first, as it trains its parts too.
        """
        is_likely = self.faulty or self.reaches_a_finding or self.target.risk >= Risk.REUSES
        size = self.working.size if is_likely else -self.working.size
        return not self.faulty, not self.reaches_a_finding, not is_likely, min(map(len, self.faulty), default=0), size

    def described(self, conditions: Conditions, fault: Fault | None) -> Harness:
        recipe, late = self.working.recipe, [SECOND_CALL] if fault and is_late(fault) else []
        shapes = {given.name: given.shapes for given in recipe.inputs}
        return Harness(self.name, recipe.build, recipe.call, shapes, [*conditions, *late], recipe.origin)

    def runner(self, base: Runner, conditions: Conditions, steps: int, calls: int = 0) -> Runner:
        """With `calls`, that many come before a single backward, and the attributes must keep their graphs."""
        loop = 1 if calls else steps + STEPS_PAST_FAULT
        recipe, path = self.working.recipe, base.sandbox.job.project / PROGRAM
        text = script.as_program(recipe, conditions, loop, seen_from(path.parent, self.target.search_path), calls)
        # A caller that never sets the condition has a working write, and may rely on it.
        spare = tuple(given.name for given in recipe.inputs if given.spare and not conditions and not calls)
        arguments = tuple(given.name for given in recipe.inputs if self.watches_spare or not given.spare)
        program = HarnessProgram(path, text, script.last_line_of_call(text), arguments, spare, keeps_graphs=bool(calls))
        return Runner(base.sandbox, lambda doing: base.progress(f"{self.name}, {doing}"), program)
