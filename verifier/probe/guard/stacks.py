"""Says which of the program's lines led to a call that was denied, also where native code or a child made it.

The supervisor sends SIGURG, which a process ignores by default, and `faulthandler` writes the stack.
"""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import os
import signal
from typing import Any

from ..instrument.imports import after_import

HUB_DUMP = "hub-stacks"


def dump_file(traces: str, process: int) -> str:
    return os.path.join(traces, f"{process}.stacks")


def dump_when_asked(traces: str) -> None:
    def register() -> None:
        with contextlib.suppress(FileNotFoundError):  # the run is over
            file = os.open(dump_file(traces, os.getpid()), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            faulthandler.register(signal.SIGURG, file, all_threads=False)

    register()
    os.register_at_fork(after_in_child=register)


def dump_on_hub_errors(traces: str) -> None:
    """Hugging Face's libraries are told that they are offline, so they make no call that could be denied."""

    def watch(errors: Any) -> None:
        for name in ("OfflineModeIsEnabled", "LocalEntryNotFoundError"):
            if kind := getattr(errors, name, None):
                kind.__init__ = functools.partialmethod(dump, kind.__init__)

    def dump(error: Exception, original: Any, *args: Any, **kwargs: Any) -> None:
        with open(os.path.join(traces, HUB_DUMP), "a") as file:
            faulthandler.dump_traceback(file, all_threads=False)
        original(error, *args, **kwargs)

    after_import({"huggingface_hub.errors": watch})
