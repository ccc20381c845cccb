"""What the sandbox tells the guard in each Python process, and the notebook runner, as JSON in the environment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

GUARD_VARIABLE = "FIXGRAPH_GUARD"
NOTEBOOK_VARIABLE = "FIXGRAPH_NOTEBOOK"


class GuardSettings(NamedTuple):
    trackers: dict[str, str]  # the environment variables that switch them off
    shadow: str  # its folder, if writes go to one
    passed: list[str]  # the folders in which writes are real
    network: bool
    uncontained: bool
    host: str  # the machine that fixgraph runs on
    alive_file: str  # for a job on several machines: it exists until the run is over
    worktree: list[str]  # if any: a checkout, and the worktree whose code is imported in its place


class NotebookSettings(NamedTuple):
    uploads: Sequence[str] = ()  # the files that Colab's `files.upload` has given
    # Only for the cells that a kernel has run:
    first_folder: str = ""  # in which the kernel started
    may_fail: Sequence[int] = ()  # the cells that have failed there, or may have
