"""Turns the arguments that a running example passed into values that a harness can write out."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import inspect
import linecache
import math
import re
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from ..script import RESERVED
from ..signatures import of_class, reference
from ..values import Code, Group, Random, Slot, Value, imports_of, literals, render, sequence

DEEPEST = 8
MOST_EXACT = 64  # elements of a tensor whose values are kept
MOST_ITEMS = 256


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
        if type(thing).__name__ == "ndarray" and thing.dtype.kind in "biuf" and thing.size <= MOST_ITEMS:
            text = f"numpy.array({thing.tolist()}, dtype={thing.dtype.name!r})"
            return Code(re.sub(r"\b(inf|nan)\b", r"numpy.\1", text), ("import numpy",))
        if inspect.isclass(thing) or inspect.isroutine(thing):
            return self._routine(thing, depth)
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
            made = call(self._named(type(thing)), self.constructions[id(thing)][1])
            return made.having(*made.slots, *_default_sizes(type(thing), made))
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

    def _routine(self, thing: Any, depth: int) -> Code:
        for home, name in ((home, thing.__name__) for home in (torch, nn.functional)):
            if getattr(home, name, None) is thing:
                return Code(f"{home.__name__}.{name}")
        try:
            return self._named(thing)
        except Unwritable:
            return self._copy_of(thing, depth)

    def _copy_of(self, function: Any, depth: int) -> Code:
        """A test or a page often passes a function of its own that makes a layer. What it names is copied too."""
        node, lines = _definition_of(function), list[str]()
        named = inspect.getclosurevars(function)
        for name, thing in {**named.globals, **named.nonlocals}.items():
            if name in RESERVED and thing is not torch:
                raise Unwritable
            if inspect.ismodule(thing):
                lines += [f"import {thing.__name__} as {name}"] * (thing is not torch)
            elif thing is not function:
                value = self.value(thing, depth + 1)
                lines += [*imports_of(value), *[f"{name} = {render(value)}"] * (render(value) != name)]
        if isinstance(node, ast.Lambda):
            return Code(ast.unparse(node), tuple(lines))
        return Code(node.name, (*lines, ast.unparse(node)))


def _default_sizes(cls: type, made: Group) -> list[Slot]:
    """Left to their defaults, but there to be made smaller, as those of a config."""
    given = {slot.name for slot in made.slots}
    sizes = (p for p in of_class(cls)[0] if type(p.default) is int and p.name not in given and not p.positional)
    return [Slot(parameter.name, None, default=parameter.default) for parameter in sizes]


def _tensor(tensor: torch.Tensor) -> Random:
    """Floats become random, since zeros or ones would hide a wrong edit. Indices have a meaning, and stay."""
    if (
        tensor.layout is not torch.strided
        or tensor.is_meta
        or tensor.is_nested
        or type(tensor).__module__[:5] != "torch"
    ):
        raise Unwritable
    tensor, shape = tensor.detach(), tuple(map(int, tensor.shape))  # under `torch.jit.trace`, sizes are tensors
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


def _definition_of(function: Any) -> ast.Lambda | ast.FunctionDef:
    """Without annotations, which may name what a harness lacks."""
    code = getattr(function, "__code__", None)
    for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))) if code else ():
        if isinstance(node, (ast.Lambda, ast.FunctionDef)) and node.lineno == function.__code__.co_firstlineno:
            for part in (node, *ast.walk(node.args)):
                vars(part).update((field, None) for field in ("annotation", "returns") if field in part._fields)
            if getattr(node, "name", "") not in RESERVED:
                return node
    raise Unwritable
