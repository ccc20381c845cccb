"""Gitea, which ignores GitHub's filters and `draft` in silence."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from fixgraph.bot.forge import Forge, Item, Pull

DRAFT = re.compile(r"(WIP:|\[WIP\]) *", re.IGNORECASE)
LABEL_COLOUR = "#ededed"


class Gitea(Forge):
    RIGHTS = (
        "The token needs the scope `write:repository`, and `write:issue` for labels. "
        "Its user needs write access to the repository."
    )

    def describe(self, pull: Pull, title: str, body: str) -> None:
        draft = DRAFT.match(pull.title)
        super().describe(pull, (draft[0] if draft else "") + title, body)

    def _listing(self) -> Callable[[str], list[Item]]:
        """`label` keeps the name of a deleted branch, and `ref` does not."""
        items = self._all(f"repos/{self.repo}/pulls", state="all", sort="oldest")
        own = [item for item in items if item["head"]["repo_id"] == item["base"]["repo_id"]]
        return lambda branch: [item for item in own if item["head"]["label"] == branch]

    def _draft(self, title: str) -> Item:
        return {"title": f"WIP: {title}"}

    def _labels(self, names: Sequence[str]) -> list[int]:
        """A missing one is made, as GitHub does it."""
        path = f"repos/{self.repo}/labels"

        def find_or_make(name: str) -> int:
            def existing() -> Item | None:
                return next((label for label in self._all(path) if label["name"].lower() == name.lower()), None)

            return int((existing() or self.client.create(path, {"name": name, "color": LABEL_COLOUR}, existing))["id"])

        return list(map(find_or_make, names))

    def _all(self, path: str, **query: str) -> Iterator[Item]:
        """Its links name the public address, which may not be the one in use, and a server may cap `limit` lower."""
        for page in count(1):
            if not (items := self.client.call("GET", path, **query, limit=50, page=page)):
                return
            yield from items
