"""Logs each step of an optimizer: where it is called, whose weights it holds, and its settings."""

from __future__ import annotations

from typing import Any

import torch

from .leaves import Leaves
from .log import Log
from .operations import Watcher
from .outputs import Outputs, as_number
from .places import stack

# Not all of a group's entries: some optimizers keep statistics of the gradients there.
NAMES = ("lr", "momentum", "nesterov", "alpha", "eps", "weight_decay", "maximize", "rho")


class Settings(Watcher):
    def __init__(self, log: Log, leaves: Leaves, outputs: Outputs) -> None:
        self.log, self.leaves, self.outputs = log, leaves, outputs

    def stepped(self, optimizer: Any) -> None:
        if not self.outputs.progress.recording:
            return
        owned = [self.leaves.of(tensor).key for group in optimizer.param_groups for tensor in group["params"]]
        self.log.write_if_new(id(optimizer), "owns", optimizer=id(optimizer), keys=owned)
        self.log.write("optimizer step", optimizer=id(optimizer), after=self.outputs.progress.backwards, stack=stack())
        for group in optimizer.param_groups:
            for leaf in map(self.leaves.of, group["params"][:1]):
                for name in (name for name in NAMES if isinstance(group.get(name), (int, float, torch.Tensor))):
                    self.outputs.write("setting", f"{name} of {leaf.key}", [as_number(group[name])])
