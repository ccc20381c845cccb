"""Finds out how to build each module, and trains the harnesses, likeliest fault first, until the time is up."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from codemods.harness_targets.trainable import function_at
from fixgraph.harness.control_runs import ControlRuns
from fixgraph.harness.module_harness import PROGRAM, ModuleHarness
from fixgraph.harness.targets import Target
from fixgraph.harness.training import HarnessTrainer
from fixgraph.jobs.user import User
from fixgraph.patch.stack import Patch
from fixgraph.project.options import Options
from verifier.probe.recipes.protocol import SearchResult, WorkingRecipe
from verifier.record import Place
from verifier.run.recipe_finder import RecipeFinder
from verifier.run.runner import Runner

SEARCH_SHARE = 0.5  # of the time-out

Searched = list[tuple[Target, SearchResult | None]]  # None where the time ran out


@dataclass(frozen=True)
class TrainedModules:
    runner: Runner
    searched: Searched
    harnesses: list[ModuleHarness]
    untrained: list[ModuleHarness]  # for lack of time, or because the user quit
    trainer: HarnessTrainer


def train_modules(
    runner: Runner,
    script: Runner | None,
    patch: Patch,
    targets: Sequence[Target],
    watched: Sequence[Place],
    options: Options,
    user: User,
) -> TrainedModules:
    start = time.monotonic()
    searched = search_recipes(runner, patch, targets, start + options.timeout * SEARCH_SHARE)
    harnesses = harnesses_of(searched, patch)
    if script and not options.harness:
        harnesses = [harness for harness in harnesses if harness.reaches_a_finding]
    controls, untrained = ControlRuns(runner, script, harnesses, options.steps), []
    trainer = HarnessTrainer(patch, controls, watched, options, user)
    for harness in sorted(harnesses, key=lambda harness: harness.priority):
        if time.monotonic() < start + options.timeout and not user.has_quit:
            trainer.train(harness)
        else:
            untrained.append(harness)
    return TrainedModules(runner, searched, harnesses, untrained, trainer)


def search_recipes(runner: Runner, patch: Patch, targets: Sequence[Target], deadline: float) -> Searched:
    """Finds how to build each target. Two folders may each have a `model.py`, so each gets its own process."""
    finder = RecipeFinder(runner, runner.sandbox.job.project / PROGRAM, patch.files, tuple(patch.project.sources))
    searched: dict[int, SearchResult] = {}
    runner.progress("working out how to build and call the modules")
    for search_path in dict.fromkeys(target.search_path for target in targets):
        requests = {i: q.request for i, q in enumerate(targets) if q.search_path == search_path and not q.known_result}
        searched |= finder.ask(search_path, requests, deadline)
    return [(target, target.known_result or searched.get(index)) for index, target in enumerate(targets)]


def harnesses_of(searched: Searched, patch: Patch) -> list[ModuleHarness]:
    return [_harness(target, way, patch) for target, answer in searched if answer for way in answer.ways]


def _harness(target: Target, way: WorkingRecipe, patch: Patch) -> ModuleHarness:
    functions = (function_at(patch.project, Path(path), line) for path, line in way.lines)
    return ModuleHarness(target, way, frozenset(filter(None, functions)))
