"""github.com and GitHub Enterprise Server."""

from collections.abc import Sequence
from itertools import islice
from typing import ClassVar

from fixgraph.bot.client import Refused
from fixgraph.bot.forge import Forge, Item, Listing

MOST_CLOSED = 500  # a large repository's whole history would use up the rate limit


class GitHub(Forge):
    HEADERS: ClassVar = {"Accept": "application/vnd.github+json"}
    RIGHTS = (
        "The token needs `contents: write` and `pull-requests: write`; in a workflow, set them under `permissions`."
    )

    def _listing(self) -> Listing[Item]:
        return Listing(self._from_branch, self._closed_into)

    def _from_branch(self, branch: str) -> list[Item]:
        items = self.client.pages(f"repos/{self.repo}/pulls", state="all", head=f"{self._owner}:{branch}", per_page=100)
        return [item for item in items if item["head"]["ref"] == branch]

    def _closed_into(self, base: str) -> list[Item]:
        latest = {"state": "closed", "base": base, "sort": "updated", "direction": "desc"}
        items = islice(self.client.pages(f"repos/{self.repo}/pulls", **latest, per_page=100), MOST_CLOSED)
        own = (item for item in items if (item["head"]["label"] or "").startswith(f"{self._owner}:"))
        return [item for item in own if item["base"]["ref"] == base]

    @property
    def _owner(self) -> str:
        return self.repo.split("/")[0]

    def _draft(self, title: str) -> Item:
        return {"draft": True}

    def _label(self, path: str, names: Sequence[str]) -> None:
        self.client.call("POST", path, {"labels": names})

    def _advice(self, refusal: Refused) -> str:
        if "not permitted to create" in refusal.reason:
            return (
                "Under Settings > Actions > General, switch on "
                '"Allow GitHub Actions to create and approve pull requests".'
            )
        if refusal.status == 422 and "draft" in refusal.reason.lower():
            return "Leave out --draft."
        return super()._advice(refusal)
