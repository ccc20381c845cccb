"""What the bot needs of a forge. Both kinds share most of their API; github.py and gitea.py have the rest."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from fixgraph.bot.api_token import Token
from fixgraph.bot.forges.client import Client, Refused
from fixgraph.errors import FixgraphError

Item = dict[str, Any]
Entry = TypeVar("Entry")
EARLIER_USERS = "FIXGRAPH_EARLIER_USERS"
DELETED_USER = "ghost"  # on both forges
WRITING = ("write", "admin", "owner")


@dataclass(frozen=True)
class Pull:
    number: int
    url: str
    branch: str
    base: str
    title: str
    body: str
    labels: frozenset[str]
    is_open: bool
    is_merged: bool
    author: str


@dataclass(frozen=True)
class Listing(Generic[Entry]):
    """One look at the pull requests from this repository's own branches, which any reader can open."""

    from_branch: Callable[[str], list[Entry]]  # open or not, oldest first
    closed_into: Callable[[str], list[Entry]]


class Forge(ABC):
    HEADERS: ClassVar[dict[str, str]] = {}
    RIGHTS: ClassVar[str]  # how a token gets them

    def __init__(self, api: str, repo: str, token: Token, announce: Callable[[str], None]) -> None:
        """`repo` then has the name that the forge knows it by today."""
        self.repo, self.token = repo, token
        self._trusted = dict.fromkeys(os.environ.get(EARLIER_USERS, "").lower().replace(",", " ").split(), True)
        self.client = Client(api, {"Authorization": f"Bearer {token.value}", **self.HEADERS}, announce)
        with self._explained():
            about = self.client.call("GET", f"repos/{repo}")
            self.repo, self.default_branch = str(about["full_name"]), str(about["default_branch"])

    def pulls(self) -> Listing[Pull]:
        with self._explained():
            items = self._listing()

        def from_branch(branch: str) -> list[Pull]:
            with self._explained():
                return sorted((_pull(item, branch) for item in items.from_branch(branch)), key=lambda pull: pull.number)

        def closed_into(base: str) -> list[Pull]:
            with self._explained():
                return [_pull(item, item["head"]["ref"]) for item in items.closed_into(base)]

        return Listing(from_branch, closed_into)

    def trusts(self, author: str) -> bool:
        """Whether the account may push. A workflow's token cannot ask whose it is, and an earlier token counts too."""
        if author.lower() not in self._trusted:
            with self._explained():
                self._trusted[author.lower()] = self._may_push(author)
        return self._trusted[author.lower()]

    def has_commit_by(self, pull: Pull, email: str) -> bool:
        with self._explained():
            commits = self._all(f"repos/{self.repo}/pulls/{pull.number}/commits")
            return any((item["commit"]["author"] or {}).get("email") == email for item in commits)

    def open(self, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        """Opens a pull request, or finds the one that is open already."""

        def existing() -> Item | None:
            items = self._listing().from_branch(branch)
            return next((item for item in items if item["state"] == "open" and self.trusts(_author(item))), None)

        fields = {"head": branch, "base": base, "title": title, "body": body} | (self._draft(title) if draft else {})
        with self._explained():
            return _pull(self.client.create(f"repos/{self.repo}/pulls", fields, existing), branch)

    def again(self, pull: Pull) -> Pull:
        """Reads the pull request again, as it is now."""
        with self._explained():
            return _pull(self.client.call("GET", f"repos/{self.repo}/pulls/{pull.number}"), pull.branch)

    def describe(self, pull: Pull, title: str, body: str) -> None:
        self._edit(pull, title=title, body=body)

    def close(self, pull: Pull, body: str) -> None:
        self._edit(pull, body=body, state="closed")

    def label(self, pull: Pull, names: Sequence[str]) -> None:
        with self._explained():
            self._label(f"repos/{self.repo}/issues/{pull.number}/labels", names)

    @abstractmethod
    def _listing(self) -> Listing[Item]: ...

    @abstractmethod
    def _all(self, path: str, **query: str) -> Iterator[Item]: ...

    @abstractmethod
    def _may_push(self, user: str) -> bool: ...

    @abstractmethod
    def _draft(self, title: str) -> Item: ...

    @abstractmethod
    def _label(self, path: str, names: Sequence[str]) -> None: ...

    def _permission(self, user: str) -> str:
        try:
            return str(self.client.call("GET", f"repos/{self.repo}/collaborators/{user}/permission")["permission"])
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return "none"

    def _advice(self, refusal: Refused) -> str:
        return {
            401: f"The token in {self.token.variable} is wrong or has expired, or it is for another forge.",
            403: self.RIGHTS,
            404: f"Check --repo and --api-url, that {self.repo} takes pull requests, and that the token may see it.",
        }.get(refusal.status, "")

    def _edit(self, pull: Pull, **fields: str) -> None:
        with self._explained():
            self.client.call("PATCH", f"repos/{self.repo}/pulls/{pull.number}", fields)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            raise FixgraphError(f"{refusal}. {self._advice(refusal)}".strip()) from refusal
        except (KeyError, TypeError) as error:
            api = self.client.http.base_url
            raise FixgraphError(f"{api} does not answer as {type(self).__name__} does; check --forge") from error


def _author(item: Item) -> str:
    return str(item["user"]["login"]) if item["user"] else DELETED_USER


def _pull(item: Item, branch: str) -> Pull:
    return Pull(
        number=item["number"],
        url=item["html_url"],
        branch=branch,
        base=item["base"]["ref"],
        title=item["title"],
        body=item["body"] or "",
        labels=frozenset(label["name"].lower() for label in item.get("labels") or ()),
        is_open=item["state"] == "open",
        is_merged=bool(item.get("merged_at")),
        author=_author(item),
    )
