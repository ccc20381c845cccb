"""Records each network's forward calls, to notice a second call on the same examples, as in PPO."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..instrument.log import Progress
from ..instrument.modules import around_module_calls
from ..instrument.operations import BackwardCall, Watcher
from ..instrument.tensors import is_readable, tensors_in, unobserved
from ..record.leaves import Leaves
from ..schema.events import Forward

MOST_ROWS = 256


def _corner(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """A copy of the start of the first examples. It stays on the device, so that the forward pass does not wait."""
    if tensor is None or not is_readable(tensor) or not tensor.numel() or tensor.is_complex():
        return None
    table: torch.Tensor = torch.atleast_2d(tensor.detach())
    return table[:MOST_ROWS].flatten(1)[:, :MOST_ROWS].clone()


def _rows(corner: torch.Tensor | None) -> list[float]:
    """One number for each example, which is the same in any batch that holds the example."""
    if corner is None:
        return []
    table = corner.cpu().double()
    return [float(f"{value:.12g}") for value in (table * torch.arange(table.shape[1], device="cpu").cos()).sum(1)]


class Forwards(Watcher):
    """Lists, with each backward, the outermost calls of networks since the last one, and their examples."""

    def __init__(self, leaves: Leaves, progress: Progress) -> None:
        self.leaves, self.progress = leaves, progress
        self.depth: Counter[int] = Counter()  # of each thread, in modules that have weights
        self.calls: list[tuple[str, torch.Tensor | None]] = []

    def attach(self) -> None:
        around_module_calls(self._calling)

    @contextmanager
    def _calling(self, module: torch.nn.Module, args: Any, kwargs: Any) -> Iterator[None]:
        weight = next(module.parameters(), None) if self.progress.recording else None
        thread = threading.get_ident()
        if not self.depth[thread] and weight is not None:
            with unobserved():
                first = next(tensors_in([args, kwargs]), None) if torch.is_grad_enabled() else None
                self.calls.append((self.leaves.of(weight).key, _corner(first)))
        self.depth[thread] += weight is not None
        try:
            yield
        finally:
            self.depth[thread] -= weight is not None

    def before_backward(self, backward: BackwardCall) -> None:
        backward.event.forwards = tuple(Forward(network, _rows(corner)) for network, corner in self.calls)
        self.calls = []
