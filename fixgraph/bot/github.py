"""github.com and GitHub Enterprise Server."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from fixgraph.bot.client import Refused
from fixgraph.bot.forge import Forge, Item


class GitHub(Forge):
    HEADERS: ClassVar = {"Accept": "application/vnd.github+json"}
    RIGHTS = (
        "The token needs `contents: write` and `pull-requests: write`; in a workflow, set them under `permissions`."
    )

    def _listing(self) -> Callable[[str], list[Item]]:
        def items_from(branch: str) -> list[Item]:
            head = f"{self.repo.split('/')[0]}:{branch}"
            items = self.client.pages(f"repos/{self.repo}/pulls", state="all", head=head, per_page=100)
            return [item for item in items if item["head"]["ref"] == branch]

        return items_from

    def _draft(self, title: str) -> Item:
        return {"draft": True}

    def _labels(self, names: Sequence[str]) -> Sequence[str]:
        return names

    def _advice(self, refusal: Refused) -> str:
        if "not permitted to create" in refusal.reason:
            return (
                "Under Settings > Actions > General, switch on "
                '"Allow GitHub Actions to create and approve pull requests".'
            )
        if refusal.status == 422 and "draft" in refusal.reason.lower():
            return "Leave out --draft."
        return super()._advice(refusal)
