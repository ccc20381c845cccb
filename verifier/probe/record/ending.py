"""Ends the run: at torch's first graph error, after the last step, or with the program."""

from __future__ import annotations

import atexit
import os
import sys
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

import torch

from ..instrument.frames import imported_files, is_program, stack
from ..instrument.log import Log, Progress
from ..instrument.operations import Operation, Watcher
from ..instrument.tensors import unobserved
from ..instrument.torch_errors import graph_error
from ..schema.events import Crash, Fault, Imported, ProbeError, Stopped, TrainingStarted, Write


def rank_and_count() -> tuple[int, int]:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return int(os.environ.get("RANK") or 0), 1


def describe_process(log: Log) -> None:
    if not log.has_written(TrainingStarted):
        log.write_if_new(
            TrainingStarted(rank_and_count()[0], torch.__version__, torch.cuda.is_available(), time.time())
        )


class Ending(Watcher):
    def __init__(self, log: Log, progress: Progress, watchers: list[Watcher], project: Path) -> None:
        self.log, self.progress, self.watchers, self.project = log, progress, watchers, project
        self.operations = 0

    def attach(self) -> None:
        atexit.register(self._finish, self.watchers)
        report = sys.excepthook

        def uncaught(kind: Any, error: BaseException, trace: Any) -> None:
            report(kind, error, trace)
            self._crashed(error)

        sys.excepthook = uncaught

    def _crashed(self, error: BaseException) -> None:
        """Logs the error, as a launcher may hide it, lose the exit status, or leave the other ranks waiting."""
        rank, ranks = rank_and_count()
        if ranks > 1 or self.progress.backwards:
            lines = [frame for frame in traceback.extract_tb(error.__traceback__) if is_program(frame.filename)]
            place = "".join(f" at {os.path.basename(line.filename)}:{line.lineno}" for line in lines[-1:])
            text = f"raised {type(error).__name__}{place}{f' on rank {rank}' * (ranks > 1)}: {str(error)[:300]!r}"
            self.log.write(Crash(text, time.time()))
        if ranks > 1:
            self.log.mark("failure", ranks)

    def before(self, operation: Operation) -> None:
        self.operations += 1

    def finish(self) -> None:
        """Logs the project's imported files. Only they are considered when an edit is chosen."""
        self.log.write(Imported(imported_files(self.project)))

    def _finish(self, watchers: list[Watcher]) -> None:
        with unobserved():
            for watcher in watchers:
                watcher.finish()

    def abort(self, error: Exception) -> NoReturn:
        """Ends the run after an error in the probe, because an incomplete trace proves nothing."""
        self.log.write(ProbeError(stack()[:1], f"{type(error).__name__}: {str(error)[:300]}"))
        self.log.halt("failure", rank_and_count()[1])

    def stop(self) -> NoReturn:
        self._finish(self.watchers)
        self.log.write(Stopped())
        self.log.halt("window", rank_and_count()[1])

    def fail(self, error: BaseException, write: Write | None = None) -> NoReturn:
        describe_process(self.log)
        self._finish(self.watchers)
        found = graph_error(error)
        assert found
        kind, message = found[0], found[1].split(". ")[0].split(": [")[0]
        step, backward = self.progress.steps + 1, self.progress.backwards
        self.log.write(Fault(kind, message, stack(), step, backward, write, self.operations))
        self.log.halt("failure", rank_and_count()[1])
