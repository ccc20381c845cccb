"""Tells the user of the command line what is under way, on stderr."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from rich.console import Console

from fixgraph.jobs.user import User
from fixgraph.project.files import shown
from fixgraph.report.text_format import line


def console(stderr: bool) -> Console:
    """Rich alone would leave bold text on under NO_COLOR."""
    is_plain = bool(os.environ.get("NO_COLOR"))
    return Console(stderr=stderr, soft_wrap=True, highlight=False, color_system=None if is_plain else "auto")


class ConsoleUser(User):
    """Sees a spinner on a terminal, and plain lines in a log."""

    def __init__(self) -> None:
        self.console = console(stderr=True)
        self.spinner = self.console.status("")
        self.written: dict[Path, bytes] = {}

    def announce(self, message: str) -> None:
        self.console.print(line(message))

    def progress(self, doing: str) -> None:
        if not doing:
            self.spinner.stop()
        elif self.console.is_interactive:
            self.spinner.update(line(doing))
            self.spinner.start()
        else:
            self.announce(doing)

    def about_to_write(self, files: Mapping[Path, bytes]) -> None:
        self.written |= files

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        if self.console.is_interactive:
            self.progress("reading the source")
        try:
            yield
        finally:
            self.progress("")

    @contextlib.contextmanager
    def told_of_interruptions(self) -> Iterator[None]:
        """Once the writing has begun, an interruption lists the files that have changed."""
        try:
            yield
        except (KeyboardInterrupt, SystemExit) as ending:
            if self.written and getattr(ending, "code", None) not in (0, 1, 2):
                changed = [
                    shown(path) for path, data in self.written.items() if path.is_file() and path.read_bytes() == data
                ]
                outcome = f"the fix was written to {', '.join(changed)}" if changed else "nothing was written"
                self.console.print(line(outcome, "interrupted: "))
            raise
