"""Turns the arguments that a running example passed into values that a harness can write out."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import inspect
import linecache
import math
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from ..signatures import reference
from ..values import Code, Group, Random, Slot, Value, literals, sequence

DEEPEST = 8
MOST_EXACT = 64  # elements of a tensor whose values are kept
MOST_ITEMS = 256
# What the body of a function may name, if it is to be written out as a lambda.
LAMBDA_IMPORTS = {"torch": "import torch", "nn": "from torch import nn", "F": "import torch.nn.functional as F"}


class Argument(NamedTuple):
    name: str
    value: Any
    positional: bool = False


class Unwritable(Exception):
    """Only the example itself can make this value."""


@dataclasses.dataclass
class Converter:
    is_importable: Callable[[types.ModuleType], bool]
    # The arguments that each object was made with, by its id. The object is kept, so that the id stays its own.
    constructions: dict[int, tuple[Any, list[Argument]]] = dataclasses.field(default_factory=dict)

    def slots(self, arguments: list[Argument], depth: int = 0) -> tuple[Slot, ...]:
        """An argument that cannot be written out is left out, and so to its default or to a guess."""
        slots = []
        for name, thing, positional in arguments:
            try:
                slots.append(Slot(name, self.value(thing, depth + 1), positional=positional))
            except Unwritable:
                if positional:
                    raise
        return tuple(slots)

    def value(self, thing: Any, depth: int) -> Value:
        if depth > DEEPEST:
            raise Unwritable
        if isinstance(thing, enum.Enum):
            name = self._named(type(thing))
            return dataclasses.replace(name, text=f"{name.text}.{thing.name}")
        if isinstance(thing, float) and not math.isfinite(thing):
            return Code(f'float("{thing}")')
        if thing is None or type(thing) in (bool, int, float, complex, str, bytes, range, slice, torch.dtype):
            return literals(thing)[0]
        if isinstance(thing, torch.device):
            return Code("torch.device(device)")
        if isinstance(thing, nn.Parameter):
            return Group("torch.nn.Parameter", (Slot("", _tensor(thing), positional=True),))
        if isinstance(thing, torch.Tensor):
            return _tensor(thing)
        if type(thing).__module__ == "numpy" and not getattr(thing, "shape", ()) and hasattr(thing, "item"):
            return self.value(thing.item(), depth)
        if inspect.isclass(thing) or inspect.isroutine(thing):
            return self._routine(thing)
        return self._composite(thing, depth)

    def _composite(self, thing: Any, depth: int) -> Value:
        def each(items: Any) -> list[Value]:
            if len(items) > MOST_ITEMS:
                raise Unwritable
            return [self.value(item, depth + 1) for item in items]

        def call(name: Code, arguments: list[Argument]) -> Group:
            return Group(name.text, self.slots(arguments, depth), name.imports)

        if type(thing) is nn.Sequential:  # layers may have been added since it was made
            return sequence("torch.nn.Sequential", *each(thing))
        if type(thing) is nn.ModuleList:
            return sequence("torch.nn.ModuleList", sequence("[]", *each(thing)))
        if isinstance(thing, functools.partial):
            given = [Argument("", part, True) for part in (thing.func, *thing.args)]
            given += [Argument(*item) for item in thing.keywords.items()]
            return call(Code("partial", ("from functools import partial",)), given)
        if id(thing) in self.constructions:
            return call(self._named(type(thing)), self.constructions[id(thing)][1])
        if isinstance(thing, tuple) and hasattr(thing, "_fields"):
            return call(self._named(type(thing)), [Argument(*item) for item in zip(thing._fields, thing)])
        if isinstance(thing, (list, tuple)):
            return sequence("[]" if isinstance(thing, list) else "()", *each(thing))
        if isinstance(thing, dict) and all(type(key) in (str, int) for key in thing):
            return Group("{}", tuple(map(Slot, thing, each(thing.values()))))
        if type(thing).__name__ in ("Namespace", "SimpleNamespace"):
            return call(reference(types.SimpleNamespace), [Argument(*item) for item in vars(thing).items()])
        raise Unwritable

    def _named(self, thing: Any) -> Code:
        module = sys.modules.get(getattr(thing, "__module__", None) or "")
        found = functools.reduce(lambda outer, name: getattr(outer, name, None), thing.__qualname__.split("."), module)
        if module is None or found is not thing or not self.is_importable(module):
            raise Unwritable
        return reference(thing)

    def _routine(self, thing: Any) -> Code:
        for home, name in ((home, thing.__name__) for home in (torch, nn.functional)):
            if getattr(home, name, None) is thing:
                return Code(f"{home.__name__}.{name}")
        try:
            return self._named(thing)
        except Unwritable:
            return _as_a_lambda(thing)


def _tensor(tensor: torch.Tensor) -> Random:
    """Floats become random, since zeros or ones would hide a wrong edit. Indices have a meaning, and stay."""
    if (
        tensor.layout is not torch.strided
        or tensor.is_meta
        or tensor.is_nested
        or type(tensor).__module__[:5] != "torch"
    ):
        raise Unwritable
    tensor, shape = tensor.detach(), tuple(tensor.shape)
    if tensor.is_complex():
        return Random(shape, "complex")
    is_small = 0 < tensor.numel() <= MOST_EXACT and bool(tensor.isfinite().all())
    if tensor.is_floating_point():
        exact = repr(tensor.double().round(decimals=4).tolist()) if is_small else ""
        return Random(shape, "positive" if (tensor >= 0).all() else "normal", exact=exact)
    if is_small:
        return Random(shape, "exact indices", exact=repr(tensor.tolist()))
    if tensor.dtype is torch.bool:
        return Random(shape, "true" if tensor.all() else "mask" if tensor.any() else "false")
    return Random(shape, "index", int(tensor.max()) + 1 if tensor.numel() else 1)


def _as_a_lambda(function: Any) -> Code:
    """A test or a page often passes a small function that makes a layer."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_freevars:
        raise Unwritable
    for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
        if isinstance(node, (ast.Lambda, ast.FunctionDef)) and node.lineno == code.co_firstlineno:
            last = node.body[-1] if isinstance(node, ast.FunctionDef) else ast.Return(node.body)
            if isinstance(last, ast.Return) and last.value:
                names = {part.id for part in ast.walk(last) if isinstance(part, ast.Name)}
                names -= {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
                for part in ast.walk(node.args):
                    vars(part).pop("annotation", None)
                if names <= LAMBDA_IMPORTS.keys():
                    imports = tuple(LAMBDA_IMPORTS[name] for name in sorted(names - {"torch"}))
                    return Code(ast.unparse(ast.Lambda(node.args, last.value)), imports)
    raise Unwritable
