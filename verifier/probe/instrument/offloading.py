"""Moves a saved tensor to the host's memory, for runs that keep more of them than the program itself does."""

from __future__ import annotations

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .tensors import is_readable, is_weight


def is_worth_offloading(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and is_readable(tensor) and tensor.numel() > 1 and not is_weight(tensor)


class Offloaded:
    def __init__(self, alias: torch.Tensor) -> None:
        """Empties `alias`, a detached tensor, which goes on sharing the original's version."""
        self.alias, self.values = alias, alias.to("cpu", copy=True)
        self.layout = alias.storage_offset(), alias.shape, alias.stride()
        self.storage = StorageWeakRef(alias.untyped_storage())  # so that no other storage gets its key
        alias.data = alias.new_empty(0)

    def loaded(self) -> torch.Tensor:
        return self.values.to(self.alias.device)

    def restore(self, sharing: torch.Tensor) -> None:
        """Gives the alias its memory back, from a tensor that shares it."""
        self.alias.data = self.alias.new_empty(0).set_(sharing.untyped_storage(), *self.layout)
