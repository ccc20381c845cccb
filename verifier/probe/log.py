"""Writes the trace: one JSON event a line, one file a process."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import time
from typing import Any, NoReturn

POLL_SECONDS = 0.2


class Log:
    def __init__(self, folder: str) -> None:
        self.folder, self.host = folder, socket.gethostname()
        self.said: dict[Any, Any] = {}
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.said.clear)  # the child has a file of its own

    def _path(self, suffix: str) -> str:
        return os.path.join(self.folder, f"{self.host}-{os.getpid()}.{suffix}")

    def write(self, event: str, **fields: Any) -> None:
        # Opened for each event, so that a forked worker gets its own file and a crash loses nothing.
        with open(self._path("jsonl"), "a", encoding="utf-8") as file:
            file.write(json.dumps({"event": event, **fields}) + "\n")

    def write_if_new(self, subject: Any, event: str, **fields: Any) -> None:
        """Unless it is what the trace last said about the subject."""
        if self.said.get((event, subject)) != fields:
            self.said[event, subject] = fields
            self.write(event, **fields)

    def halt(self, why: str, ranks: int) -> NoReturn:
        """Stands still. An exception could be caught, and a rank that left would make the others fail."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self.mark(why, ranks)
        self.leave_with_the_run()

    def mark(self, why: str, ranks: int) -> None:
        open(self._path(f"{ranks}.{why}.halted"), "w").close()

    def leave_with_the_run(self) -> NoReturn:
        """On another machine fixgraph cannot end this process, but it removes the folder."""
        while os.path.exists(os.path.join(self.folder, "plan.json")):
            time.sleep(POLL_SECONDS)
        os._exit(0)
