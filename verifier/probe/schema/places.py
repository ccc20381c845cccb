"""Places in the program's files: of a run's frames, and of what a rule points at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Optional

InCell = Optional[tuple[int, int]]  # in a notebook: the cell, and the line within it


@dataclass(frozen=True)
class Place:
    """Lines count from 1 and columns from 0, in UTF-8 bytes as in `ast`. Without columns it is the whole line.

    A frame has an end line and columns only on Python 3.11 and up.
    """

    path: Path
    line: int
    end_line: int | None = None
    column: int | None = None
    end_column: int | None = None
    in_cell: InCell = field(default=None, compare=False)

    @property
    def extent(self) -> tuple[int, int | None, int | None, int | None]:
        return self.line, self.end_line, self.column, self.end_column

    @property
    def position(self) -> str:
        return position(self.line, self.in_cell)

    @property
    def package(self) -> str:
        """The installed package that the place is in, if any."""
        parts = (*self.path.parts[:-1], self.path.stem)
        return next(
            (inner for outer, inner in zip(parts, parts[1:]) if outer in ("site-packages", "dist-packages")), ""
        )


Stack = tuple[Place, ...]  # innermost first, without torch's own frames
Span = tuple[Path, int, int]  # a file, and a first and last line


@dataclass(frozen=True)
class Label:
    place: Place
    text: str


def label(stack: Stack, text: str) -> tuple[Label, ...]:
    return tuple(Label(place, text) for place in stack[:1])


def position(line: int, cell: InCell) -> str:
    """What follows a file's name and a colon."""
    return f"cell {cell[0]}:{cell[1]}" if cell else str(line)


def where(stack: Stack) -> str:
    return f"{stack[0].path.name}:{stack[0].position}" if stack else "an unknown line"


@dataclass(frozen=True)
class LineCoverage:
    """What the program's lines did in the steps around the fault."""

    executions: tuple[tuple[Place, int], ...] = ()  # how often each statement ran
    with_graphs: frozenset[Place] = frozenset()  # the variables, attributes and entries that held a tensor with a graph
    passing_on: frozenset[Place] = frozenset()  # the calls that returned one which they had not computed

    @cached_property
    def counts(self) -> Mapping[Place, int]:
        return dict(self.executions)
