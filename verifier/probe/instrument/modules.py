"""Follows the program's `nn.Module`s: where they are built, when they are called, and what the program names them."""

from __future__ import annotations

import functools
import gc
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import takewhile
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from ..schema.places import Stack
from .frames import frames, is_program, stack
from .holders import attributes_of
from .tensors import storage_key, tensors_in


def live_modules() -> list[nn.Module]:
    return [item for item in gc.get_objects() if issubclass(type(item), nn.Module) and "_modules" in vars(item)]


def outermost(modules: list[nn.Module]) -> list[nn.Module]:
    children = {id(child) for module in modules for child in module.children()}
    return [module for module in modules if id(module) not in children]


def around_module_calls(context: Callable[[nn.Module, Any, Any], AbstractContextManager[None]]) -> None:
    """Global hooks are not shown keyword arguments, so the call itself is wrapped."""
    call: Any = nn.Module._call_impl

    @functools.wraps(call)
    def wrapped(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        with context(module, args, kwargs):
            return call(module, *args, **kwargs)

    nn.Module._call_impl = wrapped  # type: ignore[assignment]


def is_in_a_module_call() -> bool:
    return any(frame.f_code.co_name == "_call_impl" for frame, _ in traceback.walk_stack(sys._getframe()))


def _variables() -> Iterator[tuple[str, Any]]:
    scopes = [scope for frame in frames() for scope in (frame.f_locals, frame.f_globals)]
    variables = [item for scope in reversed(scopes) for item in list(scope.items())]
    yield from variables
    for name, owner in variables:
        if type(owner).__module__ != "builtins":
            yield from ((f"{name}.{attribute}", value) for attribute, value in attributes_of(owner).items())


def variable_names() -> dict[int, str]:
    """By object id, the name of each variable on the stack and of each attribute of one."""
    names: dict[int, str] = {}
    for name, value in _variables():
        names.setdefault(id(value), name)
    return names


_built_at: Any = WeakIdKeyDictionary()


def watch_construction() -> None:
    initialize = nn.Module.__init__

    @functools.wraps(initialize)
    def noting(layer: nn.Module, *args: Any, **kwargs: Any) -> None:
        initialize(layer, *args, **kwargs)
        if "inplace" in getattr(type(layer), "__constants__", ()):
            _built_at[layer] = stack()

    nn.Module.__init__ = noting  # type: ignore[method-assign,assignment]


def is_made_inside_the_call(tensor: torch.Tensor) -> bool:
    """Whether the program has called one of torch's containers, and this is none of its arguments."""
    own = takewhile(lambda pair: not is_program(pair[0].f_code.co_filename), traceback.walk_stack(sys._getframe()))
    calls = [frame.f_locals for frame, _ in own if frame.f_code.co_name == "_call_impl"]
    given = tensors_in([*calls[-1]["args"], *calls[-1]["kwargs"].values()]) if calls else [tensor]
    return storage_key(tensor) not in map(storage_key, given)


def running_layer() -> Stack:
    """Where the layer was built through which the program is calling torch. Empty for a direct call."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_program(frame.f_code.co_filename):
        if frame.f_code.co_name == "forward" and (layer := frame.f_locals.get("self")) is not None:
            built: Stack = _built_at.get(layer, ())
            return built
        frame = frame.f_back
    return ()
