"""Counts the steps, and ends the run when the window is over."""

from __future__ import annotations

from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook

from .leaves import Leaves
from .log import Log
from .operations import Backward, Watcher
from .tensors import unobserved

# Ends a program that never updates anything, and still leaves room for gradient accumulation.
MOST_PASSES_PER_STEP = 256
# A two-pass optimizer moves the weights before its step, so one move is no sign of updates by hand.
MOVES_WITHOUT_A_STEP = 2


class Window(Watcher):
    def __init__(self, log: Log, leaves: Leaves, length: int) -> None:
        self.log, self.leaves, self.length = log, leaves, length
        self.steps = self.optimizer_steps = self.moves = self.passes_in_step = 0

    def attach(self) -> None:
        register_optimizer_step_post_hook(self._optimizer_stepped)

    def _optimizer_stepped(self, *_: Any) -> None:
        if self.passes_in_step:  # wrapped and side-by-side optimizers make one step together
            self.optimizer_steps += 1
            self._reach(self.steps + 1)

    def before_backward(self, backward: Backward) -> None:
        moved = self.leaves.moved
        in_use = [leaf for leaf, _ in self.leaves.live()]
        has_parameters = any(leaf.is_parameter for leaf in in_use)
        if not self.optimizer_steps and any(leaf.is_parameter or not has_parameters for leaf in moved):
            self.moves += 1
            if self.moves > MOVES_WITHOUT_A_STEP or not any("optimizer" in leaf.uses for leaf in in_use):
                self._reach(self.moves)
        if self.passes_in_step == MOST_PASSES_PER_STEP:
            self._stop()
        self.passes_in_step += 1
        backward.event.update(step=self.steps + 1, optimizer_steps=self.optimizer_steps)

    def _reach(self, steps: int) -> None:
        self.steps, self.passes_in_step = steps, 0
        self.log.write("steps", count=steps)
        if steps >= self.length:
            self._stop()

    def _stop(self) -> None:
        with unobserved():
            self.leaves.report()
        self.log.write("stopped")
        self.log.stop()
