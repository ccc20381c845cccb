"""What to run: a `Job` is the user's command, and a `Plan` is what one run of it does and watches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from verifier.probe.schema.guard_settings import NotebookSettings
from verifier.probe.schema.places import Span
from verifier.probe.schema.run_plan import EditedLines, HarnessProgram, Lockstep, Mode, OutOfPlace, Plan, Seeding

__all__ = [
    "Allowed",
    "EditedLines",
    "HarnessProgram",
    "Job",
    "Lockstep",
    "Mode",
    "NotebookSettings",
    "Notebooks",
    "OutOfPlace",
    "Plan",
    "Seeding",
    "Span",
]


@dataclass(frozen=True)
class Notebooks:
    """In a job that runs a notebook, each notebook's file holds its script."""

    scripts: Mapping[Path, bytes]
    cell_at: Callable[[list[str], int], tuple[int, int]]  # for a script and one of its lines
    settings: NotebookSettings


@dataclass(frozen=True)
class Allowed:
    """What the user lets the runs do for real."""

    network: bool = False
    writes: tuple[Path, ...] = ()
    uncontained: bool = False  # to run where the system cannot stop the rest


@dataclass(frozen=True)
class Job:
    command: tuple[str, ...]
    cwd: Path
    project: Path
    environment: Mapping[str, str]
    timeout: float
    overlay: bool = True  # use one where the system allows it
    shared: Path | None = None  # a folder that every machine of the job can reach
    allowed: Allowed = Allowed()
    is_harness: bool = False  # fixgraph writes the program, which imports torch before any of the project's code
    notebooks: Notebooks | None = None  # then the command is the interpreter and the notebook
    checkout_and_worktree: tuple[Path, Path] | None = (
        None  # a checkout, and the worktree whose code is imported in its place
    )
    interpreter: str = ""  # for the user: which Python was chosen, and why
