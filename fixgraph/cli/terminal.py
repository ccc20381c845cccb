"""Prints the report in the format that was asked for, and ends the process with its exit code."""

import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from codemods.source.project import Project
from fixgraph.cli.console_user import console
from fixgraph.errors import FixgraphError
from fixgraph.project.files import room_for_deep_code
from fixgraph.report import text_format
from fixgraph.report.escaping import inert
from fixgraph.report.model import Report


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"
    GITHUB = "github"


@dataclass(frozen=True)
class Display:
    format: Format = Format.TEXT
    verbose: bool = False
    pipes_the_diff: bool = False  # if stdout is no terminal
    previews: bool = False  # a pull request


def finish(work: Callable[[], Report], display: Display) -> NoReturn:
    try:
        report = work()
    except Exception as error:
        report = reported(error)
    end(report, display)


def reported(error: Exception) -> Report:
    if isinstance(error, FixgraphError):
        return Report(Project([]), errors=[str(error)])
    origin = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(origin.filename).name}:{origin.lineno}"
    return Report(Project([]), errors=[f"fixgraph itself failed: {error!r}, at {place}. Please report that."])


def end(report: Report, display: Display) -> NoReturn:
    try:
        with room_for_deep_code():  # SARIF's fixes are made only now
            _show(report, display)
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the last flush would fail too
        if not isinstance(error, BrokenPipeError):
            print(f"error: cannot print the report: {error.strerror}", file=sys.stderr)
            sys.exit(2)
    sys.exit(report.exit_code)


def _show(report: Report, display: Display) -> None:
    if display.format is not Format.TEXT:
        if rendered := import_module(f"fixgraph.report.{display.format}_format").render(report):
            print(rendered)
    else:
        is_piped = display.pipes_the_diff and not sys.stdout.isatty()
        screen = console(stderr=is_piped or display.previews)  # stdout then has the patch or the pull request alone
        for line in text_format.render(report, display.verbose):
            screen.print(line)
        if is_piped:
            sys.stdout.buffer.write(report.diff)
        if display.previews and (pull := report.pull_request) and pull.title:
            print(inert(f"Branch: {pull.branch}\nBase: {pull.base}\nTitle: {pull.title}\n\n{pull.body}"))
    for message in report.errors:
        console(stderr=True).print(text_format.line(message, "error: ", "red"))


def require_room_for_page(file: Path) -> None:
    """Fails before the runs, which may take long. A forgotten FILE would make the first PATH the page."""
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise FixgraphError(f"--html {file}: give a file that ends in .html")
    if not os.access(file if file.exists() else file.parent, os.W_OK):
        raise FixgraphError(f"--html {file}: cannot write there; the folder is missing or read-only")


def save_page(report: Report, file: Path) -> None:
    from fixgraph.report import html_format

    try:
        file.write_text(html_format.render(report), "utf-8")
        report.notes.append(f"the page is in {file}")
    except OSError as error:
        report.errors.append(f"--html {file}: cannot write there: {error.strerror}")
