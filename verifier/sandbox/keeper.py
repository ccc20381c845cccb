"""The process that owns the runs and their scratch folder, and clears both away however fixgraph ends.

It learns of that end from its standard input, which the system closes even after a SIGKILL.
"""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import msgspec
import psutil

from verifier.exceptions import CannotRun
from verifier.sandbox.folders import remove
from verifier.sandbox.processes import Launch, Runs, try_mounts
from verifier.sandbox.supervisor.policy import Supervisor

PR_SET_CHILD_SUBREAPER = 36
PROGRAM = f"import sys; sys.path += sys.argv[1:]; import {__name__} as keeper; keeper.main()"


class Keeper:
    """fixgraph's end of the pipe."""

    def __init__(self) -> None:
        # Isolated, so that no module of the project's, and no backport in site-packages, comes before its own.
        folders = Path(__file__).parents[2], *(Path(str(package.__file__)).parents[1] for package in (psutil, msgspec))
        command = [sys.executable, "-I", "-S", "-c", PROGRAM, *map(str, folders)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self.asked = 0

    def ask(self, action: str, **arguments: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        self.asked += 1
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps([self.asked, action, arguments]).encode() + b"\n")
            self.process.stdin.flush()
        for line in self.process.stdout:
            number, result, error = json.loads(line)
            if number == self.asked:  # an earlier question may have been interrupted
                if error:
                    raise OSError(*error)
                return result
        raise CannotRun("the process that looks after the runs was killed")

    def close(self) -> None:
        self.process.communicate()


def main() -> None:
    if sys.platform == "linux":  # orphans come here, whatever session they have moved to
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    supervisor, folders = Supervisor(), []
    runs = Runs(supervisor)

    def make_folder(parent: str | None, prefix: str = "fixgraph-") -> str:
        folders.append(os.path.realpath(tempfile.mkdtemp(prefix=prefix, dir=parent)))
        return folders[-1]

    actions: dict[str, Any] = {
        "folder": make_folder,
        "try": try_mounts,
        "confine": supervisor.confine,
        "start": lambda launch: runs.start(msgspec.convert(launch, Launch)),
        "status": runs.status,
        "is_saving": runs.is_saving,
        "go_on": runs.go_on,
        "stop": runs.stop,
    }
    try:
        for line in sys.stdin.buffer:
            number, action, arguments = json.loads(line)
            try:
                reply = [number, actions[action](**arguments), None]
            except OSError as error:
                reply = [number, None, [error.errno, error.strerror, error.filename]]
            os.write(1, json.dumps(reply).encode() + b"\n")
    except (BrokenPipeError, json.JSONDecodeError):  # fixgraph died in the middle of a question
        pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        runs.close()
        for folder in folders:
            remove(Path(folder))
    os._exit(0)  # fixgraph waits for this, and Python's own ending takes longer than the rest
