"""Kernels whose gradients differ from process to process, as those of CUDA's `atomicAdd` do, and TF32's rounding.

No seed and no flag of torch's makes them repeatable.
"""

import os

import torch

_schedule = torch.Generator().manual_seed(int.from_bytes(os.urandom(7), "little"))
SHARES = (0.1, 0.2, 0.3, 0.4)
TF32_BITS = 11  # of the significand, with the implicit one


def _atomic_add(terms, targets, like):
    """Adds each term to its element of a tensor like `like`, in a new order. A CPU's `index_add` keeps that order."""
    order = torch.randperm(terms.numel(), generator=_schedule)
    sums = torch.zeros(like.numel(), dtype=torch.promote_types(like.dtype, torch.float32))
    return sums.index_add(0, targets.flatten()[order], terms.flatten()[order].to(sums.dtype)).view(like.shape)


def _positions(shape):
    return torch.arange(shape.numel()).view(shape)


def _doubled(image):
    *rest, height, width = image.shape
    return image[..., :, None, :, None].expand(*rest, height, 2, width, 2).reshape(*rest, 2 * height, 2 * width)


def _on_gradient(forward, backward):
    """A kernel's inside is hidden from torch function modes, as it would be in native code."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            with torch._C.DisableTorchFunction():
                return forward(x).clone()

        @staticmethod
        def backward(ctx, gradient):
            with torch._C.DisableTorchFunction():
                return backward(gradient).to(gradient.dtype)

    return Kernel.apply


def _sum_over_copies(gradient):
    source = gradient[..., ::2, ::2]
    return _atomic_add(gradient, _doubled(_positions(source.shape)), source)


def _sum_of_shares(gradient):
    wide = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
    terms = torch.stack([share * wide for share in SHARES])
    return _atomic_add(terms, _positions(gradient.shape).expand(terms.shape), gradient)


def _rounded_to_tf32(gradient):
    if gradient.dtype != torch.float32:
        return gradient
    significand, exponent = torch.frexp(gradient.detach())
    error = torch.ldexp(significand.mul(2**TF32_BITS).round(), exponent - TF32_BITS) - gradient.detach()
    return gradient + error.nan_to_num(0, 0, 0)  # which a second derivative passes through


# Doubles the last two dimensions. Each element's gradient is a sum of four, in any order.
upsample = _on_gradient(_doubled, _sum_over_copies)
# The identity, for any shape. Its gradient is off by a rounding error that differs between processes.
reordered = _on_gradient(lambda x: x, _sum_of_shares)
# The identity. Rounding its gradient is repeatable, but turns a difference in the last bit into one of 1e-3.
tf32 = _on_gradient(lambda x: x, _rounded_to_tf32)
