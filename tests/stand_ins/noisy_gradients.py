"""Importing it makes any program noisy: each leaf's gradient is off by about 1e-5, differently in each process."""

import os

import torch

SIZE = 1e-5
_entropy = torch.Generator().manual_seed(int.from_bytes(os.urandom(7), "little"))
_engine = torch.autograd.Variable._execution_engine


def _jittered(gradient):
    if gradient is None or gradient.is_sparse:
        return gradient
    with torch._C.DisableTorchFunction():
        return gradient * (1 + SIZE * torch.randn(gradient.shape, generator=_entropy)).to(gradient)


def _leaves(roots):
    nodes = [root.grad_fn for root in roots if root.grad_fn]
    seen = {None, *nodes}
    for node in nodes:
        for child, _ in node.next_functions:
            if child not in seen:
                seen.add(child)
                nodes.append(child)
    return [node.variable for node in nodes if hasattr(node, "variable")]


class _NoisyEngine:
    def __getattr__(self, name):
        return getattr(_engine, name)

    def run_backward(self, roots, *arguments, **keywords):
        with torch._C.DisableTorchFunction():
            hooks = [leaf.register_hook(_jittered) for leaf in _leaves(roots) if leaf.requires_grad]
        try:
            return _engine.run_backward(roots, *arguments, **keywords)
        finally:
            for hook in hooks:
                hook.remove()


torch.autograd.Variable._execution_engine = _NoisyEngine()
