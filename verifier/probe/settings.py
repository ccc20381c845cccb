"""Logs each step of an optimizer: where it is called, whose weights it holds, and its settings."""

from __future__ import annotations

from typing import Any

from .leaves import Leaves
from .log import Log
from .operations import Watcher
from .places import stack
from .progress import Progress

# Not all of a group's entries: some optimizers keep statistics of the gradients there.
NAMES = ("lr", "momentum", "nesterov", "betas", "alpha", "eps", "weight_decay", "maximize", "rho")


class Settings(Watcher):
    def __init__(self, log: Log, leaves: Leaves, progress: Progress) -> None:
        self.log, self.leaves, self.progress = log, leaves, progress

    def stepped(self, optimizer: Any) -> None:
        if not self.progress.recording:
            return
        owned = [self.leaves.of(tensor).key for group in optimizer.param_groups for tensor in group["params"]]
        self.log.write_if_new(id(optimizer), "owns", optimizer=id(optimizer), keys=owned)
        self.log.write("optimizer step", optimizer=id(optimizer), after=self.progress.backwards, stack=stack())
        for group in optimizer.param_groups:
            settings = {
                "the class": type(optimizer).__name__,
                **{name: repr(group[name]) for name in NAMES if name in group},
            }
            for tensor in group["params"][:1]:
                self.log.write("settings", key=self.leaves.of(tensor).key, settings=settings)
