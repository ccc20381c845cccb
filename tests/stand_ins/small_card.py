"""A card that holds only so many activations."""

import torch
from torch.multiprocessing.reductions import StorageWeakRef


class SmallCard:
    def __init__(self, room):
        self.room, self._storages = room, []

    def hold(self, activation):
        """Returns it. It takes room for as long as anything, such as a graph, keeps its storage alive."""
        self._storages = [storage for storage in self._storages if not storage.expired()]
        if len(self._storages) >= self.room:
            raise torch.OutOfMemoryError(f"CUDA out of memory. The card has room for {self.room} activations.")
        with torch._C.DisableTorchFunction():
            self._storages.append(StorageWeakRef(activation.untyped_storage()))
        return activation
