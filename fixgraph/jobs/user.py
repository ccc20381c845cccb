"""Whoever has the last word on each edit."""

from typing import TYPE_CHECKING

from codemods.findings import Choice

if TYPE_CHECKING:
    from codemods.source.project import Project
    from fixgraph.report.model import Result

Answer = bool | Choice  # whether to keep the edit, or what to try instead
REFUSED = "you said no to its edit"


class Author:
    """One who is not there: every edit that holds is kept, and no choice is made."""

    has_quit = False

    def answer(self, project: "Project", result: "Result") -> Answer:
        """`result` has an edit, choices, or both."""
        return result.rewrite is not None
