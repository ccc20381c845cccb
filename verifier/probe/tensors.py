"""Looks at tensors without changing them, keeping them or drawing the program's random numbers."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any, Optional

import torch

# The norm, then a few fixed random projections: two sketches are about as far apart as their tensors.
Sketch = Optional[list[float]]
PROJECTIONS = 3
CHUNK = 1 << 16

unobserved = torch._C.DisableTorchFunction


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def storage_key(tensor: torch.Tensor) -> int | None:
    """The same for a tensor, its views and its `.data`. None for tensors with no plain storage."""
    try:
        return int(tensor.untyped_storage()._cdata)
    except RuntimeError:
        return None


def is_readable(tensor: torch.Tensor) -> bool:
    """False for meta tensors, and for weights whose memory a sharding wrapper has given back."""
    if storage_key(tensor) is None or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        return False
    return tensor.numel() == 0 or tensor.untyped_storage().size() > 0


@functools.cache
def _directions(device: torch.device) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(CHUNK, PROJECTIONS, generator=generator, dtype=torch.float64, device="cpu").to(device)


def sketch(tensor: torch.Tensor) -> Sketch:
    tensor = getattr(tensor, "_local_tensor", tensor).detach()  # this rank's part of a DTensor
    if tensor.is_sparse:
        tensor = tensor.coalesce().values()
    if not is_readable(tensor):
        return None
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    device = tensor.device if tensor.is_cuda else torch.device("cpu")  # not every device has float64
    total = torch.zeros(1 + PROJECTIONS, dtype=torch.float64, device=device)
    for index, chunk in enumerate(tensor.reshape(-1).split(CHUNK)):
        values = chunk.to(device).double()
        total[0] += values @ values
        total[1:] += values.roll(index) @ _directions(device)[: len(values)]
    squares, *projections = total.tolist()
    return [squares**0.5, *projections]
