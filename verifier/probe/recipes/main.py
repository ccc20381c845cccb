"""The recipe search's entry point. It writes each answer at once, so that a crash loses no earlier one."""

from __future__ import annotations

import os
import sys
import time
import warnings
from dataclasses import replace
from typing import Any
from unittest.mock import NonCallableMock

import torch
from torch import nn

from ..schema.encoding import json_line, read_request
from . import limits, resets, screening, signatures, variations
from .attempts import Attempt, Evaluator, NoFloats, Phase
from .guessing import inputs
from .importing import Importer
from .protocol import ANSWERS, QUESTIONS, SearchOutcome, SearchQuestions, SearchRequest, SearchResult, WorkingRecipe
from .recording.example_runs import Recordings
from .recording.recorder import name_of
from .search import Search
from .starts import LATER_SHARE, starts

SECONDS_BEFORE_A_PAUSE = 10  # the next process has to import the project again


class SearchSession:
    def __init__(self, files: set[str]) -> None:
        self.files, self.importer, self.recordings = files, Importer(), Recordings(files)
        self.ways: list[WorkingRecipe] = []
        self.unimportable: dict[str, str] = {}

    def _target(self, subject: SearchRequest) -> Any:
        with limits.within(limits.SECONDS_PER_IMPORT):
            module = self.importer.module(subject.module)
        if not os.path.samefile(getattr(module, "__file__", None) or os.devnull, subject.path):
            raise ImportError(f"another module goes by the name `{subject.module}`")
        return getattr(module, subject.name, None)

    def answer(self, subject: SearchRequest) -> SearchResult:
        if known := subject.answer_by(self.ways):
            return known
        try:
            target: Any = None if subject.module in self.unimportable else self._target(subject)
        except (Exception, SystemExit, limits.Exceeded) as error:
            self.unimportable[subject.module] = f"its file cannot be imported: {screening.in_words(error)}"
        if subject.module in self.unimportable:
            return SearchResult(SearchOutcome.FAILED, self.unimportable[subject.module])
        if isinstance(target, NonCallableMock):
            missing = ", ".join(f"`{name}`" for name in self.importer.mocks)
            return SearchResult(
                SearchOutcome.FAILED, f"it is built on one of these, which cannot be imported: {missing}"
            )
        is_own = (
            getattr(target, "__module__", None) == subject.module and getattr(target, "__name__", "") == subject.name
        )
        if not is_own or (isinstance(target, type) and not issubclass(target, nn.Module)):
            return SearchResult(SearchOutcome.NOT_NEEDED)
        return self._search(target, subject)

    def _search(self, target: Any, subject: SearchRequest) -> SearchResult:
        seconds = limits.SECONDS_FOR_A_FINDING if subject.suspected else limits.SECONDS_PER_SEARCH
        search, found = Search(Evaluator(self.files, self.importer), seconds), None
        unused = search.off_the_clock(
            starts(target, self.recordings.of(name_of(target), subject.examples, seconds / 2))
        )
        for start, share in unused:
            found = search.starting_at(start, share, lambda guess: not (guess.may_be_large and subject.only_if_small))
            if found or not search.may_go_on:
                break
        if not found and subject.only_if_small and search.too_large:
            return SearchResult(SearchOutcome.POSTPONED, tries=search.tries)
        if not found and torch.cuda.is_available():  # last, as a wrong index there is the end of the process
            on_gpu = Search(Evaluator(self.files, self.importer, "cuda"), seconds)
            found = search.best and on_gpu.starting_at(search.best.guess, LATER_SHARE)
            search = on_gpu if found else search
        if not found:
            return self._failure(target, search)
        if not found.recipe.trains and self._is_only_inferred_with(target, subject):
            return SearchResult(SearchOutcome.REFUSES, tries=search.tries, lines=sorted(found.lines))
        attempts = variations.further(search, found, subject, unused)
        ways = [self._way(attempt, subject, search.evaluator.device) for attempt in attempts]
        if refusal := ways[0].screened[0].refusal:
            return SearchResult(SearchOutcome.FAILED, refusal, search.tries, starter=ways[0].recipe)
        self.ways += (ways := [way for way in ways if not way.screened[0].refusal])
        return SearchResult(SearchOutcome.BUILT, tries=search.tries, ways=ways)

    def _is_only_inferred_with(self, target: Any, subject: SearchRequest) -> bool:
        """For what has no weights of its own, nothing but the examples tells whether anybody trains through it."""
        calls = (r for r in self.recordings.of(name_of(target), subject.examples, limits.SECONDS_PER_EXAMPLE) if r.call)
        known = [r for r in self.recordings.found.get(name_of(target), ()) if r.call]
        return bool(known) and all(recording.is_inference for recording in calls)

    def _way(self, attempt: Attempt, subject: SearchRequest, device: str) -> WorkingRecipe:
        recipe = replace(attempt.recipe, missing=tuple(self.importer.mocks))
        recipe = resets.with_reset(attempt.guess, recipe, subject.resets, device)
        screened = screening.screen(recipe, "cuda" if torch.cuda.is_available() else "cpu")
        if screened[0].refusal and torch.cuda.is_available() and device == "cpu":
            recipe, screened = replace(recipe, may_use_gpu=False), screening.screen(recipe, "cpu")
        size = len(list(attempt.model.modules())) if recipe.build else 0
        parts = {name_of(base) for cls in attempt.used for base in cls.__mro__}
        return WorkingRecipe(
            recipe, screened, sorted(attempt.lines), size, sorted(n for n in parts if n[0] in self.files)
        )

    def _failure(self, target: Any, search: Search) -> SearchResult:
        best = search.best
        assert best is not None and best.error is not None
        why = screening.in_words(best.error)
        if isinstance(best.error, NoFloats) and not any(
            weight.requires_grad for weight in (best.model.parameters() if best.guess.build else ())
        ):
            return SearchResult(SearchOutcome.REFUSES, why, search.tries, lines=sorted(best.lines))
        inferring = Search(
            replace(search.evaluator, inferring=True, trains=False, slow_to_build=None), limits.SECONDS_PER_SEARCH
        )
        is_refusal = best.phase is Phase.CALLING and any(word in best.failing_code for word in ("raise ", "assert "))
        if is_refusal and _is_about_training(best) and (ran := inferring.starting_at(best.guess, LATER_SHARE)):
            return SearchResult(SearchOutcome.REFUSES, why, search.tries, lines=sorted(ran.lines))
        parameters = signatures.of_function(getattr(target, "forward", target))[isinstance(target, type) :]
        call = best.guess.call or inputs.arguments(parameters, inputs.likely_tensors(None, None))
        starter = replace(replace(best.guess, call=call).recipe(), trains=False, missing=tuple(self.importer.mocks))
        return SearchResult(SearchOutcome.FAILED, why, search.tries, starter=starter)


def _is_about_training(attempt: Attempt) -> bool:
    text = f"{attempt.failing_code} {attempt.error}".lower()
    return any(word in text for word in ("train", "grad", "infer", "eval"))


def main() -> None:
    folder = os.environ["FIXGRAPH_TRACE"]
    questions: SearchQuestions = read_request(os.path.join(folder, QUESTIONS))
    sys.path[:1] = questions.search_path
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # the tensors are small
    session, is_urgent, pause = SearchSession(questions.files), False, time.monotonic() + SECONDS_BEFORE_A_PAUSE

    def tell(key: int, answer: SearchResult | None) -> None:
        with open(os.path.join(folder, ANSWERS), "ab") as file:
            file.write(json_line([key, answer]))

    for key, subject in questions.subjects.items():
        tell(key, None)  # if nothing follows, this one ended the process
        tell(key, answer := session.answer(subject))
        is_urgent |= any(way.is_urgent(subject) for way in answer.ways)
        if questions.pauses and is_urgent and time.monotonic() > pause:
            break
