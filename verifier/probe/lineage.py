"""Follows what each tensor was computed from, also where autograd does not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .operations import Backward, Operation, Watcher
from .progress import Progress


class Link:
    """One operation. `backward` is the pass that it belongs to, by the weights that it read or the loss it fed."""

    __slots__ = ("backward", "parents", "passed")

    def __init__(self, parents: list[Link], backward: int) -> None:
        self.parents, self.backward, self.passed = parents, backward, False

    def ancestry(self, new_only: bool = False) -> Iterator[Link]:
        links, seen = [self], {self}
        for link in links:
            if not (new_only and link.passed):
                yield link
                new = set(link.parents) - seen
                seen |= new
                links += new

    def last_backward(self) -> int:
        return max(link.backward for link in self.ancestry())


class Lineage(Watcher):
    """Tells the values that a fix has to keep from those that it is meant to change."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.links: Any = WeakIdKeyDictionary()

    def of(self, tensor: torch.Tensor) -> Link | None:
        link: Link | None = self.links.get(tensor)
        return link

    def after(self, operation: Operation) -> None:
        if self.progress.recording and (outputs := [t for t in operation.outputs if not _is_weight(t)]):
            parents = [self._met(tensor) for tensor in operation.inputs]
            link = Link(parents, 0 if parents else self.progress.backwards)
            for tensor in outputs:
                self.links[tensor] = link

    def _met(self, tensor: torch.Tensor) -> Link:
        """A weight belongs to the moment at which it is read, and other data to its first use."""
        link = self.of(tensor) or Link([], self.progress.backwards)
        if not _is_weight(tensor):
            self.links[tensor] = link
        return link

    def before_backward(self, backward: Backward) -> None:
        for root in filter(None, map(self.of, backward.roots)):
            for link in list(root.ancestry(new_only=True)):
                link.backward, link.passed = backward.index, True


def _is_weight(tensor: torch.Tensor) -> bool:
    return tensor.is_leaf and tensor.requires_grad
