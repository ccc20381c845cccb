"""Logs the settings with which each optimizer steps."""

from __future__ import annotations

from typing import Any

from .leaves import Leaves
from .log import Log
from .operations import Watcher
from .progress import Progress

# Not all of a group's entries: some optimizers keep statistics of the gradients there.
NAMES = ("lr", "momentum", "nesterov", "betas", "alpha", "eps", "weight_decay", "maximize", "rho")


class Settings(Watcher):
    def __init__(self, log: Log, leaves: Leaves, progress: Progress) -> None:
        self.log, self.leaves, self.progress = log, leaves, progress

    def stepped(self, optimizer: Any) -> None:
        for group in optimizer.param_groups if self.progress.recording else ():
            settings = {
                "the class": type(optimizer).__name__,
                **{name: repr(group[name]) for name in NAMES if name in group},
            }
            for tensor in group["params"][:1]:
                self.log.write("settings", key=self.leaves.of(tensor).key, settings=settings)
