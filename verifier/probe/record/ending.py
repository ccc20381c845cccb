"""Ends the run: at torch's first graph error, after the last step, or with the program."""

from __future__ import annotations

import atexit
import os
import sys
import time
import traceback
from types import ModuleType
from typing import Any, NoReturn

import torch

from ..instrument.frames import is_of_the_project, is_program, real_path, stack
from ..instrument.log import Log, Progress
from ..instrument.operations import Operation, Watcher
from ..instrument.tensors import unobserved
from ..instrument.torch_errors import graph_error


def rank_and_count() -> tuple[int, int]:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return int(os.environ.get("RANK") or 0), 1


def describe_process(log: Log) -> None:
    if ("process", None) not in log.said:
        facts = {"torch": torch.__version__, "gpu_present": torch.cuda.is_available(), "since": time.time()}
        log.write_if_new(None, "process", rank=rank_and_count()[0], **facts)


class Ending(Watcher):
    def __init__(self, log: Log, progress: Progress, watchers: list[Watcher], project: str) -> None:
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
        """A launcher may bury the cause in its own output, lose the exit status, or leave the other ranks waiting."""
        rank, ranks = rank_and_count()
        if ranks > 1 or self.progress.backwards:
            lines = [frame for frame in traceback.extract_tb(error.__traceback__) if is_program(frame.filename)]
            place = "".join(f" at {os.path.basename(line.filename)}:{line.lineno}" for line in lines[-1:])
            text = f"raised {type(error).__name__}{place}{f' on rank {rank}' * (ranks > 1)}: {str(error)[:300]!r}"
            self.log.write("crash", text=text, time=time.time())
        if ranks > 1:
            self.log.mark("failure", ranks)

    def before(self, operation: Operation) -> None:
        self.operations += 1

    def finish(self) -> None:
        """Only the files that the program has imported may choose an edit."""
        paths = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType)
        own = [path for path in paths if isinstance(path, str) and is_of_the_project(path, self.project)]
        self.log.write("imported", paths=list(map(real_path, own)))

    def _finish(self, watchers: list[Watcher]) -> None:
        with unobserved():
            for watcher in watchers:
                watcher.finish()

    def give_up(self, error: Exception) -> NoReturn:
        """With a record that is not whole, nothing may be concluded from the run."""
        self.log.write("probe error", stack=stack()[:1], text=f"{type(error).__name__}: {str(error)[:300]}")
        self.log.halt("failure", rank_and_count()[1])

    def stop(self) -> NoReturn:
        self._finish(self.watchers)
        self.log.write("stopped")
        self.log.halt("window", rank_and_count()[1])

    def fail(self, error: BaseException, write: dict[str, Any] | None = None) -> NoReturn:
        describe_process(self.log)
        self._finish(self.watchers)
        kind, line = graph_error(error) or ("", "")
        self.log.write(
            "failure",
            kind=kind,
            message=line.split(". ")[0].split(": [")[0],
            stack=stack(),
            step=self.progress.steps + 1,
            backward=self.progress.backwards,
            write=write,
            operations=self.operations,
        )
        self.log.halt("failure", rank_and_count()[1])
