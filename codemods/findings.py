"""What a rule says: a finding, with its candidate fixes or the reason that it has none."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING

from codemods.source import Place, Source

if TYPE_CHECKING:  # LibCST is slow to import, and only needed once a file is rewritten
    from codemods.editor import Editor


NO_EDIT = "no edit that fixgraph knows fits the lines"


@dataclass(frozen=True)
class Edit:
    source: Source
    make: Callable[["Editor"], object]


Edits = tuple[Edit, ...]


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
    edits: tuple[Edit, ...]
    safe: bool = False  # the source alone shows that it keeps the meaning
    repeats_forward: bool = False
    rebinding: Rebinding | None = None
    notes: tuple[str, ...] = ()
    meaning: str = ""  # "constant" or "restarted", where the notes tell the user which it is
    is_chosen: bool = False  # by the user, so it may give something up


@dataclass(frozen=True)
class Choice:
    """One of several edits that each train differently."""

    effect: str
    name: str = ""  # by which `--state` picks it
    fixes: tuple[Fix, ...] = ()  # with none, the author makes it by hand

    def made_by(self, propose: Callable[[], Iterable[Fix]]) -> "Choice":
        fixes, *_ = fixes_or_reason(lambda: list(propose()))
        note = f"you chose to {self.effect}"
        return replace(self, fixes=tuple(replace(f, notes=(note, *f.notes), is_chosen=True) for f in fixes))


@dataclass(frozen=True)
class Finding:
    rule: str
    message: str
    confidence: Confidence
    at: Label
    labels: tuple[Label, ...] = ()
    fixes: tuple[Fix, ...] = ()  # best first
    declined: str = ""
    choices: tuple[Choice, ...] = ()
    suggested: Fix | None = None  # it is shown, but nothing has verified it
    is_silenced: bool = False  # by the user, although a run has shown it

    @property
    def places(self) -> tuple[Place, ...]:
        return tuple(label.place for label in (self.at, *self.labels))


class Decline(Exception):
    """There is no right edit that the rule can make. The message is the reason."""

    def __init__(self, reason: str, choices: tuple[Choice, ...] = (), suggested: Fix | None = None) -> None:
        super().__init__(reason)
        self.choices, self.suggested = choices, suggested


def fixes_or_reason(propose: Callable[[], list[Fix]]) -> tuple[tuple[Fix, ...], str, tuple[Choice, ...], Fix | None]:
    """The fields of a finding that follow its labels."""
    try:
        return tuple(propose()), "", (), None
    except Decline as reason:
        return (), str(reason), reason.choices, reason.suggested


def unless_vetoed(fixes: list[Fix], veto: str) -> list[Fix]:
    """`veto` is what code that did not run has against them, if anything."""
    if veto:
        raise Decline(veto, suggested=next(iter(fixes), None))
    return fixes


def whichever_work(*proposals: Callable[[], Iterable[Fix]]) -> list[Fix]:
    """The fixes of each proposal in turn. With none at all, the first reason is raised."""
    fixes: list[Fix] = []
    reasons = []
    for propose in proposals:
        try:
            fixes += propose()
        except Decline as reason:
            reasons.append(reason)
    if not fixes:
        raise reasons[0] if reasons else Decline(NO_EDIT)
    return fixes


def needs_a_run() -> list[Fix]:
    raise Decline("only a run shows which edit is right")


@dataclass(frozen=True)
class Suspicion:
    """A finding from the source. Its fixes take long to work out, and are asked for only if it is shown."""

    finding: Finding
    propose: Callable[[], list[Fix]] = needs_a_run

    def with_fixes(self) -> Finding:
        fixes, declined, choices, _ = fixes_or_reason(self.propose)
        return replace(self.finding, fixes=fixes, declined=declined, choices=choices)
