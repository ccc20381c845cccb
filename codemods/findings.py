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
    OBSERVED = "observed"  # in a run
    LIKELY = "likely"  # from the source
    POSSIBLE = "possible"  # it depends on what the source does not show, so only `check --all` reports it


@dataclass(frozen=True)
class ReboundWrite:
    """The statement that starts on `line` now rebinds, or returns, what it used to write to."""

    line: int
    target: str
    returns: bool = False


@dataclass(frozen=True)
class Fix:
    edits: Edits
    safe: bool = False  # the source alone shows that it keeps the program's meaning
    repeats_forward: bool = False
    rebinding: ReboundWrite | None = None
    notes: tuple[str, ...] = ()
    meaning: str = ""  # "constant" or "restarted", where the notes tell the user which it is
    is_chosen: bool = False  # the user chose it, so it may change what the program computes
    veto: str = ""  # why code that did not run forbids it; a vetoed fix is only suggested


Fixes = Iterable[Fix]  # best first. A generator of them may raise `Decline`


class Decline(Exception):
    """There is no right edit that the rule can make. The message is the reason."""

    def __init__(self, reason: str, *choices: "Choice") -> None:
        super().__init__(reason)
        self.choices = choices


def chain_fixes(*proposals: Fixes) -> Iterator[Fix]:
    """The fixes of all proposals, in order. If there are none, the first `Decline` is raised again."""
    reasons, has_any = [], False
    for proposal in proposals:
        try:
            for fix in (fix for fix in proposal if fix.edits):
                has_any = True
                yield fix
        except Decline as reason:
            reasons.append((str(reason), reason.choices))  # the exception itself would form a cycle with this frame
    if reasons and not has_any:
        raise Decline(reasons[0][0], *reasons[0][1])


def allowed_fixes(fixes: Fixes) -> list[Fix]:
    """The fixes that have no veto. A `Decline` gives none."""
    with contextlib.suppress(Decline):
        return [fix for fix in chain_fixes(fixes) if not fix.veto]
    return []


def annotated(fixes: Fixes, *notes: str, veto: str = "", meaning: str = "") -> Iterator[Fix]:
    for fix in fixes:
        yield replace(fix, notes=(*notes, *fix.notes), veto=fix.veto or veto, meaning=meaning or fix.meaning)


@dataclass(frozen=True)
class Choice:
    """One of several edits that each train differently."""

    effect: str
    name: str = ""  # what `--state` calls it
    fixes: tuple[Fix, ...] = ()  # if empty, the author has to make the edit

    @property
    def is_selectable(self) -> bool:
        """Whether it has an edit that its name picks."""
        return bool(self.name and self.fixes)

    def made_by(self, fixes: Fixes, note: str = "") -> "Choice":
        noted = annotated(allowed_fixes(fixes), note or f"you chose to {self.effect}")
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
    is_silenced: bool = False  # the user has silenced it, although a run has shown it

    @property
    def places(self) -> tuple[Place, ...]:
        return tuple(label.place for label in (self.at, *self.labels))

    def with_fixes(self, fixes: Fixes) -> "Finding":
        try:
            found = list(chain_fixes(fixes))
        except Decline as reason:
            return replace(self, declined=str(reason), choices=reason.choices)
        if allowed := tuple(fix for fix in found if not fix.veto):
            return replace(self, fixes=allowed)
        return replace(self, declined=found[0].veto, suggested=found[0]) if found else self


def observed(rule: str, message: str, at: Label, labels: Iterable[Label], fixes: Fixes) -> Finding:
    """The finding for a fault that a run has shown."""
    return Finding(rule, message, Confidence.OBSERVED, at, tuple(labels)).with_fixes(fixes)


class StaticFinding(NamedTuple):
    """A finding from the source alone. Fixes are slow to work out, so pass a generator: it runs only if needed."""

    finding: Finding
    fixes: Fixes = ()


def listed(names: list[str]) -> str:
    """Names the first and counts the rest, for a message."""
    return f"`{names[0]}`" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
