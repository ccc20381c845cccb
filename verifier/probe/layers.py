"""Remembers where each layer that can work in place was built, since that is where its flag is set."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from .places import Stack, is_program, stack

_built_at: Any = WeakIdKeyDictionary()


def watch_construction() -> None:
    initialize = nn.Module.__init__

    @functools.wraps(initialize)
    def noting(layer: nn.Module, *args: Any, **kwargs: Any) -> None:
        initialize(layer, *args, **kwargs)
        if "inplace" in getattr(type(layer), "__constants__", ()):
            _built_at[layer] = stack()

    nn.Module.__init__ = noting  # type: ignore[method-assign,assignment]


def running_layer() -> Stack:
    """Where the layer was built through which the program is calling torch. Empty for a direct call."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_program(frame.f_code.co_filename):
        if frame.f_code.co_name == "forward" and (layer := frame.f_locals.get("self")) is not None:
            built: Stack = _built_at.get(layer, ())
            return built
        frame = frame.f_back
    return ()
