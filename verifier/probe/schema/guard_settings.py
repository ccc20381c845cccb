"""What the sandbox tells the guard in each Python process, as JSON in an environment variable."""

from __future__ import annotations

from typing import NamedTuple

GUARD_VARIABLE = "FIXGRAPH_GUARD"


class GuardSettings(NamedTuple):
    trackers: dict[str, str]  # the environment variables that switch them off
    shadow: str  # its folder, if writes go to one
    passed: list[str]  # the folders in which writes are real
    network: bool
    uncontained: bool
    host: str  # the machine that fixgraph runs on
    alive_file: str  # for a job on several machines: it exists until the run is over
    worktree: list[str]  # if any: a checkout, and the worktree whose code is imported in its place
