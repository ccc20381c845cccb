"""The person who gave the command: what they are told while it works, and what they decide."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from codemods.findings import Choice
from codemods.source.project import Project
from fixgraph.report.model import Result

if TYPE_CHECKING:  # `check` has no use for the verifier, which is slow to import
    from verifier.plan import Plan
    from verifier.trace import Run

Decision = bool | Choice  # whether to keep the edit, or what to try instead
REFUSED = "you said no to its edit"


class User:
    """One who is not watching, as with the API: every verified edit is kept, and no choice is made."""

    has_quit = False

    def announce(self, message: str) -> None:
        """Something to know before the report comes, such as the command that is run."""

    def progress(self, doing: str) -> None:
        """What is under way. An empty text makes room for a question."""

    def has_run(self, plan: "Plan", run: "Run") -> None:
        """Is shown each run, and may end the work by raising."""

    def about_to_write(self, files: Mapping[Path, bytes]) -> None:
        """So that an interruption can say what has changed."""

    def decide(self, project: Project, result: Result) -> Decision:
        """`result` has an edit, choices, or both."""
        return result.rewrite is not None
