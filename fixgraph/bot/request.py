"""What the user has asked of the bot, apart from how the program is run."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class ForgeKind(StrEnum):
    GITHUB = "github"
    GITEA = "gitea"


@dataclass(frozen=True)
class Request:
    forge: ForgeKind | None = None
    api_url: str | None = None
    repo: str | None = None
    base: str | None = None
    branch: str | None = None
    labels: Sequence[str] = ()
    draft: bool = False
    dry_run: bool = False
