"""The requests to the recipe search, and its results."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from .recipe import Conditions, Recipe

MOST_TRIES = 1000  # to build and call one class
QUESTIONS, ANSWERS = "questions.pickle", "answers.txt"

Line = tuple[str, int]
Name = tuple[str, str]  # of a class or function, after its file


@dataclass(frozen=True)
class SearchQuestions:
    search_path: list[str]  # for `sys.path`
    files: set[str]  # the project's
    subjects: dict[int, SearchRequest]
    pauses: bool  # once there is a likely fault to look into, and the search has taken a while


@dataclass(frozen=True)
class SearchRequest:
    """A class or a function to find a recipe for. Paths are as the sandbox shows them."""

    path: str
    module: str
    name: str
    suspected: list[Line]  # the findings that it should reach
    writes: list[Line]  # further lines that are worth reaching
    examples: list[Example]
    resets: list[Reset]  # the functions of the project that may start a model's state afresh
    is_fallback: bool  # wanted only if nothing else reaches its findings
    only_if_small: bool  # a large model takes as long as dozens of others

    def answer_by(self, ways: list[WorkingRecipe]) -> SearchResult | None:
        """If the harnesses that there are leave nothing to search for. A fault is best shown in the smallest module."""
        if self.is_fallback:
            is_reached = all(any(line in way.lines for way in ways) for line in self.suspected)
            return SearchResult(SearchOutcome.NOT_NEEDED) if is_reached else None
        around = [way for way in ways if (self.path, self.name) in way.parts and not way.has_fault]
        is_reached = all(any(line in way.lines for way in around) for line in self.writes)
        return SearchResult(SearchOutcome.CONTAINED) if around and is_reached and not self.suspected else None


@dataclass(frozen=True)
class Example:
    """Code of the project's own that builds or calls something: statements, or a test for pytest."""

    origin: str  # for the user
    path: Path
    module: str  # whose names the statements may use
    code: str
    test: str | None  # in pytest's words, and empty for all of the file


@dataclass(frozen=True)
class Reset:
    code: str
    name: str
    imports: list[str]
    attributes: list[str]  # that it sets or clears


@dataclass(frozen=True)
class Screened:
    """What two steps showed, without the probe."""

    conditions: Conditions
    has_fault: bool
    refusal: str = ""  # any other error


@dataclass(frozen=True)
class WorkingRecipe:
    recipe: Recipe
    screened: list[Screened]
    lines: list[Line]  # that it runs
    size: int  # in modules
    parts: list[Name]  # the classes that it calls

    @property
    def has_fault(self) -> bool:
        return any(tried.has_fault for tried in self.screened)

    def is_urgent(self, request: SearchRequest) -> bool:
        return self.has_fault or not set(request.suspected).isdisjoint(self.lines)


class SearchOutcome(str, Enum):
    BUILT = "built"
    CONTAINED = "contained"  # another module's harness runs all that matters of it
    REFUSES = "refuses"  # it runs only for inference
    FAILED = "failed"
    POSTPONED = "postponed"  # it is large
    NOT_NEEDED = "not needed"


@dataclass(frozen=True)
class SearchResult:
    outcome: SearchOutcome
    detail: str = ""  # the error
    tries: int = 0
    ways: list[WorkingRecipe] = field(default_factory=list)
    starter: Recipe | None = None  # the guess that got furthest
    lines: list[Line] = field(default_factory=list)  # that ran for inference
