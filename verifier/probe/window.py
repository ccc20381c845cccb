"""Counts the steps, and ends the run when the window is over."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .ending import Ending
from .log import Log
from .operations import Backward, Watcher
from .updates import Updates

# Ends a program that never updates anything, and still leaves room for gradient accumulation.
MOST_PASSES_PER_STEP = 256
# A two-pass optimizer moves the weights before its step, so one move is no sign of updates by hand.
MOVES_WITHOUT_A_STEP = 2


class Window(Watcher):
    def __init__(
        self, log: Log, updates: Updates, ending: Ending, length: float, has_arrived: Callable[[], bool]
    ) -> None:
        """`has_arrived` ends the run early: the lines that it waits for have run."""
        self.log, self.updates, self.ending, self.length, self.has_arrived = log, updates, ending, length, has_arrived
        self.leaves, self.progress = updates.leaves, updates.progress
        self.optimizer_steps = self.moves = self.passes_in_step = 0

    def stepped(self, optimizer: Any) -> None:
        if self.passes_in_step:  # wrapped and side-by-side optimizers make one step together
            self.optimizer_steps += 1
            self._reach(self.progress.steps + 1)

    def before_backward(self, backward: Backward) -> None:
        in_use = [leaf for leaf, _ in self.leaves.live()]
        has_parameters = any(leaf.is_parameter for leaf in in_use)
        if not self.optimizer_steps and any(leaf.is_parameter or not has_parameters for leaf in self.updates.moved):
            self.moves += 1
            if self.moves > MOVES_WITHOUT_A_STEP or not any("optimizer" in leaf.uses for leaf in in_use):
                self._reach(self.moves)
        if self.passes_in_step == MOST_PASSES_PER_STEP or self.progress.steps >= self.length:
            self.ending.stop()
        self.passes_in_step += 1
        backward.event.update(step=self.progress.steps + 1, optimizer_steps=self.optimizer_steps)

    def _reach(self, steps: int) -> None:
        for watcher in self.ending.watchers:
            watcher.step_ended()
        self.progress.steps, self.passes_in_step = steps, 0
        self.log.write("steps", count=steps)
        if steps >= self.length or self.has_arrived():
            self.ending.stop()
