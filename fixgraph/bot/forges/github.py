"""github.com and GitHub Enterprise Server."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import ClassVar

from fixgraph.bot.forges.client import Refused
from fixgraph.bot.forges.forge import WRITING, Forge, Item, Listing

MOST_CLOSED = 500  # a large repository's whole history would use up the rate limit


class GitHub(Forge):
    HEADERS: ClassVar = {"Accept": "application/vnd.github+json"}
    RIGHTS = (
        "The token needs `contents: write` and `pull-requests: write`; in a workflow, set them under `permissions`."
    )

    def _listing(self) -> Listing[Item]:
        return Listing(self._from_branch, self._closed_into)

    def _from_branch(self, branch: str) -> list[Item]:
        items = self._all(f"repos/{self.repo}/pulls", state="all", head=f"{self._owner}:{branch}")
        return [item for item in items if item["head"]["ref"] == branch and not _is_from_a_fork(item)]

    def _closed_into(self, base: str) -> list[Item]:
        latest = {"state": "closed", "base": base, "sort": "updated", "direction": "desc"}
        items = islice(self._all(f"repos/{self.repo}/pulls", **latest), MOST_CLOSED)
        return [item for item in items if item["base"]["ref"] == base and not _is_from_a_fork(item)]

    def _all(self, path: str, **query: str) -> Iterator[Item]:
        return self.client.pages(path, **query, per_page=100)

    def _may_push(self, user: str) -> bool:
        """An app is no collaborator. It opens pull requests only where an admin has given it the right."""
        return user.endswith("[bot]") or self._permission(user) in WRITING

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
        if "permission to create labels" in refusal.reason or (
            refusal.status == 403 and refusal.response.url.path.endswith("/labels")
        ):
            return "A new label needs `issues: write`. Give the token that, or create the label yourself."
        if refusal.status == 422 and "draft" in refusal.reason.lower():
            return "Leave out --draft."
        return super()._advice(refusal)


def _is_from_a_fork(item: Item) -> bool:
    """A fork may have the same owner, and a deleted one is null."""
    return not item["head"]["repo"] or item["head"]["repo"]["id"] != item["base"]["repo"]["id"]
