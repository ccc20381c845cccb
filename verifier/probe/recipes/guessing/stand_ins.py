"""What a harness passes where the caller is to supply an object: one of the project's own, or a stand-in."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .. import signatures
from ..values import Code, Group, Value

MOST_CLASSES = 3

NAMESPACE = Group("SimpleNamespace", (), ("from types import SimpleNamespace",), is_open=True)
DEFINITION = """

class StandIn(torch.nn.Module):  # for a network of the caller's
    def __init__(self, *sizes, **attributes):
        super().__init__()
        self.layer = torch.nn.Linear(*sizes[:2]) if len(sizes) > 1 else torch.nn.PReLU()
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x, *_, **__):
        axis = -1 if x.shape[-1] == getattr(self.layer, "in_features", x.shape[-1]) else 1
        return self.layer(x) if axis == -1 else self.layer(x.transpose(1, -1)).transpose(1, -1)
"""
NETWORK = Group("StandIn", (), (DEFINITION,), is_open=True)
FACTORY = Code("StandIn", (DEFINITION,))
LOSSES: list[Value] = [
    Code("torch.nn.MSELoss()"),
    Code("lambda a, b, **_: (a - b).square().flatten(1).mean(1)"),
    Code('torch.nn.MSELoss(reduction="none")'),
]


def classes_beside(owner: object, fits: Callable[[type], object]) -> list[type]:
    """The concrete classes of the owner's package that fit. Near and simple ones come first."""
    top = owner.__module__.partition(".")[0]
    modules = [module for name, module in [*sys.modules.items()] if name.partition(".")[0] == top != "torch"]
    found = [
        cls
        for module in modules
        for name, cls in [*vars(module).items()]
        if isinstance(cls, type) and cls.__module__ == module.__name__ and cls.__qualname__ == name
        if cls is not owner and fits(cls) and not inspect.isabstract(cls) and not issubclass(cls, torch.Tensor)
    ]
    # A class that others extend is often abstract without saying so.
    found.sort(key=lambda cls: (bool(type.__subclasses__(cls)), cls.__module__ != owner.__module__, _required(cls)))
    return found[:MOST_CLASSES]


def _required(cls: Any) -> int:
    return sum(parameter.required for parameter in signatures.of_class(cls)[0])


def has_member(cls: type, name: str) -> bool:
    """Or its constructor sets it."""
    constructors = (vars(base).get("__init__") for base in cls.__mro__ if base is not nn.Module)
    return hasattr(cls, name) or any(name in signatures.names_in(function) for function in constructors if function)
