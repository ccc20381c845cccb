"""What the user has asked for, by flags and settings together."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


class State(StrEnum):
    RESET = "reset"
    DETACH = "detach"


@dataclass(frozen=True)
class Options:
    paths: Sequence[Path]
    command: Sequence[str] = ()  # after `--`
    python: str | None = None
    steps: int = 10
    timeout: float = 600
    device: Device = Device.AUTO
    overlay: bool = True
    allow_network: bool | None = None  # None: ask, if it comes to that
    allow_write: Sequence[str] = ()
    allow_uncontained: bool | None = None
    trace_dir: Path | None = None
    until_failure: bool = False
    has_failed: bool = False  # the user has seen an error, which may come after the first steps
    state: State | None = None
    harness: bool = False
    save_harness: Path | None = None
    changed_since: str | None = None
    run: Sequence[str] = ()  # from the settings
    select: frozenset[str] | None = None  # the rules' codes
    ignore: frozenset[str] = frozenset()
    exclude: Sequence[str] = ()
    force_exclude: bool = False
    dry_run: bool = False
    no_verify: bool = False
    cache: bool = False
    checkout_and_worktree: tuple[Path, Path] | None = None  # a checkout, and the worktree that is run in its place
    typed: Sequence[str] = ()  # the command line up to `--`

    def line_for(self, command: Sequence[str], *flags: str) -> str:
        """A line to suggest. It keeps every flag that was given, so pasting it after a dry run writes nothing."""
        added = (flag for flag in flags if flag not in self.typed)
        return shlex.join(["fixgraph", *self.typed, *added, "--", *command])


def as_flags(values: Mapping[str, object]) -> list[str]:
    words = []
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, list | tuple):
            words += [f"{flag}={one}" for one in value]
        elif value is False and name.startswith("allow_"):  # it overrules the setting
            words.append(f"--no-{flag[2:]}")
        elif value:
            words.append(flag if value is True else f"{flag}={value}")
    return words


def project_root(paths: Sequence[Path]) -> Path:
    start = Path(os.path.commonpath([path.resolve() for path in paths]))
    start = start if start.is_dir() else start.parent
    marked = (f for f in (start, *start.parents) if (f / "pyproject.toml").exists() or (f / ".git").exists())
    return next(marked, start)
