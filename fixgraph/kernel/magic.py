"""The part of `%fixgraph` that lives in the kernel: the hint under an error, and the display of the worker's answer."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from fixgraph.kernel.session import CellError, KernelSession, session_of

# Parts of the probe's patterns. That package is not imported here, as the user may have a `verifier` of their own.
KNOWN_ERRORS = re.compile(
    "graph a second time|modified by an inplace|modified inplace|used in an in-place|does not have a grad_fn"
    "|optimize a non-leaf|empty parameter list|finished reduction|on Tensor that requires grad|the deepcopy protocol"
    "|Inference tensors cannot|update to inference tensor|functions with out="
)
HINT = "fixgraph knows this error. To repair it, run %fixgraph in a new cell."
WORKER = "import sys; sys.path.insert(0, sys.argv[1]); from fixgraph.kernel.worker import main; main(int(sys.argv[2]))"
COLOURS = ("FORCE_COLOR", "CLICOLOR_FORCE")  # which a kernel sets, and the runs' tracebacks must not have


@dataclass(frozen=True)
class Answer:
    text: str
    html: str
    new_cell: str = ""
    unwritten: bytes = b""  # edits to files, which `--write` hands back to a worker


@dataclass(frozen=True)
class MagicCall:
    line: str
    session: KernelSession
    unwritten: bytes


class StatusLine:
    def __init__(self, shell: Any) -> None:
        self.shell, self.start, self.doing = shell, time.monotonic(), ""
        self.transient = {"display_id": os.urandom(8).hex()}
        self.show("reading the cells")

    def show(self, doing: str) -> None:
        if doing != self.doing or hasattr(self.shell, "kernel"):  # a terminal prints each update
            text = f"fixgraph: {doing} ({time.monotonic() - self.start:.0f} s)"
            self.shell.display_pub.publish({"text/plain": text}, transient=self.transient, update=bool(self.doing))
        self.doing = doing


class Magic:
    def __init__(self, shell: Any) -> None:
        self.shell, self.unwritten = shell, b""
        self.outcomes: dict[int, CellError | None] = {}

    def load(self) -> None:
        self.shell.events.register("post_run_cell", self.after_cell)
        self.shell.register_magic_function(self.fixgraph, "line", "fixgraph")

    def unload(self) -> None:
        self.shell.events.unregister("post_run_cell", self.after_cell)
        del self.shell.magics_manager.magics["line"]["fixgraph"]

    def after_cell(self, result: Any) -> None:
        error = result and (result.error_in_exec or result.error_before_exec)
        if result and result.info.store_history:
            self.outcomes[result.execution_count] = None if error is None else CellError.of(error)
        if isinstance(error, RuntimeError | ValueError) and KNOWN_ERRORS.search(str(error)):
            print(HINT)

    def fixgraph(self, line: str) -> None:
        """Repair the autograd error of the cell that has just failed. `%fixgraph --help` lists the flags."""
        call, status = MagicCall(line, session_of(self.shell, self.outcomes), self.unwritten), StatusLine(self.shell)
        try:
            with _worker(call) as worker:
                while not isinstance(heard := worker.recv() if worker.poll(1) else status.doing, Answer):
                    status.show(heard)
        except KeyboardInterrupt:
            return status.show("interrupted, and the runs have ended")
        except ChildProcessError as error:
            return status.show(f"error: fixgraph itself failed: {error}")
        status.show("done")
        self.shell.display_pub.publish({"text/plain": heard.text, "text/html": heard.html})
        self.unwritten = heard.unwritten
        if heard.new_cell:
            self.shell.set_next_input(heard.new_cell)
        return None


@contextlib.contextmanager
def _worker(call: MagicCall) -> Iterator[Connection]:
    """It ends its runs once the connection closes, also if the kernel is killed."""
    ours, theirs = Pipe()
    command = [sys.executable, "-P", "-c", WORKER, str(Path(__file__).parents[2]), str(theirs.fileno())]
    environment = {name: value for name, value in os.environ.items() if name not in COLOURS}
    with tempfile.TemporaryFile() as output:
        with theirs:
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            with ours:
                ours.send(call)
                yield ours
        except (EOFError, ConnectionError):
            output.seek(0)
            raise ChildProcessError(
                *output.read().decode(errors="replace").splitlines()[-1:] or ["it was killed"]
            ) from None
        finally:
            process.wait()
