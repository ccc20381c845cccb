"""Notes the dtypes with which each line builds the graph."""

from __future__ import annotations

import torch

from ..instrument.frames import text_of
from ..instrument.log import Log, Progress
from ..instrument.operations import BackwardCall, Operation, Watcher
from ..schema.events import OperationDtypes
from .leaves import Leaves


class Dtypes(Watcher):
    def __init__(self, log: Log, leaves: Leaves, progress: Progress) -> None:
        self.log, self.leaves, self.progress = log, leaves, progress
        self.seen: set[object] = set()
        self.rounding = 0.0  # of the narrowest dtype that a graph has had

    def after(self, operation: Operation) -> None:
        if not operation.built_at:
            return
        dtypes = tuple([t.dtype for t in (*operation.inputs, *operation.outputs[:1]) if t.is_floating_point()])
        # By the line, and by each weight: a forward pass that a patch repeats has a line of its own.
        weights = [self.leaves.of(t).key for t in operation.inputs if isinstance(t, torch.nn.Parameter)][:1]
        for subject in (operation.built_at[0], *weights):
            if (subject, operation.name, dtypes) not in self.seen:
                self.seen.add((subject, operation.name, dtypes))
                units = [torch.finfo(t.dtype).eps for t in operation.outputs if t.requires_grad]
                self.rounding = max([self.rounding, *units])
                event = OperationDtypes(
                    subject=subject if isinstance(subject, str) else text_of(subject),
                    stack=operation.built_at[:1],
                    operation=operation.name,
                    dtypes=[str(dtype).replace("torch.", "") for dtype in dtypes],
                    after=self.progress.backwards,
                )
                self.log.write(event)

    def before_backward(self, backward: BackwardCall) -> None:
        backward.event.rounding = self.rounding or torch.finfo(torch.float32).eps
