"""Where the command line prints: the report, the errors and the progress."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from rich.console import Console

from codemods.source.project import Project
from fixgraph.errors import FixgraphError
from fixgraph.project.files import room_for_deep_code, shown
from fixgraph.project.options import Tell
from fixgraph.report import text_format
from fixgraph.report.escaping import inert
from fixgraph.report.model import Report


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"
    GITHUB = "github"


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def console(stderr: bool) -> Console:
    """Rich alone would leave bold text on under NO_COLOR."""
    is_plain = bool(os.environ.get("NO_COLOR"))
    return Console(stderr=stderr, soft_wrap=True, highlight=False, color_system=None if is_plain else "auto")


@contextlib.contextmanager
def progress_shown() -> Iterator[tuple[Tell, Tell]]:
    """Gives the means to announce a command, and to tell the progress."""
    errors = console(stderr=True)
    with errors.status("reading the source") as status:  # shows only on a terminal

        def progress(doing: str) -> None:
            """No text takes the spinner away, which would draw over a question."""
            status.update(text_format.line(doing))
            (status.start if doing else status.stop)()

        yield lambda message: errors.print(text_format.line(message)), progress


@contextlib.contextmanager
def changes_told() -> Iterator[Callable[[Mapping[Path, bytes]], None]]:
    """Gives the means to say what is about to be written. An interruption from then on lists what was."""
    files: dict[Path, bytes] = {}
    try:
        yield files.update
    except (KeyboardInterrupt, SystemExit) as ending:
        if files and getattr(ending, "code", None) not in (0, 1, 2):
            changed = ", ".join(shown(path) for path in files if path.is_file() and path.read_bytes() == files[path])
            outcome = f"the fix was written to {changed}" if changed else "nothing was written"
            console(stderr=True).print(text_format.line(outcome, "interrupted: "))
        raise


def finish(
    work: Callable[[], Report], output_format: Format, dry_run: bool = False, previews: bool = False
) -> NoReturn:
    try:
        report = work()
    except FixgraphError as error:
        report = Report(Project([]), errors=[str(error)])
    except Exception as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(origin.filename).name}:{origin.lineno}"
        report = Report(Project([]), errors=[f"fixgraph itself failed: {error!r}, at {place}. Please report that."])
    end(report, output_format, dry_run, previews)


def end(report: Report, output_format: Format, dry_run: bool = False, previews: bool = False) -> NoReturn:
    try:
        with room_for_deep_code():  # SARIF's fixes are made only now
            _show(report, output_format, dry_run, previews)
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the last flush would fail too
        if not isinstance(error, BrokenPipeError):
            print(f"error: cannot print the report: {error.strerror}", file=sys.stderr)
            sys.exit(2)
    sys.exit(report.exit_code)


def _show(report: Report, output_format: Format, dry_run: bool, previews: bool) -> None:
    if output_format is not Format.TEXT:
        if rendered := import_module(f"fixgraph.report.{output_format}_format").render(report):
            print(rendered)
    elif previews:
        _preview(report)
    else:
        is_piped = dry_run and not sys.stdout.isatty()
        screen = console(stderr=is_piped)
        for line in text_format.render(report, with_diffs=dry_run and not is_piped):
            screen.print(line)
        if is_piped:
            sys.stdout.buffer.write(report.diff)
    for message in report.errors:
        console(stderr=True).print(text_format.line(message, "error: ", "red"))


def _preview(report: Report) -> None:
    """stdout has the pull request alone."""
    for line in text_format.render(report):
        console(stderr=True).print(line)
    if (pull := report.pull_request) and pull.title:
        print(inert(f"Branch: {pull.branch}\nBase: {pull.base}\nTitle: {pull.title}\n\n{pull.body}"))


def require_room_for_page(file: Path) -> None:
    """Before the runs, which may take long. A forgotten FILE would make the first PATH the page."""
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
