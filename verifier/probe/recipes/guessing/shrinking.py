"""Smaller versions of a constructor's arguments. A small model shows the same faults, and much sooner."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..script import snake_case
from ..values import WIDTH, Group, Random, Slot, Value, changed, literal_of, literals, slots_in, with_value
from .constructors import by_name

DEPTH = r"depths?$|(layers?|blocks?|repeats)$"
OF_THE_INPUT = r"(img|image|patch|window|input|crop|spatial)\w*_(size|shape)|resolution|len(gth)?$|frames|kernel"


def _sizes(slot: Slot) -> list[int]:
    given = slot.default if slot.value is None else literal_of(slot.value)
    sizes: list[Any] = [*given] if isinstance(given, (list, tuple)) else [given]
    return sizes if all(type(size) is int for size in sizes) else []


def _small(slot: Slot, only: str = "", but: str = "$^") -> Value | None:
    key, sizes = snake_case(str(slot.name)), _sizes(slot)
    small = next((size for size in by_name(key) if type(size) is int), 0) if key else 0
    if small < 2 or max(sizes, default=0) <= small or not re.search(only, key) or re.search(but, key):
        return slot.value
    given = slot.default if slot.value is None else literal_of(slot.value)
    if not isinstance(given, (list, tuple)):
        return literals(small)[0]
    if small != WIDTH:
        return literals(type(given)(min(size, small) for size in sizes))[0]
    # The widths of stages keep their proportions, on which the layers between them may rely.
    factor = next(f for f in (8, 4, 2, 1) if f == 1 or all(size % (16 * f) == 0 for size in sizes))
    return literals(type(given)(size // factor for size in sizes))[0]


def versions(build: Group) -> list[Group]:
    """The smallest first: with every size cut, with those of the input kept, and only with fewer layers."""
    changes = (_small, lambda slot: _small(slot, but=OF_THE_INPUT), lambda slot: _small(slot, only=DEPTH))
    return [*dict.fromkeys(changed(build, change) for change in changes)]


def one_size_at_a_time(build: Group) -> Iterator[Group]:
    return (with_value(build, route, _small(slot)) for route, slot in slots_in(build) if _small(slot) != slot.value)


def to_fit(call: Group, build: Group, smaller: Group) -> Group:
    """An input that had one of the constructor's sizes gets its new value."""
    pairs = zip(build.slots, smaller.slots)
    new = {a: b for old, now in pairs for a, b in zip(_sizes(old), _sizes(now)) if a != b and a > WIDTH // 4}

    def fit(slot: Slot) -> Value | None:
        tensor = slot.value
        if not isinstance(tensor, Random) or tensor.maker.startswith("exact"):
            return tensor
        shape = tuple(new.get(size, size) for size in tensor.shape)
        high = min([tensor.high, *(now for old, now in new.items() if old >= tensor.high)])
        return replace(tensor, shape=shape, high=high, exact=tensor.exact * (shape == tensor.shape))

    return changed(call, fit)
