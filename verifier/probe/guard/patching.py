"""Replaces functions of the standard library, also where a module has taken them already."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

ORIGINALS = ("posix", "_io", "_frozen_importlib", "importlib._bootstrap", "_fixgraph_probe.guard")


class Replacement:
    """Like the built-in function that it replaces, it does not become a method when a class holds it."""

    def __init__(self, owner: Any, name: str, handler: Callable[..., Any]) -> None:
        self.original, self.handler, self.name = getattr(owner, name), handler, name
        functools.update_wrapper(self, self.original)
        self.__module__ = owner.__name__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.handler(self.original, *args, **kwargs)

    def __reduce__(self) -> str:
        return self.name


def replace(handlers: dict[tuple[Any, str], Callable[..., Any]]) -> None:
    """A handler is called with the original function, and then the caller's arguments."""
    made = [Replacement(owner, name, handler) for (owner, name), handler in handlers.items() if hasattr(owner, name)]
    by_original = {id(replacement.original): replacement for replacement in made}
    holders: list[Any] = [module for name, module in sys.modules.items() if not name.startswith(ORIGINALS)]
    holders.append(getattr(sys.modules.get("pathlib"), "_NormalAccessor", None))  # up to Python 3.10
    for holder in holders:
        for name, value in list(getattr(holder, "__dict__", {}).items()):
            if id(value) in by_original:
                setattr(holder, name, by_original[id(value)])
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        able.update([replacement for replacement in made if replacement.original in able])


def change_argument(owner: Any, name: str, position: int, keyword: str, change: Callable[..., Any]) -> None:
    """Wraps a library's function so that one argument is replaced. `change` gets that argument, and then all."""
    original = getattr(owner, name)

    @functools.wraps(original, updated=())
    def changed(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], change(args[position], args, kwargs), *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = change(kwargs[keyword], args, kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, changed)
