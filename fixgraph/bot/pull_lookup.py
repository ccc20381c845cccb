"""Where things stand on the forge: the open pull request, the branch to use, and what people have declined."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from fixgraph.bot.branches import EMAIL, Branches, own_base
from fixgraph.bot.forges.forge import EARLIER_USERS, Forge, Pull
from fixgraph.bot.marker import LINE, FindingKey, Marker, marker_of


@dataclass(frozen=True)
class ForgeState:
    branch: str
    tip: str = ""  # empty if there is no such branch
    built_on: str = ""  # the base of the bot's commit, if that is all that the branch has
    pull: Pull | None = None  # the open one
    marker: Marker | None = None
    declined: Mapping[FindingKey, Pull] = field(default_factory=dict)

    @property
    def is_foreign(self) -> bool:
        """Whether the branch has somebody else's commit."""
        return bool(self.tip) and not self.built_on


def stable_name(base: str, path: str) -> str:
    """Jobs for different folders must not take each other's pull request for their own."""
    if path == ".":
        return f"fixgraph/{base}"
    digest = hashlib.sha256(path.encode(errors="replace")).hexdigest()[:6]
    return f"fixgraph/{base}-{re.sub(r'[^A-Za-z0-9_]+', '-', path)[:40].strip('-')}-{digest}"


def _names(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}--{number}" for number in count(2))


def _closed_by_a_person(pull: Pull) -> bool:
    return not (pull.is_open or pull.is_merged or ((marker := marker_of(pull)) and marker.withdrawn))


def _trusted(forge: Forge, branches: Branches, pulls: Iterable[Pull]) -> Iterator[Pull]:
    for pull in pulls:
        if forge.trusts(pull.author):
            yield pull
        elif LINE.search(pull.body) and not pull.is_merged:
            branches.announce(
                f"ignoring {pull.url}, as `{pull.author}` is not known to have write access. "
                f"If fixgraph opened it with an earlier token, name that user in {EARLIER_USERS}"
            )


def _of_other_jobs(forge: Forge, closed: Iterable[Pull]) -> Iterator[Pull]:
    """Their branches may have any name, and a description may only quote a marker."""
    for pull in closed:
        if LINE.search(pull.body) and not pull.is_merged and forge.has_commit_by(pull, EMAIL):
            yield pull


def look_up(forge: Forge, branches: Branches, stem: str, base: str) -> ForgeState:
    """A name is passed over only if it has had a pull request, so the first without one ends the history."""
    listing, history = forge.pulls(), {}
    for name in _names(stem):
        history[name] = listing.from_branch(name)
        if not history[name]:
            break
    own = {name: list(_trusted(forge, branches, pulls)) for name, pulls in history.items()}
    pulls = sorted((pull for pulls in own.values() for pull in pulls), key=lambda pull: pull.number)
    pull = next((pull for pull in reversed(pulls) if pull.is_open), None)
    marker = marker_of(pull) if pull else None
    numbers = {pull.number for pulls in history.values() for pull in pulls}
    others = _of_other_jobs(forge, (closed for closed in listing.closed_into(base) if closed.number not in numbers))
    earlier = *_trusted(forge, branches, others), *pulls
    refusals = [(closed, marker_of(closed)) for closed in filter(_closed_by_a_person, earlier)]
    reopened = marker.keys if marker else set()
    declined = {key: closed for closed, theirs in refusals if theirs for key in theirs.keys - reopened}
    tips = branches.tips()
    for name in [pull.branch] if pull else history:
        if not pull and any(theirs.is_open for theirs in history[name]):  # the forge would refuse a second
            continue
        # GitHub cannot reopen a pull request whose branch was replaced.
        if name in tips and not pull and any(map(_closed_by_a_person, own[name][-1:])):
            continue
        tip = branches.fetch(name) if name in tips else ""
        state = ForgeState(name, tip, tip and own_base(branches.git, tip), pull, marker, declined)
        if not state.is_foreign:
            break
    return state
