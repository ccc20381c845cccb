"""Runs the plainest `check` lines without Typer, whose start takes longer than checking a small file."""

from pathlib import Path

from fixgraph.cli import terminal
from fixgraph.cli.terminal import Format
from fixgraph.commands import check
from fixgraph.project.settings import configured
from fixgraph.report.model import Report

SWITCHES = ("--all", "--force-exclude", "--no-cache")


def check_if_plain(arguments: list[str]) -> None:
    """Exits, or returns if the arguments are Typer's to read."""
    words, output_format = list(arguments), Format.TEXT
    if "--format" in words[:-1] and words[(position := words.index("--format")) + 1] in list(Format):
        output_format = Format(words.pop(position + 1))
        del words[position]
    paths = [word for word in words if word not in SWITCHES]
    if any(path.startswith("-") for path in paths):
        return
    include_possible, force_exclude, no_cache = (switch in words for switch in SWITCHES)

    def work() -> Report:
        options = configured(list(map(Path, paths)) or [Path()], force_exclude=force_exclude, cache=not no_cache)
        return check.check(options, include_possible, with_edits=output_format is Format.SARIF)

    terminal.finish(work, output_format)
