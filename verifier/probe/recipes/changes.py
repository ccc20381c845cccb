"""Turns the error of one try into the next guesses, each with a cost: the lower, the likelier."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import torch

from . import constructors, inputs, resets
from .attempts import Attempt, Stage
from .constructors import Known
from .guesses import Guess
from .limits import TooLarge
from .signatures import Parameter
from .values import Code, Group, Random, Slot, Value, changed, literals, renumbered, slots_in, tensors_of, with_value

MOST_NUMBERS = 8  # of one message
SURE = -3.0  # one line may ask for many fields, and none of them looks like progress
Change = tuple[float, Group]


def next_guesses(attempt: Attempt, known: Known) -> Iterator[tuple[float, Guess]]:
    guess = attempt.guess
    if guess.build and isinstance(attempt.error, TooLarge):
        yield from ((cost, replace(guess, build=build, call=None)) for cost, build in _smaller(guess.build))
        yield 4, replace(guess, call=None, roomy=True)
        return
    if guess.call and attempt.stage > Stage.BUILDING:
        for cost, call in (*_common(attempt, guess.call, known, True), *_other_tensors(attempt, guess.call)):
            yield cost, replace(guess, call=call)
        for prelude in resets.preludes(attempt.model) if guess.build and not guess.prelude else ():
            yield 2, replace(guess, prelude=prelude)
    for cost, build in _common(attempt, guess.build, known, False) if guess.build else ():
        if attempt.stage is Stage.BUILDING:
            yield cost, replace(guess, build=build)
        else:
            yield cost + 1.5, replace(guess, build=build)
            yield cost + 2, replace(guess, build=build, call=None)


def _smaller(build: Group) -> Iterator[Change]:
    def shrunk(slot: Slot) -> Value | None:
        now = int(slot.value.text) if isinstance(slot.value, Code) and slot.value.text.isdigit() else slot.default
        small = next(iter(constructors.by_name(Parameter(slot.name).key)), None)
        return Code(str(small)) if type(now) is type(small) is int and 1 < small < now else slot.value

    yield 0, changed(build, shrunk)
    for route, slot in slots_in(build):
        if not isinstance(slot.value, Group) and shrunk(slot) != slot.value:
            yield 2, with_value(build, route, shrunk(slot))


def _common(attempt: Attempt, group: Group, known: Known, is_call: bool) -> Iterator[Change]:
    message = str(attempt.error)
    in_message, in_code = (set(re.findall(r"\w+", text)) for text in (message, attempt.failing_code))
    yield from _missing(attempt, group, known, is_call)
    yield from _renumbered(group, message)
    hints = _hints(attempt, known)
    for route, slot in slots_in(group):
        is_named = slot.name in in_message or slot.name in in_code
        if slot.value is None and not is_named:
            continue
        if re.search(rf"(unexpected keyword|multiple values for (keyword )?)\s?argument '{slot.name}'", message):
            yield 0, with_value(group, route, None)
        hinted = hints if is_named else []
        cost = 0.5 if slot.name in in_message else 1.5 if is_named else 2.5
        for rank, option in enumerate(option for option in (*hinted, *slot.options) if option != slot.value):
            yield cost + (slot.value is None) + rank * 0.4, with_value(group, route, option)


def _hints(attempt: Attempt, known: Known) -> list[Value]:
    """Objects that have the attribute which was lacking, or the words that a value was to be one of."""
    message = str(attempt.error)
    for name in re.findall(r"object has no attribute '(\w+)'", message):
        is_a_field = not any(hasattr(kind, name) for kind in (str, list, dict, torch.Tensor))
        return [*known.having(name)[:4], *[constructors.NAMESPACE] * is_a_field]
    if not isinstance(attempt.error, (KeyError, ValueError, AssertionError, NotImplementedError)):
        return []
    words = re.findall(r"""["']([\w+-]{1,20})["']""", attempt.failing_code + message)
    return literals(*[*dict.fromkeys(words)][:4])


def _missing(attempt: Attempt, group: Group, known: Known, is_call: bool) -> Iterator[Change]:
    """A field that a config or a batch lacks, or an argument that `**kwargs` should have carried."""
    error = attempt.error
    names = re.findall(r"(?:has no attribute|required .*?arguments?:) '(\w+)'", str(error))
    names += [key for key in error.args[:1] if isinstance(key, str)] if isinstance(error, KeyError) else []
    holders = [((), group), *((route, slot.value) for route, slot in slots_in(group))]
    for name in names[:1]:
        for route, holder in holders:
            if not isinstance(holder, Group) or not holder.is_open or any(slot.name == name for slot in holder.slots):
                continue
            if holder.form == "{}" or name.isidentifier():
                added = (
                    inputs.slot_for(Parameter(name), attempt.tensors, known)
                    if is_call
                    else constructors.slot_for(Parameter(name), attempt.guess.target, known, constructors.DEEPEST)
                )
                yield SURE + 0.2 * (not route), with_value(group, route, replace(holder, slots=(*holder.slots, added)))


def _renumbered(group: Group, message: str) -> Iterator[Change]:
    """A shape error names the size that was given and the size that was wanted."""
    numbers = [int(number) for number in dict.fromkeys(re.findall(r"\d+", message)) if 0 < int(number) <= 4096]
    for old, new in permutations(numbers[:MOST_NUMBERS], 2):
        cost = 1 + (min(old, new) <= 2) + (min(old, new) == 1)
        yield cost, changed(group, lambda slot: renumbered(slot.value, old, new))  # noqa: B023
        for route, slot in slots_in(group):
            if renumbered(slot.value, old, new) != slot.value:
                yield cost + 0.3, with_value(group, route, renumbered(slot.value, old, new))


def _other_tensors(attempt: Attempt, call: Group) -> Iterator[Change]:
    layer, message = attempt.failing_layer, str(attempt.error)
    floats = [tensor for tensor in tensors_of(call) if tensor.maker == "normal"]

    def each(make: Random | str) -> Group:
        def change(slot: Slot) -> Value | None:
            if not isinstance(slot.value, Random) or slot.value not in floats:
                return slot.value
            return replace(slot.value, maker=make) if isinstance(make, str) else make

        return changed(call, change)

    for rank, tensor in enumerate(inputs.for_layer(layer) if layer is not None else ()):
        yield 0.5 + rank * 0.5, each(tensor)
        for route, slot in slots_in(call):
            if isinstance(slot.value, Random):
                yield 0.7 + rank * 0.5, with_value(call, route, tensor)
    yield from ((1 + rank * 0.3, each(tensor)) for rank, tensor in enumerate(attempt.tensors))
    yield (0.5 if attempt.stage is Stage.TRAINING or "between 0 and 1" in message else 6), each("positive")
    for sign, maker in (("require grad", "leaf"), ("omplex", "complex")):
        if sign in message:
            yield 0.5, each(maker)
    viewed = [tuple(map(int, sizes.split(","))) for sizes in re.findall(r"shape '\[([\d, ]+)\]' is invalid", message)]
    for route, slot in slots_in(call):
        if isinstance(slot.value, Random) and slot.name in attempt.failing_code:
            yield from ((0.3, with_value(call, route, replace(slot.value, shape=shape))) for shape in viewed)
        if isinstance(slot.value, Random) and re.search(r"Long|indices|integer|out of (range|bounds)", message):
            yield 1, with_value(call, route, replace(slot.value, maker="index", high=2))
