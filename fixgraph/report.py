"""What a command found and did. The text and the JSON are both made from this."""

import linecache
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from codemods.analysis.project import Project
from codemods.findings import Choice, Finding
from codemods.source import Place, characters
from verifier.trace import Run
from verifier.verdict import Check, Verdict


class Status(StrEnum):
    FOUND = "found"  # by `check`
    VERIFIED = "verified"
    UNVERIFIED = "unverified"  # written by --no-verify
    DECLINED = "declined"
    HELD_BACK = "held-back"  # an edit exists, but lacks the evidence to be written
    CLEARED = "cleared"  # its line ran, and did no harm


@dataclass(frozen=True)
class Trained:
    """The harness that a result's evidence comes from."""

    name: str
    build: str  # empty for a function
    call: str
    shapes: dict[str, list[list[int]]]  # of the tensors in each input
    conditions: tuple[str, ...]  # without which the fault does not show

    @property
    def in_words(self) -> str:
        call = f"model = {self.build}; " * bool(self.build) + self.call
        inputs = (
            f"{name} {' and '.join(str(tuple(shape)) for shape in shapes)}" for name, shapes in self.shapes.items()
        )
        needs = f". The fault needs {' and '.join(self.conditions)}" * bool(self.conditions)
        return f"`{call}`" + f", with the shapes {', '.join(inputs)}" * bool(self.shapes) + needs


@dataclass(frozen=True)
class Unbuilt:
    name: str
    path: Path
    reason: str
    tries: int


@dataclass
class Coverage:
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
class Result:
    finding: Finding
    status: Status
    detail: str = ""  # the evidence in one line, or the reason
    edit: tuple[str, ...] = ()  # the new lines
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()
    diff: bytes = b""  # of an edit that no run has tried
    harness: Trained | None = None

    @property
    def choices(self) -> tuple[Choice, ...]:
        return self.finding.choices if self.status is Status.DECLINED else ()

    @property
    def remains(self) -> bool:
        return self.status in (Status.FOUND, Status.DECLINED, Status.HELD_BACK)


@dataclass
class Report:
    project: Project
    results: list[Result] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    command: tuple[str, ...] = ()
    run: Run | None = None  # that the outcome rests on
    verdict: Verdict | None = None  # on the patch given to `verify`
    coverage: Coverage | None = None
    files: dict[Path, bytes] = field(default_factory=dict)  # to be written
    diff: bytes = b""
    partial_diff: bytes = b""  # of edits that are held back
    written: bool = False

    def lines(self, path: Path) -> list[str]:
        """The file as it was read. A run may also point into files that were not given."""
        source = self.project.sources.get(path)
        return source.lines if source else [line.rstrip("\n") for line in linecache.getlines(str(path))]

    def column(self, place: Place) -> int:
        """In characters, from 1."""
        text = "".join(self.lines(place.path)[place.line - 1 : place.line])
        return 1 + (len(text) - len(text.lstrip()) if place.column is None else characters(text, place.column))

    @property
    def rejected(self) -> bool:
        return bool(self.verdict and self.verdict.failed)

    @property
    def exit_code(self) -> int:
        return 2 if self.errors else int(self.rejected or any(result.remains for result in self.results))
