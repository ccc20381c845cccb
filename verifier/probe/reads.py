"""Records the tensor values that the program takes out of torch: its logs, metrics and decisions."""

from __future__ import annotations

from collections import Counter
from typing import Any

from .lineage import Lineage, Link
from .log import Log
from .operations import Backward, Operation, Watcher
from .origins import is_of_one_step
from .places import caller, is_program, real_path, stack, text_of
from .progress import Progress
from .tensors import sketch

READS = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__format__", "__int__", "__repr__"}
MOST_PER_LINE = 8  # in one step


class Reads(Watcher):
    def __init__(self, log: Log, progress: Progress, project: str, lineage: Lineage | None) -> None:
        self.log, self.progress, self.project, self.lineage = log, progress, real_path(project), lineage
        self.counts: Counter[str] = Counter()
        self.step = 0
        self.waiting: list[tuple[dict[str, Any], Link | None]] = []

    def before(self, operation: Operation) -> None:
        if operation.name not in READS or not self.progress.recording or not is_program(caller().f_code.co_filename):
            return
        place = stack()[0]
        # What a library reads in later steps, for a progress bar say, depends on the clock.
        if self.progress.steps > 1 and (not place[0].startswith(self.project) or "site-packages" in place[0]):
            return
        if self.step != self.progress.steps:
            self.step, self.counts = self.progress.steps, Counter()
        line, tensor = text_of(*place[:2]), operation.args[0]
        self.counts[line] += 1
        if self.counts[line] <= MOST_PER_LINE:
            event = {"line": line, "stack": [place], "value": sketch(tensor), "after": self.progress.backwards}
            event["of_one_step"] = tensor._base is None and is_of_one_step(tensor.grad_fn)
            self.waiting.append((event, self.lineage.of(tensor) if self.lineage else None))

    def after_backward(self, backward: Backward) -> None:
        self._write(before=backward.index - 1)  # a later backward may still show what a value was for

    def finish(self) -> None:
        self._write(before=self.progress.backwards + 1)

    def _write(self, before: int) -> None:
        ready = [(event, link) for event, link in self.waiting if event["after"] < before]
        del self.waiting[: len(ready)]
        reads = [{**event, "rests_on": link.last_backward() if link else event["after"]} for event, link in ready]
        if reads:
            self.log.write("reads", reads=reads)
