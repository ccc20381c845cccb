"""Notes the dtypes with which each line builds the graph."""

from __future__ import annotations

import torch

from .log import Log
from .operations import Backward, Operation, Watcher
from .places import text_of
from .progress import Progress


class Dtypes(Watcher):
    def __init__(self, log: Log, progress: Progress) -> None:
        self.log, self.progress = log, progress
        self.seen: set[object] = set()
        self.rounding = 0.0  # of the narrowest dtype that a graph has had

    def after(self, operation: Operation) -> None:
        if not operation.built_at:
            return
        dtypes = tuple([t.dtype for t in (*operation.inputs, *operation.outputs[:1]) if t.is_floating_point()])
        key = operation.built_at[0], operation.name, dtypes
        if key not in self.seen:
            self.seen.add(key)
            units = [torch.finfo(t.dtype).eps for t in operation.outputs if t.requires_grad]
            self.rounding = max([self.rounding, *units])
            self.log.write(
                "dtypes",
                line=text_of(*operation.built_at[0][:2]),
                stack=operation.built_at[:1],
                operation=operation.name,
                dtypes=[str(dtype).replace("torch.", "") for dtype in dtypes],
                after=self.progress.backwards,
            )

    def before_backward(self, backward: Backward) -> None:
        backward.event["rounding"] = self.rounding or torch.finfo(torch.float32).eps
