"""A report as the API returns it, and `--format json` prints it. A promise to users: add fields, and change none."""

from dataclasses import dataclass, field
from typing import Literal

Action = Literal["opened", "updated", "unchanged", "closed", "left-alone", "none"]
Outcome = Literal["trained", "failed", "not run"]


@dataclass(frozen=True)
class Place:
    """In a notebook, `line` counts within `cell`. Everything counts from 1."""

    path: str
    cell: int | None
    line: int
    column: int
    text: str


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Literal["held", "failed", "does not apply"]
    evidence: str


@dataclass(frozen=True)
class Choice:
    state: str | None
    effect: str


@dataclass(frozen=True)
class Harness:
    """The program around one module that a finding's evidence comes from."""

    name: str
    build: str
    call: str
    shapes: dict[str, list[list[int]]]
    conditions: list[str]
    origin: str = ""


@dataclass(frozen=True)
class Finding:
    rule: str
    name: str
    path: str
    cell: int | None
    line: int
    column: int
    message: str
    confidence: Literal["observed", "likely", "possible"]
    places: list[Place]
    safety: Literal["safe", "needs-run"] | None
    status: Literal["found", "verified", "unverified", "declined", "held-back", "cleared"]
    detail: str
    edit: list[str]
    checks: list[Check]
    choices: list[Choice]
    notes: list[str]
    harness: Harness | None
    on_traceback: bool | None
    suggested_diff: str = ""


@dataclass(frozen=True)
class Verdict:
    verified: bool
    checks: list[Check]


@dataclass(frozen=True)
class Run:
    command: list[str]
    torch: str
    devices: list[str]
    steps: int
    backward_passes: int
    ranks: int


@dataclass(frozen=True)
class Tried:
    """A command that `apply` was given or has found. `arguments_from` is the file that it took them from."""

    command: str
    arguments_from: str
    outcome: Outcome
    detail: str


@dataclass(frozen=True)
class Unbuilt:
    name: str
    path: str
    reason: str
    tries: int


@dataclass(frozen=True)
class Coverage:
    """What became of the modules that a harness was wanted for."""

    modules: int
    trained: list[str]
    unbuilt: list[Unbuilt]
    for_inference: list[str]
    out_of_time: list[str]
    saved: list[str]
    starter: str


@dataclass(frozen=True)
class PullRequest:
    """What `fixgraph pr` did, or in a dry run would do."""

    action: Action
    detail: str
    branch: str
    base: str
    title: str
    body: str
    number: int | None
    url: str | None


@dataclass(frozen=True)
class Report:
    schema: Literal[1]
    findings: list[Finding]
    verdict: Verdict | None
    run: Run | None
    harness: Coverage | None
    diff: str
    partial_diff: str
    written: list[str]
    notes: list[str]
    errors: list[str]
    exit_code: int
    pull_request: PullRequest | None = None
    tried: list[Tried] = field(default_factory=list)
