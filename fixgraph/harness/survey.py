"""From the source to trained modules: asks the scout, and puts what it built under the probe until the time is up."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from codemods.analysis.subjects import function_at
from fixgraph.harness.questions import Question
from fixgraph.harness.rigs import PROGRAM, Rig
from fixgraph.harness.training import Training
from fixgraph.harness.witnesses import Witnesses
from fixgraph.options import Options
from fixgraph.patch import Patch
from verifier.launch import Runner
from verifier.probe.scout.protocol import Answer, Way
from verifier.record import Place
from verifier.scouting import Scout

SCOUTS_SHARE = 0.5  # of the time-out

Answers = list[tuple[Question, Answer | None]]  # None where the time ran out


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
    scout = Scout(runner, runner.sandbox.job.project / PROGRAM, patch.files, tuple(patch.project.sources))
    answers: dict[int, Answer] = {}
    runner.progress("working out how to build and call the modules")
    for search_path in dict.fromkeys(question.search_path for question in asked):
        subjects = {i: q.subject for i, q in enumerate(asked) if q.search_path == search_path and not q.settled}
        answers |= scout.ask(search_path, subjects, deadline)
    return [(question, question.settled or answers.get(index)) for index, question in enumerate(asked)]


def rigs_of(answers: Answers, patch: Patch) -> list[Rig]:
    return [_rig(question, way, patch) for question, answer in answers if answer for way in answer.ways]


def _rig(question: Question, way: Way, patch: Patch) -> Rig:
    functions = (function_at(patch.project, Path(path), line) for path, line in way.lines)
    return Rig(question, way, frozenset(filter(None, functions)))
