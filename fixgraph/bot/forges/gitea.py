"""Gitea, which ignores GitHub's filters and `draft` in silence."""

from collections.abc import Iterator, Sequence
from itertools import count

from fixgraph.bot.forges.client import Refused
from fixgraph.bot.forges.forge import DELETED_USER, WRITING, Forge, Item, Listing

LABEL_COLOUR = "#ededed"
ACTIONS_USER = "gitea-actions"  # nobody can register it


class Gitea(Forge):
    RIGHTS = (
        "The token needs the scope `write:repository`, and `write:issue` for labels. "
        "Its user needs write access to the repository."
    )

    def _listing(self) -> Listing[Item]:
        """`label` keeps the name of a deleted branch, and `ref` does not. It is empty for AGit, which has no branch."""
        items = self._all(f"repos/{self.repo}/pulls", state="all", sort="oldest")
        own = [item for item in items if item["head"]["repo_id"] == item["base"]["repo_id"] and item["head"]["label"]]
        return Listing(
            from_branch=lambda branch: [item for item in own if item["head"]["label"] == branch],
            closed_into=lambda base: [item for item in own if (item["state"], item["base"]["ref"]) == ("closed", base)],
        )

    def _may_push(self, user: str) -> bool:
        """The permission that Gitea tells leaves out what a team may do with the code alone."""
        if user == ACTIONS_USER or (permission := self._told_permission(user)) in WRITING:
            return True
        # It tells an admin about everybody, and anybody else about the token's own user.
        is_the_tokens = permission and not self._told_permission(DELETED_USER)
        return bool(is_the_tokens) or self._is_listed_as_a_writer(user)

    def _told_permission(self, user: str) -> str:
        try:
            return self._permission(user)
        except Refused as refusal:
            if refusal.status != 403:
                raise
            return ""

    def _is_listed_as_a_writer(self, user: str) -> bool:
        """Assignees are those who may write, and the members of any team that may read."""
        if all(one["login"] != user for one in self.client.call("GET", f"repos/{self.repo}/assignees")):
            return False
        try:
            teams = self.client.call("GET", f"repos/{self.repo}/teams")
        except Refused as refusal:
            return refusal.status == 405  # a person's repository has none
        return all((team["units_map"] or {}).get("repo.code") in WRITING for team in teams)

    def _draft(self, title: str) -> Item:
        return {"title": f"WIP: {title}"}

    def _label(self, path: str, names: Sequence[str]) -> None:
        """Adds labels by name, which finds an organisation's too. Gitea skips an unknown one; GitHub creates it."""
        known = {label["name"] for label in self.client.call("POST", path, {"labels": names})}
        if unknown := [name for name in names if name not in known]:
            self.client.call("POST", path, {"labels": list(map(self._find_or_make, unknown))})

    def _find_or_make(self, name: str) -> int:
        path = f"repos/{self.repo}/labels"

        def existing() -> Item | None:
            return next((label for label in self._all(path) if label["name"].lower() == name.lower()), None)

        return int((existing() or self.client.create(path, {"name": name, "color": LABEL_COLOUR}, existing))["id"])

    def _all(self, path: str, **query: str) -> Iterator[Item]:
        """Its links name the public address, which may not be the one in use, and a server may cap `limit` lower."""
        for page in count(1):
            if not (items := self.client.call("GET", path, **query, limit=50, page=page)):
                return
            yield from items
