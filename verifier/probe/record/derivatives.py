"""Notices when a result of `autograd.grad` enters a loss without a graph, so that the term trains nothing."""

from __future__ import annotations

import torch

from ..instrument.operations import BackwardCall, Operation, Watcher
from ..instrument.tensors import tensors_in
from ..instrument.weak import by_tensor

# These show that the author means the result as a constant.
CONSTANT_MAKERS = {"detach", "detach_", "get data", "sign", "sign_", "sgn"}
SCALINGS = {"clamp", "div", "mul", "neg", "__mul__", "__neg__", "__rmul__", "__truediv__"}
SUMS = {"add", "add_", "__add__", "__radd__", "__iadd__"}


class Derivatives(Watcher):
    def __init__(self) -> None:
        self.sources = by_tensor()  # the pass from whose result each tensor descends
        self.inert = by_tensor()  # the same, for sums with a term that has no graph at all
        self.descents = by_tensor()  # multiples of a scalar's derivative: a sum with one is a step
        self.of_weights: set[int] = set()  # the passes that differentiate by parameters alone

    def after_backward(self, backward: BackwardCall) -> None:
        if all(isinstance(tensor, torch.nn.Parameter) for tensor in tensors_in(backward.options.get("inputs"))):
            self.of_weights.add(backward.index)
        if not backward.event.creates_graph:
            for tensor in tensors_in(backward.result):
                self.sources[tensor] = backward.index
                if not tensor.dim():
                    self.descents[tensor] = True

    def after(self, operation: Operation) -> None:
        if not self.sources or operation.name in ("backward", "grad"):
            return
        inputs = operation.inputs
        found = [self.sources[tensor] for tensor in inputs if tensor in self.sources]
        # Fed to a network it is an input, such as an adversarial example, and written to a weight an update.
        is_constant = operation.name in CONSTANT_MAKERS or any(isinstance(t, torch.nn.Parameter) for t in inputs)
        is_constant |= self._weighs_a_loss(operation)
        for tensor in operation.outputs if found else ():
            if is_constant or not tensor.is_floating_point() or not torch.is_grad_enabled():
                self.sources.pop(tensor, None)
            else:
                self.sources[tensor] = max(found)
                if operation.name in SCALINGS and sum(given in self.descents for given in inputs) == 1:
                    self.descents[tensor] = True
                if tensor.requires_grad and not tensor.dim():
                    self._note_inert_terms(operation, tensor)

    def _weighs_a_loss(self, operation: Operation) -> bool:
        """Whether a gradient's size only scales a loss, as in VQGAN and GradNorm."""
        factors = [tensor for tensor in operation.inputs if tensor in self.sources]
        are_numbers = all(
            t.numel() == 1 and not t.requires_grad and self.sources[t] in self.of_weights for t in factors
        )
        return operation.name in SCALINGS and are_numbers and any(tensor.requires_grad for tensor in operation.inputs)

    def _note_inert_terms(self, operation: Operation, total: torch.Tensor) -> None:
        for term in operation.inputs:
            if term in self.inert:
                self.inert[total] = self.inert[term]
            elif operation.name in SUMS and term in self.sources and not (term.requires_grad or term in self.descents):
                self.inert[total] = self.sources[term]

    def before_backward(self, backward: BackwardCall) -> None:
        backward.event.graphless = [self.sources[root] for root in backward.roots if root in self.sources]
        backward.event.inert = [self.inert[root] for root in backward.roots if root in self.inert]
