"""Weak references to tensors that do not keep torch from swapping them, as `.to()` does with a sharded parameter."""

from __future__ import annotations

import types
import weakref
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary, WeakIdRef


class TensorRef(WeakIdRef):
    """It goes with the Python object, which keeps its place in the program when its contents are swapped."""

    __slots__ = ()


def by_tensor() -> Any:
    """A dictionary whose entries go when their tensors do."""
    entries = WeakIdKeyDictionary()
    entries.ref_type = TensorRef  # torch 2.1 has no such argument, and no swapping either
    return entries


def allow_swapping() -> None:
    """`swap_tensors` refuses a tensor that has a weak reference. From now on it sees only the program's."""

    def of_the_program(tensor: torch.Tensor) -> list[Any]:
        return [reference for reference in weakref.getweakrefs(tensor) if not isinstance(reference, TensorRef)]

    vars(torch.utils)["weakref"] = types.SimpleNamespace(**{**vars(weakref), "getweakrefs": of_the_program})
