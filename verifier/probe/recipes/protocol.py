"""The requests to the recipe search, and its results."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from .recipe import Conditions, Recipe

MOST_TRIES = 250  # to build and call one class
QUESTIONS, ANSWERS = "questions.pickle", "answers.txt"

Line = tuple[str, int]


@dataclass(frozen=True)
class SearchQuestions:
    search_path: list[str]  # for `sys.path`
    files: set[str]  # the project's
    subjects: dict[int, SearchRequest]


@dataclass(frozen=True)
class SearchRequest:
    """A class or a function to find a recipe for. Paths are as the sandbox shows them."""

    path: str
    module: str
    name: str
    suspected: list[Line]  # the findings that it should reach
    writes: list[Line]  # further lines that are worth reaching
    examples: list[Example]
    shapes: list[tuple[list[int], int]]  # of the examples' tensors, with the bound of those that hold indices
    resets: list[Reset]  # the functions of the project that may start a model's state afresh
    is_fallback: bool  # wanted only if nothing else reaches its findings


@dataclass(frozen=True)
class Example:
    """How the project itself builds a class. None stands for an argument that only a run of it would tell."""

    arguments: list[str | None]
    keywords: dict[str, str]
    imports: list[str]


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


class SearchOutcome(str, Enum):
    BUILT = "built"
    CONTAINED = "contained"  # it trains as a part of another class
    REFUSES = "refuses"  # it runs only for inference
    FAILED = "failed"
    NOT_NEEDED = "not needed"


@dataclass(frozen=True)
class SearchResult:
    outcome: SearchOutcome
    detail: str = ""  # the error, or the class that contains it
    tries: int = 0
    ways: list[WorkingRecipe] = field(default_factory=list)
    starter: Recipe | None = None  # the guess that got furthest
    lines: list[Line] = field(default_factory=list)  # that ran for inference
