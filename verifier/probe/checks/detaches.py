"""Logs the leaves behind each tensor that an edited line detaches."""

from __future__ import annotations

from ..instrument import graph
from ..instrument.frames import stack
from ..instrument.log import Log
from ..instrument.operations import Operation, Watcher
from ..record.leaves import Leaves
from ..schema.events import Detached
from ..schema.places import Span
from . import WatcherContext


def watcher(context: WatcherContext) -> Watcher | None:
    # A repeated forward may copy a detach that the author wrote, and going out of place adds none.
    edits = (edit for edit in context.settings.plan.edits if not (edit.repeats_forward or edit.out_of_place))
    spans = [span for edit in edits for span in edit.statements]
    return Detaches(context.log, context.leaves, spans) if spans else None


class Detaches(Watcher):
    def __init__(self, log: Log, leaves: Leaves, spans: list[Span]) -> None:
        self.log, self.leaves = log, leaves
        self.lines = {(path, line) for path, first, last in spans for line in range(first, last + 1)}

    def before(self, operation: Operation) -> None:
        tensor = operation.args[0] if operation.name == "detach" else None
        if tensor is not None and tensor.requires_grad and any((p.path, p.line) in self.lines for p in stack()[:1]):
            own = [self.leaves.use(tensor).key] if tensor.is_leaf else []
            self.log.write_if_new(Detached(own + self.leaves.keys(graph.walk([tensor.grad_fn]))), stack())
