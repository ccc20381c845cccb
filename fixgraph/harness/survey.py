"""From the source to trained modules: asks the scout, and puts what it built under the probe until the time is up."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from codemods.harness_targets.selection import function_at
from fixgraph.harness.control_runs import Witnesses
from fixgraph.harness.module_harness import PROGRAM, Rig
from fixgraph.harness.targets import Question
from fixgraph.harness.training import Training
from fixgraph.patch.stack import Patch
from fixgraph.project.options import Options
from verifier.probe.recipes.protocol import SearchResult, WorkingRecipe
from verifier.record import Place
from verifier.run.recipe_finder import RecipeFinder
from verifier.run.runner import Runner

SCOUTS_SHARE = 0.5  # of the time-out

Answers = list[tuple[Question, SearchResult | None]]  # None where the time ran out


@dataclass(frozen=True)
class Survey:
    runner: Runner
    answers: Answers
    rigs: list[Rig]
    untrained: list[Rig]  # for lack of time, or because the author quit
    training: Training


def survey(
    runner: Runner,
    script: Runner | None,
    patch: Patch,
    asked: Sequence[Question],
    watched: Sequence[Place],
    options: Options,
) -> Survey:
    start = time.monotonic()
    answers = scouted(runner, patch, asked, start + options.timeout * SCOUTS_SHARE)
    rigs = rigs_of(answers, patch)
    if script and not options.harness:
        rigs = [rig for rig in rigs if rig.reaches_a_finding]
    training, untrained = Training(patch, Witnesses(runner, script, rigs, options.steps), watched, options), []
    for rig in sorted(rigs, key=lambda rig: rig.urgency):
        if time.monotonic() < start + options.timeout and not options.author.has_quit:
            training.train(rig)
        else:
            untrained.append(rig)
    return Survey(runner, answers, rigs, untrained, training)


def scouted(runner: Runner, patch: Patch, asked: Sequence[Question], deadline: float) -> Answers:
    """Two folders may each have a `model.py`, so each search path gets a process of its own."""
    scout = RecipeFinder(runner, runner.sandbox.job.project / PROGRAM, patch.files, tuple(patch.project.sources))
    answers: dict[int, SearchResult] = {}
    runner.progress("working out how to build and call the modules")
    for search_path in dict.fromkeys(question.search_path for question in asked):
        subjects = {i: q.subject for i, q in enumerate(asked) if q.search_path == search_path and not q.settled}
        answers |= scout.ask(search_path, subjects, deadline)
    return [(question, question.settled or answers.get(index)) for index, question in enumerate(asked)]


def rigs_of(answers: Answers, patch: Patch) -> list[Rig]:
    return [_rig(question, way, patch) for question, answer in answers if answer for way in answer.ways]


def _rig(question: Question, way: WorkingRecipe, patch: Patch) -> Rig:
    functions = (function_at(patch.project, Path(path), line) for path, line in way.lines)
    return Rig(question, way, frozenset(filter(None, functions)))
