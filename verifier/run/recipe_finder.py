"""Runs the recipe search in the sandbox."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from verifier.probe.recipes.protocol import (
    ANSWERS,
    QUESTIONS,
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
T = TypeVar("T")
Translate = Callable[[Path], Path]


@dataclass(frozen=True)
class RecipeFinder:
    runner: Runner
    program: Path  # the file that the job's command runs
    files: Mapping[Path, bytes]  # in place of the user's
    sources: tuple[Path, ...]

    def ask(
        self, search_path: tuple[Path, ...], subjects: Mapping[int, SearchRequest], seconds: float, pauses: bool
    ) -> dict[int, SearchResult]:
        """The results that one process gives before it pauses, crashes or runs out of time."""
        with self.runner.stage({**self.files, self.program: PROGRAM}) as workspace:
            self._write(workspace, search_path, subjects, pauses)
            ending = self.runner.unprobed(workspace, seconds)
            found = _read_answers(workspace)
        answers = {key: answer for key, answer in found if answer}
        # With no answer at all, the next start would end the same way.
        lost = [key for key, answer in found[-1:] if answer is None] if found else subjects
        failed = SearchResult(SearchOutcome.FAILED, f"the process that tried it {ending or 'ended'}")
        return answers if ending is None else dict.fromkeys(lost, failed) | answers

    def _write(
        self, workspace: Workspace, search_path: tuple[Path, ...], subjects: Mapping[int, SearchRequest], pauses: bool
    ) -> None:
        def seen(subject: SearchRequest) -> SearchRequest:
            suspected, writes = (_moved(lines, workspace.inside) for lines in (subject.suspected, subject.writes))
            return replace(subject, path=str(workspace.inside(Path(subject.path))), suspected=suspected, writes=writes)

        questions = SearchQuestions(
            [str(workspace.inside(folder)) for folder in search_path],
            {str(workspace.inside(path)) for path in self.sources},
            {key: seen(subject) for key, subject in subjects.items()},
            pauses,
        )
        write_request(workspace.traces / QUESTIONS, questions, workspace.inside)


def _moved(lines: list[tuple[str, T]], translate: Translate) -> list[tuple[str, T]]:
    paths = {path: str(translate(Path(path))) for path in {path for path, _ in lines}}
    return [(paths[path], line) for path, line in lines]


def _read_answers(workspace: Workspace) -> list[tuple[int, SearchResult | None]]:
    def for_the_user(answer: SearchResult) -> SearchResult:
        ways = [
            replace(way, lines=_moved(way.lines, workspace.outside), parts=_moved(way.parts, workspace.outside))
            for way in answer.ways
        ]
        return replace(answer, ways=ways, lines=_moved(answer.lines, workspace.outside))

    file = workspace.traces / ANSWERS
    answers = msgspec.convert([*json_lines(file)] if file.exists() else [], list[tuple[int, SearchResult | None]])
    return [(key, answer and for_the_user(answer)) for key, answer in answers]
