"""Logs the leaves behind each tensor that an edited line detaches."""

from __future__ import annotations

from ..instrument import graph
from ..instrument.frames import real_path, stack
from ..instrument.log import Log
from ..instrument.operations import Operation, Watcher
from ..record.leaves import Leaves


class Cuts(Watcher):
    def __init__(self, log: Log, leaves: Leaves, spans: list[tuple[str, int, int]]) -> None:
        self.log, self.leaves = log, leaves
        self.lines = {(real_path(path), line) for path, first, last in spans for line in range(first, last + 1)}

    def before(self, operation: Operation) -> None:
        tensor = operation.args[0] if operation.name == "detach" else None
        if tensor is not None and tensor.requires_grad and any(place[:2] in self.lines for place in stack()[:1]):
            own = [self.leaves.use(tensor).key] if tensor.is_leaf else []
            self.log.write_if_new(stack(), "cut", leaves=own + self.leaves.keys(graph.walk([tensor.grad_fn])))
