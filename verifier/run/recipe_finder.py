"""Runs the recipe search in the sandbox, and restarts it when a module crashes its process."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from verifier.probe.recipes.protocol import (
    ANSWERS,
    QUESTIONS,
    Line,
    SearchOutcome,
    SearchQuestions,
    SearchRequest,
    SearchResult,
)
from verifier.probe.schema.encoding import write_request
from verifier.run.runner import Runner
from verifier.run.trace_reader import json_lines
from verifier.sandbox.workspace import Workspace

PROGRAM = b"import torch\nfrom _fixgraph_probe.recipes.main import main\n\nmain()\n"
Translate = Callable[[Path], Path]


@dataclass(frozen=True)
class RecipeFinder:
    runner: Runner
    program: Path  # the file that the job's command runs
    files: Mapping[Path, bytes]  # in place of the user's
    sources: tuple[Path, ...]

    def ask(
        self, search_path: tuple[Path, ...], subjects: Mapping[int, SearchRequest], deadline: float
    ) -> dict[int, SearchResult]:
        """The result for each subject that is reached before the deadline."""
        answers: dict[int, SearchResult] = {}
        while (open_ones := {k: s for k, s in subjects.items() if k not in answers}) and time.monotonic() < deadline:
            with self.runner.stage({**self.files, self.program: PROGRAM}) as workspace:
                self._write(workspace, search_path, open_ones)
                ending = self.runner.unprobed(workspace, deadline - time.monotonic())
                found = _read_answers(workspace)
            answers |= {key: answer for key, answer in found if answer}
            if ending is None:
                break
            failed = SearchResult(SearchOutcome.FAILED, f"the process that tried it {ending or 'ended'}")
            # With no answer at all, the next start would end the same way.
            lost = [key for key, answer in found[-1:] if answer is None] if found else open_ones
            answers |= {key: failed for key in lost if key not in answers}
        return answers

    def _write(
        self, workspace: Workspace, search_path: tuple[Path, ...], subjects: Mapping[int, SearchRequest]
    ) -> None:
        def seen(subject: SearchRequest) -> SearchRequest:
            suspected, writes = (_moved(lines, workspace.inside) for lines in (subject.suspected, subject.writes))
            return replace(subject, path=str(workspace.inside(Path(subject.path))), suspected=suspected, writes=writes)

        questions = SearchQuestions(
            [str(workspace.inside(folder)) for folder in search_path],
            {str(workspace.inside(path)) for path in self.sources},
            {key: seen(subject) for key, subject in subjects.items()},
        )
        write_request(workspace.traces / QUESTIONS, questions, workspace.inside)


def _moved(lines: list[Line], translate: Translate) -> list[Line]:
    paths = {path: str(translate(Path(path))) for path in {path for path, _ in lines}}
    return [(paths[path], line) for path, line in lines]


def _read_answers(workspace: Workspace) -> list[tuple[int, SearchResult | None]]:
    def for_the_user(answer: SearchResult) -> SearchResult:
        ways = [replace(way, lines=_moved(way.lines, workspace.outside)) for way in answer.ways]
        return replace(answer, ways=ways, lines=_moved(answer.lines, workspace.outside))

    file = workspace.traces / ANSWERS
    answers = msgspec.convert([*json_lines(file)] if file.exists() else [], list[tuple[int, SearchResult | None]])
    return [(key, answer and for_the_user(answer)) for key, answer in answers]
