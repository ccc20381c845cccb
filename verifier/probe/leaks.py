"""Says what holds the graphs of steps that are long over."""

from __future__ import annotations

from . import graph
from .carriers import Sightings, by_origin
from .leaves import Leaves
from .log import Log
from .operations import Backward, Watcher
from .origins import KEY, origin_of
from .progress import Progress

# A loop's variables hold the graphs of this many steps before the current one.
STEPS_IN_USE = 2


class Leaks(Watcher):
    def __init__(self, log: Log, leaves: Leaves, progress: Progress) -> None:
        self.log, self.leaves, self.progress = log, leaves, progress

    def _is_kept(self, node: graph.Node) -> bool:
        return KEY in node.metadata and origin_of(node).oldest < self.progress.steps - STEPS_IN_USE

    def before_backward(self, backward: Backward) -> None:
        if backward.event.get("kept_from"):  # more steps are alive than ever before
            in_use, sightings = set(backward.nodes), Sightings()
            sightings.look(lambda node: self._is_kept(node) and node not in in_use)
            groups = by_origin(sightings.holders).items()
            self.log.write("kept", carriers=[sightings.describe(made, held, self.leaves) for made, held in groups])
