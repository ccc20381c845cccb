"""Changes what a backward pass does: it keeps its graph, builds one, or leaves some weights out."""

from __future__ import annotations

import torch

from ..instrument.operations import BackwardCall, Watcher
from ..record.leaves import Leaves
from ..schema.meaning import MeaningKind
from .active import ActiveMeaning


class ChangedPasses(Watcher):
    def __init__(self, meanings: list[ActiveMeaning]) -> None:
        self.meanings = meanings

    def before_backward(self, backward: BackwardCall) -> None:
        for meaning in self.meanings:
            is_listed = backward.event.stack in meaning.calls
            if meaning.kind is MeaningKind.DIFFERENTIABLE and backward.event.returns:
                backward.options.update(create_graph=True, retain_graph=True)
                backward.retained = backward.event.creates_graph = True
            elif is_listed and meaning.kind is MeaningKind.KEPT:
                backward.options["retain_graph"] = backward.retained = True
            elif (
                is_listed and meaning.kind is MeaningKind.DELAYED
            ):  # the weights are read as they were, so they are not stale
                backward.event.stale, backward.event.behind_stale = [], []


class LeftOutWeights(Watcher):
    """Leaves some weights out of a backward, by restoring their gradients after it."""

    def __init__(self, meanings: list[ActiveMeaning], leaves: Leaves) -> None:
        self.meanings, self.leaves = meanings, leaves
        self.before_the_pass: list[tuple[torch.Tensor, torch.Tensor | None]] = []

    def before_backward(self, backward: BackwardCall) -> None:
        listed = (meaning for meaning in self.meanings if backward.event.stack in meaning.calls)
        keys = {key for meaning in listed for key in meaning.planned.leaves}
        weights = (tensor for leaf, tensor in self.leaves.live() if leaf.key in keys)
        self.before_the_pass = [(tensor, None if tensor.grad is None else tensor.grad.clone()) for tensor in weights]

    def after_backward(self, backward: BackwardCall) -> None:
        for tensor, gradient in self.before_the_pass:
            tensor.grad = gradient
        self.before_the_pass = []


class FrozenConstants(Watcher):
    """A constant that was unfrozen by accident has a share in the norm by which a program clips, until it is cut off.

    That differs between right patches, so the compared runs all go without it.
    """

    def __init__(self, keys: tuple[str, ...], leaves: Leaves) -> None:
        self.keys, self.leaves = set(keys), leaves

    def after_backward(self, backward: BackwardCall) -> None:
        for leaf, tensor in self.leaves.live():
            if leaf.key in self.keys:
                tensor.grad = None
