"""Writes the trace: one JSON event a line, one file a process."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from typing import Any, NoReturn


class Log:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def write(self, event: str, **fields: Any) -> None:
        # Opened for each event, so that a forked worker gets its own file and a crash loses nothing.
        with open(os.path.join(self.folder, f"{os.getpid()}.jsonl"), "a", encoding="utf-8") as file:
            file.write(json.dumps({"event": event, **fields}) + "\n")

    def stop(self) -> NoReturn:
        """Ends the process where it stands: an exception could be caught, or start a long clean-up."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        open(os.path.join(self.folder, "stopped"), "w").close()
        os._exit(0)
