"""What to run, and what to watch while it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from verifier.trace import ErrorKind

Span = tuple[Path, int, int]  # first and last line


@dataclass(frozen=True)
class Job:
    command: tuple[str, ...]
    cwd: Path
    project: Path
    environment: Mapping[str, str]
    timeout: float
    overlay: bool = True  # use one where the system allows it
    shared: Path | None = None  # a folder that every machine of the job can reach


@dataclass(frozen=True)
class OutOfPlace:
    """A statement that now rebinds, or returns, what it used to write to."""

    path: Path
    line: int
    target: str
    returns: bool


@dataclass(frozen=True)
class Edit:
    """What one edit does, in the patched files' lines. It decides what the probe watches."""

    statements: tuple[Span, ...]
    repeats_forward: bool = False
    out_of_place: OutOfPlace | None = None


@dataclass(frozen=True)
class Plan:
    steps: int
    files: Mapping[Path, bytes] = field(default_factory=dict)  # patched
    edits: tuple[Edit, ...] = ()
    watched: tuple[Span, ...] = ()  # further lines, of which the trace should say whether they ran
    locate: ErrorKind | None = None  # hooks for this error replace torch's own check, so it confirms nothing
