"""Follows what each tensor was computed from, also where autograd does not."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .leaves import Leaves
from .operations import Backward, Operation, Watcher
from .progress import Progress
from .tensors import sketch

# Older links are cut from their parents, or the chain through an optimizer's state would grow without end.
PASSES_REMEMBERED = 4


class Link:
    """One operation. `backward` is the pass that it belongs to, by the weights that it read or the loss it fed."""

    __slots__ = ("backward", "parents", "passed", "weights")

    def __init__(self, parents: list[Link], backward: int, weights: int = 0) -> None:
        self.parents, self.backward, self.passed = parents, backward, False
        self.weights = weights  # one bit for each that has a part in the value
        for parent in parents:
            self.weights |= parent.weights

    def ancestry(self) -> Iterator[Link]:
        links, seen = [self], {self}
        for link in links:
            yield link
            new = set(link.parents) - seen
            seen |= new
            links += new

    def last_backward(self) -> int:
        return max(link.backward for link in self.ancestry())


class Lineage(Watcher):
    """Tells the values that a fix has to keep from those that it is meant to change."""

    def __init__(self, leaves: Leaves, progress: Progress) -> None:
        self.leaves, self.progress = leaves, progress
        self.links: Any = WeakIdKeyDictionary()
        self.bits: dict[str, int] = {}
        self.recent: deque[list[Link]] = deque([[]])  # by pass

    def of(self, tensor: torch.Tensor) -> Link | None:
        link: Link | None = self.links.get(tensor)
        return link

    def after(self, operation: Operation) -> None:
        if self.progress.recording and (outputs := [t for t in operation.outputs if not _is_weight(t)]):
            parents = [self._met(tensor) for tensor in operation.values]
            if _is_reset(operation):
                parents = []
            link = Link(parents, 0 if parents else self.progress.backwards)
            self.recent[-1].append(link)
            for tensor in outputs:
                self.links[tensor] = link

    def _met(self, tensor: torch.Tensor) -> Link:
        """A weight belongs to the moment at which it is read, and other data to its first use."""
        if _is_weight(tensor):
            leaf = self.leaves.known(tensor)
            bit = self.bits.setdefault(leaf.key, 1 << len(self.bits)) if leaf else 0
            return Link([], self.progress.backwards, bit)
        link = self.of(tensor)
        if link is None:
            link = self.links[tensor] = Link([], self.progress.backwards)
        return link

    def before_backward(self, backward: Backward) -> None:
        inherited = just_read = 0
        for link in {link for root in filter(None, map(self.of, backward.roots)) for link in root.ancestry()}:
            if link.passed:
                inherited |= link.weights
                continue
            if not link.parents and link.backward == backward.index:
                just_read |= link.weights
            link.backward, link.passed, link.parents = backward.index, True, []
        backward.event.update(inherited=self._keys(inherited), just_read=self._keys(just_read))

    def after_backward(self, backward: Backward) -> None:
        self.recent.append([])
        for link in self.recent.popleft() if len(self.recent) > PASSES_REMEMBERED else ():
            link.backward, link.parents = link.last_backward(), []

    def _keys(self, weights: int) -> list[str]:
        return [key for key, bit in self.bits.items() if weights & bit]


def _is_weight(tensor: torch.Tensor) -> bool:
    return tensor.is_leaf and tensor.requires_grad


def _is_reset(operation: Operation) -> bool:
    """As by `state * 0` or `state[:] = 0`."""
    by_zero = any(type(argument) in (int, float) and argument == 0 for argument in operation.args[-1:])
    if not (by_zero and ("mul" in operation.name or operation.name == "__setitem__")):
        return False
    return not any(any(sketch(tensor) or [1]) for tensor in operation.outputs)
