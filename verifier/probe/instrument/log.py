"""Writes the trace: one JSON event a line, one file a process."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import time
from dataclasses import dataclass
from typing import ClassVar, NoReturn

from ..schema.encoding import json_line
from ..schema.events import Event
from ..schema.run_plan import PLAN_FILE, Plan

POLL_SECONDS = 0.2


class Log:
    opened: ClassVar[list[Log]] = []  # this process's, unless it runs without the probe

    def __init__(self, folder: str) -> None:
        self.opened.append(self)
        self.folder, self.host = folder, socket.gethostname()
        self.latest: dict[tuple[type[Event], object], Event] = {}
        self.file: int | None = None
        self.history: list[Event] | None = None  # of the set-up, for the runs that start after it
        os.register_at_fork(after_in_child=self._start_a_file)

    def _start_a_file(self) -> None:
        self.latest.clear()
        self.file = None

    def _path(self, suffix: str) -> str:
        return os.path.join(self.folder, f"{self.host}-{os.getpid()}.{suffix}")

    def write(self, event: Event) -> None:
        if self.history is not None:
            self.history.append(event)
        if self.file is None:
            self.file = os.open(self._path("jsonl"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.write(self.file, json_line([type(event).__name__, event]))  # unbuffered, so that a crash loses nothing

    def write_if_new(self, event: Event, subject: object = None) -> None:
        """Skips an event that equals the last one of its kind about the same subject."""
        if self.latest.get((type(event), subject)) != event:
            self.latest[type(event), subject] = event
            self.write(event)

    def has_written(self, kind: type[Event], subject: object = None) -> bool:
        """Whether `write_if_new` has logged an event of this kind for the subject."""
        return (kind, subject) in self.latest

    def halt(self, why: str, ranks: int) -> NoReturn:
        """Blocks until the run is ended. An exception could be caught, and an exit would make the other ranks fail."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self.mark(why, ranks)
        self.exit_when_run_ends()

    def mark(self, why: str, ranks: int) -> None:
        open(self._path(f"{ranks}.{why}.halted"), "w").close()

    def exit_when_run_ends(self) -> NoReturn:
        """Exits once the trace folder is removed, since fixgraph cannot kill a process on another machine."""
        while os.path.exists(os.path.join(self.folder, PLAN_FILE)):
            time.sleep(POLL_SECONDS)
        os._exit(0)


@dataclass
class Progress:
    plan: Plan
    steps: int = 0  # that are complete
    backwards: int = 0  # that have finished
    is_light: bool = False  # the probe only counts passes and steps

    @property
    def recording(self) -> bool:
        return self.plan.records(self.steps + 1)
