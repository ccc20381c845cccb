"""Puts questions to the recipe search, and starts it again when a module takes its process down."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from verifier.probe.recipes.protocol import (
    ANSWERS,
    QUESTIONS,
    Line,
    Screened,
    SearchOutcome,
    SearchRequest,
    SearchResult,
    WorkingRecipe,
)
from verifier.probe.recipes.recipe import Input, Recipe
from verifier.run.runner import Runner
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
        """A subject that the time does not reach gets no answer."""
        answers: dict[int, SearchResult] = {}
        while (open_ones := {k: s for k, s in subjects.items() if k not in answers}) and time.monotonic() < deadline:
            with self.runner.stage({**self.files, self.program: PROGRAM}) as workspace:
                self._write(workspace, search_path, open_ones)
                ending = self.runner.unprobed(workspace, deadline - time.monotonic())
                told = _told(workspace)
            answers |= {key: answer for key, answer in told if answer}
            if ending is None:
                break
            failed = SearchResult(SearchOutcome.FAILED, f"the process that tried it {ending or 'ended'}")
            # With no answer at all, the next start would end the same way.
            lost = [key for key, answer in told[-1:] if answer is None] if told else open_ones
            answers |= {key: failed for key in lost if key not in answers}
        return answers

    def _write(
        self, workspace: Workspace, search_path: tuple[Path, ...], subjects: Mapping[int, SearchRequest]
    ) -> None:
        def seen(subject: SearchRequest) -> SearchRequest:
            suspected, writes = (_moved(lines, workspace.inside) for lines in (subject.suspected, subject.writes))
            return replace(subject, path=str(workspace.inside(Path(subject.path))), suspected=suspected, writes=writes)

        questions = {
            "search_path": [str(workspace.inside(folder)) for folder in search_path],
            "files": [str(workspace.inside(path)) for path in self.sources],
            "subjects": {key: asdict(seen(subject)) for key, subject in subjects.items()},
        }
        (workspace.traces / QUESTIONS).write_text(json.dumps(questions), "utf-8")


def _moved(lines: list[Line], translate: Translate) -> list[Line]:
    paths = {path: str(translate(Path(path))) for path in {path for path, _ in lines}}
    return [(paths[path], line) for path, line in lines]


def _told(workspace: Workspace) -> list[tuple[int, SearchResult | None]]:
    file = workspace.traces / ANSWERS
    lines = file.read_text("utf-8").split("\n")[:-1] if file.exists() else []  # the last may be cut off
    return [(key, fields and _answer(fields, workspace.outside)) for key, fields in map(json.loads, lines)]


def _recipe(fields: dict[str, Any]) -> Recipe:
    return replace(Recipe(**fields), inputs=[Input(**given) for given in fields["inputs"]])


def _answer(fields: dict[str, Any], outside: Translate) -> SearchResult:
    ways = [
        WorkingRecipe(
            _recipe(way["recipe"]),
            [Screened(**subset | {"conditions": tuple(subset["conditions"])}) for subset in way["screened"]],
            _moved(way["lines"], outside),
            way["size"],
        )
        for way in fields["ways"]
    ]
    starter = fields["starter"] and _recipe(fields["starter"])
    lines = _moved(fields["lines"], outside)
    return SearchResult(SearchOutcome(fields["outcome"]), fields["detail"], fields["tries"], ways, starter, lines)
