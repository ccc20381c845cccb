"""What a rule says: a finding, with its candidate fixes or the reason that it has none."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from codemods.source import Place

if TYPE_CHECKING:  # LibCST is slow to import, and only needed once a file is rewritten
    from codemods.editor import Editor

Edit = Callable[["Editor"], object]


class Confidence(StrEnum):
    OBSERVED = "observed"
    LIKELY = "likely"
    POSSIBLE = "possible"


@dataclass(frozen=True)
class Label:
    place: Place
    text: str


@dataclass(frozen=True)
class Rebinding:
    """The statement that starts on `line` now rebinds, or returns, what it used to write to."""

    line: int
    target: str
    returns: bool = False


@dataclass(frozen=True)
class Fix:
    path: Path
    edit: Edit
    safe: bool = False  # the source alone shows that it keeps the meaning
    repeats_forward: bool = False
    rebinding: Rebinding | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finding:
    rule: str
    message: str
    confidence: Confidence
    at: Label
    labels: tuple[Label, ...] = ()
    fixes: tuple[Fix, ...] = ()  # best first
    declined: str = ""


class Decline(Exception):
    """There is no right edit that the rule can make. The message is the reason."""


def fixes_or_reason(propose: Callable[[], list[Fix]]) -> tuple[tuple[Fix, ...], str]:
    try:
        return tuple(propose()), ""
    except Decline as reason:
        return (), str(reason)
