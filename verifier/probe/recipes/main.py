"""The recipe search's entry point. It writes each answer at once, so that a crash loses no earlier one."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ..schema.encoding import json_line, read_request
from . import inputs, limits, resets, screening, signatures, variations
from .attempts import Attempt, Evaluator, Phase
from .constructors import KnownClasses
from .protocol import (
    ANSWERS,
    MOST_TRIES,
    QUESTIONS,
    Line,
    SearchOutcome,
    SearchQuestions,
    SearchRequest,
    SearchResult,
    WorkingRecipe,
)
from .search import LATER_SHARE, Search
from .values import Random


class SearchSession:
    def __init__(self, files: set[str]) -> None:
        self.files, self.known = files, KnownClasses()
        self.reached: set[Line] = set()
        self.containers: dict[type, str] = {}
        self.tries: dict[Any, int] = {}
        self.unimportable: dict[str, str] = {}

    def _target(self, subject: SearchRequest) -> Any:
        with limits.within(limits.SECONDS_PER_IMPORT):
            module = importlib.import_module(subject.module)
        if not os.path.samefile(getattr(module, "__file__", None) or os.devnull, subject.path):
            raise ImportError(f"another module goes by the name `{subject.module}`")
        target: Any = getattr(module, subject.name, None)
        is_own = getattr(target, "__module__", None) == subject.module and target.__name__ == subject.name
        return target if is_own and (not isinstance(target, type) or issubclass(target, nn.Module)) else None

    def answer(self, subject: SearchRequest) -> SearchResult:
        if subject.is_fallback and self.reached.issuperset(subject.suspected):
            return SearchResult(SearchOutcome.NOT_NEEDED)
        try:
            target = None if subject.module in self.unimportable else self._target(subject)
        except (Exception, SystemExit, limits.Exceeded) as error:
            self.unimportable[subject.module] = f"its file cannot be imported: {screening.in_words(error)}"
        if subject.module in self.unimportable:
            return SearchResult(SearchOutcome.FAILED, self.unimportable[subject.module])
        if target is None:
            return SearchResult(SearchOutcome.NOT_NEEDED)
        examples = [Random(tuple(shape), "index" if high else "normal", high) for shape, high in subject.shapes]
        if target in self.tries and target in self.containers:
            return SearchResult(SearchOutcome.CONTAINED, self.containers[target], self.tries[target])
        search = Search(Evaluator(self.files, self.known, examples), self.tries.get(target, 0))
        found = search.find(target, subject.examples)
        self.tries[target] = search.tries
        if not found and torch.cuda.is_available():  # last, as a wrong index there is the end of the process
            on_gpu = Search(Evaluator(self.files, self.known, examples, "cuda"), search.tries)
            found = search.best and on_gpu.starting_at(search.best.guess, LATER_SHARE)
            search = on_gpu if found else search
        if not found:
            return self._failure(target, search)
        if found.guess.build:
            self.known.builds[target], self.known.attributes[target] = found.guess.build, set(dir(found.model))
        attempts = variations.further(search, found, subject)
        ways = [self._way(attempt, subject, search.evaluator.device) for attempt in attempts]
        if refusal := ways[0].screened[0].refusal:
            return SearchResult(SearchOutcome.FAILED, refusal, search.tries, starter=found.recipe)
        return SearchResult(
            SearchOutcome.BUILT, tries=search.tries, ways=[way for way in ways if not way.screened[0].refusal]
        )

    def _way(self, attempt: Attempt, subject: SearchRequest, device: str) -> WorkingRecipe:
        self.reached |= attempt.lines
        for cls in attempt.used:
            self.containers.setdefault(cls, attempt.recipe.name)
        recipe = resets.with_reset(attempt.guess, attempt.recipe, subject.resets, device)
        screened = screening.screen(recipe, "cuda" if torch.cuda.is_available() else "cpu")
        if screened[0].refusal and torch.cuda.is_available() and device == "cpu":
            recipe, screened = replace(recipe, may_use_gpu=False), screening.screen(recipe, "cpu")
        size = len(list(attempt.model.modules())) if recipe.build else 0
        return WorkingRecipe(recipe, screened, sorted(attempt.lines), size)

    def _failure(self, target: Any, search: Search) -> SearchResult:
        best = search.best
        assert best is not None and best.error is not None
        why = screening.in_words(best.error)
        if target in self.containers:
            return SearchResult(SearchOutcome.CONTAINED, self.containers[target], search.tries)
        inferring = Search(replace(search.evaluator, inferring=True, trains=False), search.tries)
        is_refusal = best.phase is Phase.CALLING and any(word in best.failing_code for word in ("raise ", "assert "))
        if is_refusal and _is_about_training(best) and (ran := inferring.starting_at(best.guess, LATER_SHARE)):
            return SearchResult(SearchOutcome.REFUSES, why, search.tries, lines=sorted(ran.lines))
        parameters = signatures.of_function(getattr(target, "forward", target))[isinstance(target, type) :]
        call = best.guess.call or inputs.arguments(parameters, inputs.likely_tensors(None, []), self.known)
        return SearchResult(SearchOutcome.FAILED, why, search.tries, starter=replace(best.guess, call=call).recipe())


def _is_about_training(attempt: Attempt) -> bool:
    text = f"{attempt.failing_code} {attempt.error}".lower()
    return any(word in text for word in ("train", "grad", "infer", "eval"))


def main() -> None:
    folder = os.environ["FIXGRAPH_TRACE"]
    questions: SearchQuestions = read_request(os.path.join(folder, QUESTIONS))
    sys.path[:1] = questions.search_path
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # the tensors are small
    subjects, session = questions.subjects, SearchSession(questions.files)

    def tell(key: int, answer: SearchResult | None) -> None:
        with open(os.path.join(folder, ANSWERS), "ab") as file:
            file.write(json_line([key, answer]))

    def has_failed(key: int) -> bool:
        tell(key, None)  # if nothing follows, this one ended the process
        tell(key, answer := session.answer(subjects[key]))
        return answer.outcome is SearchOutcome.FAILED and 0 < answer.tries < MOST_TRIES

    failed = [key for key in subjects if has_failed(key)]
    for key in failed if session.known.builds else ():  # a later class may be what one of them needs, or may contain it
        has_failed(key)
