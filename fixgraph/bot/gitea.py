"""Gitea, which ignores GitHub's filters and `draft` in silence."""

from collections.abc import Iterator, Sequence
from itertools import count

from fixgraph.bot.forge import Forge, Item, Listing

LABEL_COLOUR = "#ededed"


class Gitea(Forge):
    RIGHTS = (
        "The token needs the scope `write:repository`, and `write:issue` for labels. "
        "Its user needs write access to the repository."
    )

    def _listing(self) -> Listing[Item]:
        """`label` keeps the name of a deleted branch, and `ref` does not."""
        items = self._all(f"repos/{self.repo}/pulls", state="all", sort="oldest")
        own = [item for item in items if item["head"]["repo_id"] == item["base"]["repo_id"]]
        return Listing(
            from_branch=lambda branch: [item for item in own if item["head"]["label"] == branch],
            closed_into=lambda base: [item for item in own if (item["state"], item["base"]["ref"]) == ("closed", base)],
        )

    def _draft(self, title: str) -> Item:
        return {"title": f"WIP: {title}"}

    def _label(self, path: str, names: Sequence[str]) -> None:
        """By name, which finds an organisation's too. Gitea passes over an unknown one, where GitHub makes it."""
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
