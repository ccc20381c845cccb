"""Guessed arguments, as trees that can be changed one place at a time and written out as code."""

from __future__ import annotations

import ast
import contextlib
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from inspect import Parameter
from typing import Any, Union

BATCH, LENGTH, SIDE, WIDTH, HEADS, VOCABULARY = 2, 8, 16, 64, 4, 32

MAKERS = {
    "normal": "torch.randn({shape}, device=device)",
    "positive": "torch.rand({shape}, device=device)",
    "leaf": "torch.randn({shape}, device=device, requires_grad=True)",
    "complex": "torch.randn({shape}, dtype=torch.cfloat, device=device)",
    "index": "torch.randint({high}, {shape}, device=device)",
    "int32": "torch.full({shape}, {high}, dtype=torch.int32, device=device)",
    "labels": "torch.arange({count}, device=device).view({shape}) % {high}",
    "full": "torch.full({shape}, {high}, device=device)",
    "range": "torch.arange({last}, device=device).expand({shape})",
    "true": "torch.ones({shape}, dtype=torch.bool, device=device)",
    "false": "torch.zeros({shape}, dtype=torch.bool, device=device)",
    "ones": "torch.ones({shape}, device=device)",
    "mask": "torch.rand({shape}, device=device) < 0.8",
    "exact": "torch.tensor({exact}, device=device)",
    "exact indices": "torch.tensor({exact}, device=device)",
}
DIFFERENTIABLE = ("normal", "positive", "complex", "exact")


@dataclass(frozen=True)
class Code:
    text: str
    imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Random:
    shape: tuple[int, ...]
    maker: str = "normal"
    high: int = 0
    exact: str = field(default="", compare=False)  # the values that an example gave a small tensor


@dataclass(frozen=True)
class Slot:
    name: str
    value: Value | None  # None leaves it to its default
    options: tuple[Value, ...] = field(default=(), compare=False, repr=False)
    positional: bool = False
    default: Any = field(default=None, compare=False, repr=False)

    def holding(self, value: Value | None) -> Slot:
        """Much quicker than `replace`, on which a search would spend most of its time."""
        return self if value is self.value else Slot(self.name, value, self.options, self.positional, self.default)


@dataclass(frozen=True)
class Group:
    """A call, if `form` is a name; else a list, a tuple or a dict, by its brackets."""

    form: str
    slots: tuple[Slot, ...] = ()
    imports: tuple[str, ...] = ()
    is_open: bool = False  # it takes any further name

    def having(self, *slots: Slot) -> Group:
        return Group(self.form, slots, self.imports, self.is_open)


Value = Union[Code, Random, Group]
Route = tuple[int, ...]


def literals(*values: Any) -> list[Value]:
    return [Code(f'"{value}"' if isinstance(value, str) and value.isidentifier() else repr(value)) for value in values]


def literal_of(value: Value | None) -> object:
    """The value itself, if it is no literal."""
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        return value and ast.literal_eval(render(value))
    return value


def sequence(form: str, *values: Value) -> Group:
    return Group(form, tuple(Slot("", value, positional=True) for value in values))


def render(value: Value, graph: bool = False) -> str:
    if isinstance(value, Code):
        return value.text
    if isinstance(value, Random):
        text = MAKERS[value.maker].format(**vars(value), last=(1, *value.shape)[-1], count=math.prod(value.shape))
        return text + " * gain" * (graph and value.maker in DIFFERENTIABLE)
    key = "{!r}: " if value.form == "{}" else "{}="
    given = [(slot, render(slot.value, graph)) for slot in value.slots if slot.value is not None]
    items = ", ".join(text if slot.positional else key.format(slot.name) + text for slot, text in given)
    if value.form in ("[]", "()", "{}"):
        return value.form[0] + items + "," * (value.form == "()" and len(given) == 1) + value.form[1]
    return f"{value.form}({items})"


def slots_in(group: Group, route: Route = ()) -> Iterator[tuple[Route, Slot]]:
    for index, slot in enumerate(group.slots):
        yield (*route, index), slot
        if isinstance(slot.value, Group):
            yield from slots_in(slot.value, (*route, index))


def parts_of(value: Value) -> list[Value]:
    inner = slots_in(value) if isinstance(value, Group) else ()
    return [value, *(slot.value for _, slot in inner if slot.value is not None)]


def tensors_of(value: Value) -> list[Random]:
    return [part for part in parts_of(value) if isinstance(part, Random)]


def largest_tensor(value: Value) -> int:
    return max((math.prod(tensor.shape) for tensor in tensors_of(value)), default=0)


def imports_of(value: Value) -> list[str]:
    return [line for part in parts_of(value) if not isinstance(part, Random) for line in part.imports]


def with_value(group: Group, route: Route, value: Value | None) -> Group:
    if not route:
        assert isinstance(value, Group)
        return value
    slot = group.slots[route[0]]
    if len(route) > 1:
        assert isinstance(slot.value, Group)
        value = with_value(slot.value, route[1:], value)
    return group.having(*group.slots[: route[0]], slot.holding(value), *group.slots[route[0] + 1 :])


def changed(group: Group, change: Callable[[Slot], Value | None]) -> Group:
    """With `change` applied to every slot, and within each list or object that it leaves as it is."""
    slots = []
    for slot in group.slots:
        value = change(slot)
        slots.append(
            slot.holding(changed(value, change) if value is slot.value and isinstance(value, Group) else value)
        )
    return group.having(*slots)


def following(guessed: Group, recorded: Group) -> Group:
    """The recorded arguments, and the guessed ones that are required besides. Each keeps its other options."""
    if any(slot.positional for slot in recorded.slots):
        return replace(guessed, slots=recorded.slots)
    given = {slot.name: slot.value for slot in recorded.slots}
    required = {slot.name: slot.value for slot in guessed.slots if slot.default is Parameter.empty}
    slots = [replace(slot, value=given.pop(slot.name, required.get(slot.name))) for slot in guessed.slots]
    return replace(guessed, slots=(*slots, *map(Slot, given, given.values())))


def renumbered(value: Value | None, old: int, new: int) -> Value | None:
    if isinstance(value, Random) and old in value.shape and not value.maker.startswith("exact"):
        return replace(value, shape=tuple(new if size == old else size for size in value.shape))
    if isinstance(value, Code) and value.text[0] in "([" + str(old):
        return replace(value, text=re.sub(rf"(?<![\w.-]){old}(?![\w.])", str(new), value.text))
    return value
