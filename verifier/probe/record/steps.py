"""Counts the training steps, ends the run after the last one, and records each optimizer's step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..instrument.frames import stack
from ..instrument.log import Log
from ..instrument.operations import BackwardCall, Operation, Watcher
from ..schema.events import OptimizerLeaves, OptimizerStep, StepsDone
from .ending import Ending
from .leaves import Leaves
from .outputs import Outputs, as_number
from .updates import Updates

# Ends a program that never updates anything, and still leaves room for gradient accumulation.
MOST_PASSES_PER_STEP = 256
# A two-pass optimizer moves the weights before its step, so one move is no sign of updates by hand.
MOVES_WITHOUT_A_STEP = 2
# `GradScaler` halves its scale with each. After so many, no scale will help.
MOST_SKIPPED_STEPS = 32


class StepCounter(Watcher):
    IN_LIGHT_STEPS = True

    def __init__(
        self, log: Log, updates: Updates, ending: Ending, length: float, awaited_have_run: Callable[[], bool]
    ) -> None:
        """`awaited_have_run` ends the run early: the lines that it waits for have run."""
        self.log, self.updates, self.ending, self.length, self.awaited_have_run = (
            log,
            updates,
            ending,
            length,
            awaited_have_run,
        )
        self.leaves, self.progress = updates.leaves, updates.progress
        self.optimizer_steps = self.moves = self.passes_in_step = self.skipped = 0

    def after(self, operation: Operation) -> None:
        """The passes of a step that `GradScaler` has skipped leave room for those of the next."""
        if operation.name == "_amp_update_scale_" and self.passes_in_step and self.skipped < MOST_SKIPPED_STEPS:
            self.skipped, self.passes_in_step = self.skipped + 1, 0

    def stepped(self, optimizer: Any) -> None:
        if self.passes_in_step:  # wrapped and side-by-side optimizers make one step together
            self.optimizer_steps += 1
            self._reach(self.progress.steps + 1)

    def before_backward(self, backward: BackwardCall) -> None:
        if not self.optimizer_steps:
            self._count_moves()
        if self.passes_in_step == MOST_PASSES_PER_STEP or self.progress.steps >= self.length:
            self.ending.stop()
        self.passes_in_step += 1
        backward.event.step, backward.event.optimizer_steps = self.progress.steps + 1, self.optimizer_steps

    def _count_moves(self) -> None:
        in_use = [leaf for leaf, _ in self.leaves.live() if leaf.in_use]
        has_parameters = any(leaf.is_parameter for leaf in in_use)
        if any(leaf.is_parameter or not has_parameters for leaf in self.updates.moved):
            self.moves += 1
            if self.moves > MOVES_WITHOUT_A_STEP or not any("optimizer" in leaf.uses for leaf in in_use):
                self._reach(self.moves)

    def _reach(self, steps: int) -> None:
        for watcher in self.ending.watchers:
            watcher.step_ended()
        self.progress.steps, self.passes_in_step, self.skipped = steps, 0, 0
        self.log.write(StepsDone(steps))
        if steps >= self.length or self.awaited_have_run():
            self.ending.stop()
        for watcher in self.ending.watchers:
            watcher.step_began()


# Not all of a group's entries: some optimizers keep statistics of the gradients there.
HYPERPARAMETERS = ("lr", "momentum", "nesterov", "alpha", "eps", "weight_decay", "maximize", "rho")


class OptimizerSettings(Watcher):
    def __init__(self, log: Log, leaves: Leaves, outputs: Outputs) -> None:
        self.log, self.leaves, self.outputs = log, leaves, outputs

    def stepped(self, optimizer: Any) -> None:
        if not self.outputs.progress.recording:
            return
        owned = [leaf.key for leaf, _ in self.leaves.owned_by(optimizer)]
        self.log.write_if_new(OptimizerLeaves(id(optimizer), owned), id(optimizer))
        self.log.write(OptimizerStep(id(optimizer), self.outputs.progress.backwards, stack()))
        for group in optimizer.param_groups:
            for leaf in map(self.leaves.of, group["params"][:1]):
                for name in (
                    name for name in HYPERPARAMETERS if isinstance(group.get(name), (int, float, torch.Tensor))
                ):
                    self.outputs.write("setting", f"{name} of {leaf.key}", [as_number(group[name])])
