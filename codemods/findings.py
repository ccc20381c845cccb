"""What a rule says: a finding, with its candidate fixes or the reason that it has none."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

from codemods.source.file import Source
from verifier.record import Label, Place


@dataclass(frozen=True)
class Edit:
    source: Source
    make: Callable[[Any], object]  # takes the `rewriting.editor.Editor` of that file


Edits = tuple[Edit, ...]


class Confidence(StrEnum):
    OBSERVED = "observed"
    LIKELY = "likely"
    POSSIBLE = "possible"


@dataclass(frozen=True)
class Rebinding:
    """The statement that starts on `line` now rebinds, or returns, what it used to write to."""

    line: int
    target: str
    returns: bool = False


@dataclass(frozen=True)
class Fix:
    edits: Edits
    safe: bool = False  # the source alone shows that it keeps the meaning
    repeats_forward: bool = False
    rebinding: Rebinding | None = None
    notes: tuple[str, ...] = ()
    meaning: str = ""  # "constant" or "restarted", where the notes tell the user which it is
    is_chosen: bool = False  # by the user, so it may give something up
    veto: str = ""  # what code that did not run has against it. It is then only suggested


Fixes = Iterable[Fix]  # best first. A generator of them may raise `Decline`


class Decline(Exception):
    """There is no right edit that the rule can make. The message is the reason."""

    def __init__(self, reason: str, *choices: "Choice") -> None:
        super().__init__(reason)
        self.choices = choices


def in_turn(*proposals: Fixes) -> Iterator[Fix]:
    """The fixes of each proposal. With none at all, the first reason is raised."""
    reasons, has_any = [], False
    for proposal in proposals:
        try:
            for fix in (fix for fix in proposal if fix.edits):
                has_any = True
                yield fix
        except Decline as reason:
            reasons.append(reason)
    if reasons and not has_any:
        raise reasons[0]


def possible(fixes: Fixes) -> list[Fix]:
    with contextlib.suppress(Decline):
        return [fix for fix in in_turn(fixes) if not fix.veto]
    return []


def amended(fixes: Fixes, *notes: str, veto: str = "", meaning: str = "") -> Iterator[Fix]:
    for fix in fixes:
        yield replace(fix, notes=(*notes, *fix.notes), veto=fix.veto or veto, meaning=meaning or fix.meaning)


@dataclass(frozen=True)
class Choice:
    """One of several edits that each train differently."""

    effect: str
    name: str = ""  # by which `--state` picks it
    fixes: tuple[Fix, ...] = ()  # with none, the author makes it by hand

    def made_by(self, fixes: Fixes, note: str = "") -> "Choice":
        noted = amended(possible(fixes), note or f"you chose to {self.effect}")
        return replace(self, fixes=tuple(replace(fix, is_chosen=True) for fix in noted))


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

    def with_fixes(self, fixes: Fixes) -> "Finding":
        try:
            found = list(in_turn(fixes))
        except Decline as reason:
            return replace(self, declined=str(reason), choices=reason.choices)
        if allowed := tuple(fix for fix in found if not fix.veto):
            return replace(self, fixes=allowed)
        return replace(self, declined=found[0].veto, suggested=found[0]) if found else self


def observed(rule: str, message: str, at: Label, labels: Iterable[Label], fixes: Fixes) -> Finding:
    return Finding(rule, message, Confidence.OBSERVED, at, tuple(labels)).with_fixes(fixes)


class Suspicion(NamedTuple):
    """A finding from the source. Its fixes take long to work out, so a generator does that if it is shown."""

    finding: Finding
    fixes: Fixes = ()


def listed(names: list[str]) -> str:
    return f"`{names[0]}`" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
