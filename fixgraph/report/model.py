"""What a command found and did. Every format is made from this."""

from __future__ import annotations

import linecache
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from typing import TYPE_CHECKING

from codemods.findings import Choice, Confidence, Finding
from codemods.source import notebooks
from codemods.source.file import Source, characters
from codemods.source.project import Project
from fixgraph.patch.rewrites import Rewrite
from fixgraph.project.files import shown
from fixgraph.public import Harness, PullRequest, Tried, Unbuilt
from verifier.record import Place

if TYPE_CHECKING:  # `check` has no use for the verifier, which is slow to import
    from verifier.trace import Run, Trace
    from verifier.verdict import Check, Verdict


class Status(StrEnum):
    FOUND = "found"  # by `check`
    VERIFIED = "verified"
    UNVERIFIED = "unverified"  # written by --no-verify
    DECLINED = "declined"
    HELD_BACK = "held-back"  # an edit exists, but lacks the evidence to be written
    CLEARED = "cleared"  # its line ran, and did no harm


@dataclass
class ModuleCoverage:
    """What became of the modules that a harness was wanted for."""

    trained: list[str] = field(default_factory=list)
    unbuilt: list[Unbuilt] = field(default_factory=list)
    for_inference: list[str] = field(default_factory=list)
    out_of_time: list[str] = field(default_factory=list)
    saved: list[Path] = field(default_factory=list)
    starter: str = ""

    @property
    def modules(self) -> int:
        return len(self.trained) + len(self.unbuilt) + len(self.for_inference) + len(self.out_of_time)


@dataclass(frozen=True)
class Traces:
    """The traces of the process that had the fault, for the plots."""

    before: Trace
    forced_on: Trace  # the same code, with torch's check out of the way
    after: Trace


@dataclass(frozen=True)
class Position:
    """Where a place is for the user. Lines and columns count from 1, and columns in characters."""

    path: str
    cell: int | None
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.path}:{f'cell {self.cell}:' * bool(self.cell)}{self.line}:{self.column}"


@dataclass(frozen=True)
class Result:
    finding: Finding
    status: Status
    detail: str = ""  # the evidence in one line, or the reason
    rewrite: Rewrite | None = None
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()
    harness: Harness | None = None
    traces: Traces | None = None
    on_traceback: bool | None = None  # None if there is none

    @property
    def edit(self) -> tuple[str, ...]:
        return self.rewrite.new_lines if self.rewrite else ()

    @cached_property
    def suggestion(self) -> Rewrite | None:
        """An edit that nothing has verified, for the user to judge."""
        return Rewrite.by(self.finding.suggested) if self.finding.suggested else None

    @property
    def choices(self) -> tuple[Choice, ...]:
        return self.finding.choices if self.status is Status.DECLINED else ()

    @property
    def is_fixed(self) -> bool:
        return self.status in (Status.VERIFIED, Status.UNVERIFIED)

    @property
    def remains(self) -> bool:
        return self.status in (Status.FOUND, Status.DECLINED, Status.HELD_BACK)


@dataclass
class Report:
    project: Project
    results: list[Result] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unread: dict[Path, list[str]] = field(default_factory=dict)  # the errors of each file that does not parse
    command: tuple[str, ...] = ()
    run: Run | None = None  # that the outcome rests on
    verdict: Verdict | None = None  # on the patch given to `verify`
    tried: list[Tried] = field(default_factory=list)
    coverage: ModuleCoverage | None = None
    unexercised: list[str] = field(default_factory=list)  # the modules that nothing was meant to run
    files: dict[Path, bytes] = field(default_factory=dict)  # to be written
    diff: bytes = b""
    partial_diff: bytes = b""  # of edits that are held back
    written: bool = False
    pull_request: PullRequest | None = None
    _lines: dict[Path, list[str]] = field(default_factory=dict)

    def lines(self, path: Path) -> list[str]:
        """The file as it was read. A run may also point into files that were not given."""
        if notebook := self._notebook(path):
            return notebook.typed
        if path not in self._lines:
            code = self.project.sources.code.get(path)
            text = "".join(linecache.getlines(str(path))).removesuffix("\n") if code is None else decode_source(code)
            self._lines[path] = text.split("\n") if text else []
        return self._lines[path]

    def _notebook(self, path: Path) -> Source | None:
        """Other files need not be parsed to be quoted."""
        return self.project.sources.get(path) if path.suffix == notebooks.SUFFIX else None

    def columns(self, place: Place) -> tuple[int, int]:
        """Where it starts and ends on its first line, in characters from 0."""
        notebook, typed = self._notebook(place.path), "".join(self.lines(place.path)[place.line - 1 : place.line])
        # A line with a magic has other columns in the script.
        if place.column is None or (notebook and notebook.lines[place.line - 1 : place.line] != [typed]):
            return len(typed) - len(typed.lstrip()), len(typed.rstrip())
        end = place.end_column if place.end_line == place.line else None
        return characters(typed, place.column), len(typed.rstrip()) if end is None else characters(typed, end)

    def position(self, place: Place) -> Position:
        notebook = self._notebook(place.path)
        cell, line = (notebook and notebook.cell_at(place.line)) or (None, place.line)
        return Position(shown(place.path), cell, line, self.columns(place)[0] + 1)

    def level(self, result: Result) -> str:
        """The severity for a code scanner, to which a fault whose fix is only proposed is still there."""
        if result.is_fixed and self.written:
            return "note"
        return "warning" if result.finding.confidence is Confidence.POSSIBLE else "error"

    @property
    def rejected(self) -> bool:
        return bool(self.verdict and self.verdict.failed)

    @property
    def exit_code(self) -> int:
        return 2 if self.errors else int(self.rejected or any(result.remains for result in self.results))
