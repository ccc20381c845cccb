"""Other sizes, ranks and dtypes for the arguments of a failed call."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations, product

from torch import nn

from ..attempts import Phase
from ..guessing import inputs
from ..values import (
    BATCH,
    LENGTH,
    Group,
    Random,
    Slot,
    Value,
    changed,
    renumbered,
    sequence,
    slots_in,
    tensors_of,
    with_value,
)
from .hints import Hints

MOST_NUMBERS, LARGEST_SIZE = 8, 4096  # of one message
STRIDES = (4, 8, 2, 16, 1, 32)  # of a whole network
WANTED_RANK = r"(?:unpack \(expected |\(unbatched\) or |[Ee]xpected [(\[{]?(?=\d[\d, )\]}]*(?:dim|-?D\b)))(\d)"
OF_THE_RANK = r"(?i)dimension|\bn?dims?\b|\d-?D\b|unpack|tuple index|subscripts|too many indices"
TOO_SHORT = r"(?i)stft|padding size|too short|input (length|size)|larger than|maximum size for tensor"
VIEWED = r"shape '\[([-\d, ]+)\]' is invalid for input of size (\d+)"
KINDS = {
    "leaf": r"require grad",
    "complex": r"omplex|cfloat",
    "index": r"Long|long|int64|indices|integ|out of (range|bounds)",
    "int32": r"int32",
    "true": r"\b[Bb]ool",
    "normal": r"[Ff]loat",
}
Mutation = tuple[float, Group]
Shape = tuple[int, ...]


def _numbers(message: str) -> list[int]:
    return [number for number in map(int, dict.fromkeys(re.findall(r"\d+", message))) if number][:MOST_NUMBERS]


def with_other_numbers(hints: Hints, group: Group) -> Iterator[Mutation]:
    """A shape error names the size that was given and the size that was wanted."""
    named = permutations([number for number in _numbers(hints.message) if number <= LARGEST_SIZE], 2)
    for old, new in (*hints.multiples, *named):
        cost = 1 + (min(old, new) <= 2) + (min(old, new) == 1)
        holders = [(route, slot) for route, slot in slots_in(group) if renumbered(slot.value, old, new) != slot.value]
        if len(holders) > 1:
            yield cost, changed(group, lambda slot: renumbered(slot.value, old, new))  # noqa: B023
        for route, slot in holders:
            yield cost + 0.2 * hints.distance(slot), with_value(group, route, renumbered(slot.value, old, new))


def _one_or_all(hints: Hints, call: Group, cost: float, change: Callable[[Random], Random]) -> Iterator[Mutation]:
    """Applies a change to each tensor, to all that are like it, and to all that the error may be due to."""
    tensors = [(route, slot, slot.value) for route, slot in slots_in(call) if isinstance(slot.value, Random)]
    blamed = {slot for _, slot, _ in tensors if hints.is_related(slot)}
    for route, slot, tensor in tensors:
        if not tensor.maker.startswith("exact") and (other := change(tensor)) != tensor:
            yield cost, changed(call, lambda one: other if one.value == tensor else one.value)  # noqa: B023
            yield cost + 0.3 * hints.distance(slot), with_value(call, route, other)
    if len(blamed) > 1:
        yield cost, changed(call, lambda s: change(s.value) if s in blamed and isinstance(s.value, Random) else s.value)


def _reshaped(hints: Hints, call: Group, cost: float, reshape: Callable[[Shape], Shape]) -> Iterator[Mutation]:
    return _one_or_all(hints, call, cost, lambda tensor: replace(tensor, shape=reshape(tensor.shape)))


def _resized(shape: Shape, axes: Shape, size: Callable[[int], float]) -> Shape:
    sizes = [size(old) if axis - len(shape) in axes else old for axis, old in enumerate(shape)]
    return tuple(map(round, sizes)) if all(new >= 1 and abs(new - round(new)) < 1e-6 for new in sizes) else shape


def _in_proportion(hints: Hints, call: Group) -> Iterator[Mutation]:
    """The sizes in a message often only follow from an argument's, as after a flatten or with an extra token."""
    pairs = [*hints.multiples]
    for sizes, count in re.findall(VIEWED, hints.message):
        wanted, had = math.prod(map(int, sizes.split(","))), int(count)
        pairs.append((had, wanted if wanted > 0 else math.lcm(had, wanted)))
    compared = re.findall(
        r"\dx(\d+) and (\d+)x|a \((\d+)\) must .* b \((\d+)\)|xpected (?:size )?(\d+).* got\D*(\d+)", hints.message
    )
    pairs += [pair for found in compared for pair in permutations(map(int, filter(None, found)), 2)]
    rank = max((len(tensor.shape) for tensor in tensors_of(call)), default=0)
    for old, new in ((a // math.gcd(a, b), b // math.gcd(a, b)) for a, b in pairs[:4] if min(a, b) > 0):
        for axes in (*((-axis,) for axis in range(1, rank)), *[(-2, -1)] * (rank > 3), *[(-3, -2, -1)] * (rank > 4)):
            factor = (new / old) ** (1 / len(axes))
            yield from _reshaped(hints, call, 1.4, lambda s: _resized(s, axes, lambda n: n * factor))  # noqa: B023
            if abs(new - old) <= 2:
                yield from _reshaped(hints, call, 1.6, lambda s: _resized(s, axes, lambda n: n + new - old))  # noqa: B023


def _of_another_rank(hints: Hints, call: Group) -> Iterator[Mutation]:
    cost = 0.8 if re.search(OF_THE_RANK, hints.message) else 2.5
    changes: list[Callable[[Shape], Shape]] = [
        lambda shape: shape[:1] + shape[2:],
        lambda shape: (*shape[:2], LENGTH, *shape[2:]),
        lambda shape: (*shape[:1], 1, *shape[1:]),
        lambda shape: (*shape[:1], LENGTH, *shape[1:]),
        lambda shape: shape[:-1],
        lambda shape: (*shape, 1),
    ]
    for rank, change in enumerate(changes):
        yield from _reshaped(hints, call, cost + 0.2 * rank, change)
    yield from _reshaped(hints, call, 1.8, lambda shape: (*shape[:1], *shape[2:], *shape[1:2]))
    yield from _reshaped(hints, call, 1.8, lambda shape: (*shape[:1], *shape[1:][-1:], *shape[1:-1]))


def _before_a_flatten(hints: Hints, call: Group) -> Iterator[Mutation]:
    """Unpadded convolutions take a margin off an image, so its side is not in proportion to the features."""
    layers = hints.attempt.model.modules() if isinstance(hints.attempt.model, nn.Module) else ()
    channels = [layer.out_channels for layer in layers if isinstance(layer, nn.Conv2d)][-1:]
    for features, count in product(re.findall(r"\dx(\d+) and (\d+)x", hints.message), channels):
        had, wanted = (math.sqrt(int(size) / count) for size in features)
        for rank, stride in enumerate(STRIDES if had.is_integer() and wanted.is_integer() else ()):
            grown = partial(_resized, axes=(-2, -1), size=partial(operator.add, (wanted - had) * stride))
            yield from _reshaped(hints, call, 0.2 + 0.1 * rank, grown)


def _of_another_kind(hints: Hints, call: Group) -> Iterator[Mutation]:
    for maker in (maker for maker, sign in KINDS.items() if re.search(sign, hints.message)):
        yield from _one_or_all(hints, call, 0.5, lambda tensor: replace(tensor, maker=maker, high=tensor.high or 2))  # noqa: B023


def _in_a_list(slot: Slot) -> Value | None:
    return sequence("[]", slot.value) if isinstance(slot.value, Random) else slot.value


def _in_a_larger_batch(slot: Slot) -> Value | None:
    """A loss over pairs has no terms unless two samples share a label."""
    tensor = slot.value
    is_batch = isinstance(tensor, Random) and tensor.shape[:1] == (BATCH,) and not tensor.maker.startswith("exact")
    return replace(tensor, shape=(LENGTH, *tensor.shape[1:])) if isinstance(tensor, Random) and is_batch else tensor


def _for_the_layer(hints: Hints, call: Group) -> Iterator[Mutation]:
    layer = hints.attempt.failing_layer
    for rank, tensor in enumerate(inputs.for_layer(layer) if layer is not None else ()):
        yield from _one_or_all(hints, call, 0.5 + rank * 0.5, lambda _: tensor)  # noqa: B023


def _like_another(hints: Hints, call: Group) -> Iterator[Mutation]:
    for shape in dict.fromkeys(tensor.shape for tensor in tensors_of(call)):
        yield from _reshaped(hints, call, 0.9, lambda _: shape)  # noqa: B023
        yield from _reshaped(hints, call, 1.2, lambda own: shape[: len(own)])  # noqa: B023


def with_other_tensors(hints: Hints, call: Group) -> Iterator[Mutation]:
    attempt, message = hints.attempt, hints.message
    floats = [tensor for tensor in tensors_of(call) if tensor.maker in ("normal", "positive")]

    def each(change: Callable[[Random], Random]) -> Group:
        return changed(
            call, lambda s: change(s.value) if isinstance(s.value, Random) and s.value in floats else s.value
        )

    def shaped(shape: Shape) -> Group:
        return each(lambda tensor: replace(tensor, shape=shape))

    for suggest in (
        _for_the_layer,
        _of_another_kind,
        _like_another,
        _before_a_flatten,
        _in_proportion,
        _of_another_rank,
    ):
        yield from suggest(hints, call)
    yield from ((1 + rank * 0.3, each(lambda _: tensor)) for rank, tensor in enumerate(attempt.tensors))  # noqa: B023
    is_out_of_range = attempt.phase is Phase.TRAINING or "between 0 and 1" in message
    yield (0.5 if is_out_of_range else 6), each(lambda tensor: replace(tensor, maker="positive"))
    if floats and len(shape := floats[0].shape) > 3:
        cost = 0.1 if hints.wants_larger_inputs else 1.5
        for rank, side in enumerate(side for side in inputs.LARGER_SIDES if side > shape[-1]):
            for depth in ((*shape[2:-2],), (side,), (2 * shape[2],))[: 3 if len(shape) == 5 else 1]:
                larger = shaped(inputs.affordable(max(shape[0], BATCH), shape[1], *depth, side, side))
                yield 0 if f"({side}, {side})" in attempt.recipe.build else cost + 0.1 * rank, larger
    if floats and len(shape := floats[0].shape) in (1, 2, 3) and re.search(TOO_SHORT, message + attempt.failing_code):
        for rank, length in enumerate(length for length in inputs.SIGNAL_LENGTHS if length > shape[-1]):
            for channels in ((*shape[1:-1],), (1,), (), (2,)):
                yield 0.3 + 0.3 * rank, shaped((BATCH, *channels, length))
    yield (0.4 if attempt.phase is Phase.TRAINING else 5), changed(call, _in_a_larger_batch)
    for wanted in map(int, dict.fromkeys(re.findall(WANTED_RANK, message)) if floats else ()):
        inner, width = [LENGTH] * (wanted - 2), floats[0].shape[-1:]
        for shape in ((BATCH, *inner, *width), (BATCH, *width, *inner)):
            yield 0.4, shaped(shape[:wanted])
        yield 0.4, changed(call, _in_a_list)  # a loop that was meant for a list has split the tensor
    for sizes, _ in re.findall(VIEWED, message):
        viewed = tuple(BATCH if size < 0 else size for size in map(int, sizes.split(",")))
        yield from _reshaped(hints, call, 1.2, lambda _: viewed)  # noqa: B023
