"""Old releases of torch show `x[i] = y` to no function mode, so the write would have no line.

They hide `x[i]` too. But a `__getitem__` in Python makes a tensor a sequence, and then `torch.tensor([a, b])` fails.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, handle_torch_function


class _Witness(TorchFunctionMode):
    saw = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> None:
        self.saw = True


def show_assignments() -> None:
    target, value = torch.zeros(1), torch.zeros(())
    with (witness := _Witness()):
        target[0] = value
    if witness.saw:
        return
    assign = torch.Tensor.__setitem__

    @functools.wraps(assign)
    def shown(tensor: torch.Tensor, index: Any, value: Any) -> None:
        if torch._C._is_torch_function_mode_enabled():
            handle_torch_function(shown, (tensor,), tensor, index, value)
        else:
            assign(tensor, index, value)

    torch.Tensor.__setitem__ = shown  # type: ignore[method-assign, assignment]
