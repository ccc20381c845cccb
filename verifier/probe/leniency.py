"""Forces the faulty program on where torch would stop it, so that it shows what its tensors are for."""

from __future__ import annotations

import torch

from .leaves import Leaves
from .meanings.writes import written_leaves
from .operations import Backward, Operation, Watcher
from .progress import Progress
from .window import Window

# A kept graph that goes on from step to step fills the memory, and soon has nothing new to show.
STEPS_WITH_OLD_WEIGHTS = 3


class KeptGraphs(Watcher):
    def __init__(self, progress: Progress, with_derivatives: bool) -> None:
        self.progress, self.with_derivatives = progress, with_derivatives

    def before_backward(self, backward: Backward) -> None:
        if self.progress.recording:
            backward.options["retain_graph"] = True
            if self.with_derivatives and backward.event["returns"]:
                backward.options["create_graph"] = True


class EarlyEnd(Watcher):
    def __init__(self, progress: Progress, window: Window) -> None:
        self.progress, self.window = progress, window

    def after_backward(self, backward: Backward) -> None:
        if backward.event.get("stale") and len(backward.event["built_for"]) > 1:
            self.window.length = min(self.window.length, self.progress.steps + STEPS_WITH_OLD_WEIGHTS)


class UntrackedUpdates(Watcher):
    """Puts a write to a weight under `no_grad`, once a backward has made it likely to be an update."""

    def __init__(self, leaves: Leaves) -> None:
        self.leaves = leaves

    def before(self, operation: Operation) -> None:
        if any(leaf and leaf.value for leaf in map(self.leaves.known, written_leaves(operation))):
            operation.call = torch.no_grad()(operation.call)
