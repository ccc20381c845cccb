"""The guesses that a failed attempt suggests, each with a cost: the less likely to help, the higher."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from .. import resets
from ..attempts import Attempt, Phase
from ..guesses import Guess
from ..guessing import constructors, inputs, shrinking, stand_ins
from ..limits import LARGE_INPUT, TooLarge
from ..recording.recorder import NOT_FOR_TRAINING
from ..signatures import Parameter
from ..values import Code, Group, Slot, Value, changed, largest_tensor, render, slots_in, with_value
from .hints import LENGTHS, UNRELATED, Hints
from .reshaping import Mutation, with_other_numbers, with_other_tensors

COSTS = (0.5, 1.2, 1.6, 2.2, 3.0)  # of changing an argument, by its distance from the error
CROWDING = 0.03
MOST_OPTIONS = 24
SURE = -3.0  # one line may ask for many fields, and none of them looks like progress


def next_guesses(attempt: Attempt) -> Iterator[tuple[float, Guess]]:
    guess = attempt.guess
    if guess.build and isinstance(attempt.error, TooLarge):
        if not guess.origin:  # an example has a start for each size
            smaller = [
                *enumerate(shrinking.versions(guess.build)),
                *((2, b) for b in shrinking.one_size_at_a_time(guess.build)),
            ]
            yield from ((cost, replace(guess, build=build, call=None)) for cost, build in smaller)
            yield 4, replace(guess, call=None, may_be_large=True)
        return
    if attempt.phase is Phase.BUILDING and any(frame.f_globals is vars(torch.hub) for frame, _ in attempt.frames):
        yield SURE + 0.1, replace(guess, skips_downloads=True)
    hints = Hints(attempt)
    if guess.call and attempt.phase > Phase.BUILDING:
        for cost, call in _ranked(
            guess.call, *_common(hints, guess.call, True), *with_other_tensors(hints, guess.call)
        ):
            is_large = guess.may_be_large or (hints.wants_larger_inputs and largest_tensor(call) > LARGE_INPUT)
            yield cost, replace(guess, call=call, may_be_large=is_large)
        for setup_call in resets.setup_calls(attempt.model) if guess.build and not guess.setup_call else ():
            yield 2, replace(guess, setup_call=setup_call)
    if guess.build and attempt.phase is Phase.BUILDING:
        yield SURE, replace(guess, build=changed(guess.build, _not_pretrained))
    is_settled = guess.origin and attempt.phase > Phase.BUILDING  # an example's own arguments have built it
    for cost, build in (
        _ranked(guess.build, *_common(hints, guess.build, False)) if guess.build and not is_settled else ()
    ):
        if attempt.phase is Phase.BUILDING:
            yield cost, replace(guess, build=build)
        else:
            yield cost + 1, replace(guess, build=build)
            yield cost + 1.5, replace(guess, build=build, call=None)


def _ranked(group: Group, *mutations: Mutation) -> Iterator[Mutation]:
    """Each adds to the cost of the next, so that the many changes to a call leave room for those to the model."""
    seen = {render(group)}
    for cost, mutated in sorted(mutations, key=lambda mutation: mutation[0]):
        if (text := render(mutated)) not in seen:
            seen.add(text)
            yield cost + CROWDING * len(seen), mutated


def _not_pretrained(slot: Slot) -> Value | None:
    """A run cannot download weights."""
    is_text = isinstance(slot.default, str) or (isinstance(slot.value, Code) and slot.value.text[0] in "'\"")
    if re.search(r"pretrained|(^|_)weights$", str(slot.name)) and (is_text or slot.default is True):
        return Code("None" if is_text else "False")
    return slot.value


def _common(hints: Hints, group: Group, is_call: bool) -> Iterator[Mutation]:
    yield from _missing(hints.attempt, group, is_call)
    yield from with_other_numbers(hints, group)
    yield from ((1, harmonised) for harmonised in hints.in_step(group))
    # One line may need all of its arguments to change alike, as when each is a list with one entry for each axis.
    for rank in range(len(LENGTHS)):
        yield 1 + rank * 0.4, changed(group, partial(_by_hint, hints, rank))
    for route, slot in slots_in(group):
        distance, is_blamed = hints.distance(slot), hints.blames(slot)
        if slot.value is None and distance == UNRELATED and repr(slot.default) not in ("None", "()", "[]", "0"):
            continue
        if slot.value is None and isinstance(slot.default, bool) and re.search(NOT_FOR_TRAINING, slot.name):
            continue
        if re.search(rf"(unexpected keyword|multiple values for (keyword )?)\s?argument '{slot.name}'", hints.message):
            yield 0, with_value(group, route, None)
        cost = COSTS[distance] + (slot.value is None and not is_blamed) - 0.5 * is_blamed
        hinted = hints.values_for(slot) if distance < UNRELATED or is_blamed else []
        options = [option for option in dict.fromkeys((*hinted, *slot.options)) if option != slot.value]
        for rank, option in enumerate(options[: MOST_OPTIONS if distance < UNRELATED or slot.value else 2]):
            yield cost + rank * 0.4, with_value(group, route, _with_the_fields_of(slot.value, option))
            if slot.value is not None and distance < UNRELATED and rank < 4:
                yield cost + rank * 0.4 + 0.3, changed(group, partial(_like, slot, option))


def _like(model: Slot, option: Value, slot: Slot) -> Value | None:
    """Arguments that got the same guess for the same reason are probably wrong in the same way."""
    return option if slot.value == model.value and slot.options[:2] == model.options[:2] else slot.value


def _by_hint(hints: Hints, rank: int, slot: Slot) -> Value | None:
    return next(iter(hints.of_another_form(slot)[rank:]), slot.value) if hints.is_alike(slot) else slot.value


def _with_the_fields_of(old: Value | None, new: Value) -> Value:
    """A namespace that turns out to be called keeps what it has been asked for so far."""
    is_promoted = new == stand_ins.NETWORK and isinstance(old, Group) and old.form == stand_ins.NAMESPACE.form
    return replace(stand_ins.NETWORK, slots=old.slots) if is_promoted and isinstance(old, Group) else new


def _field(attempt: Attempt, name: str, is_call: bool) -> Slot:
    is_flag = re.search(rf"\b(if|and|or|not) [\w.]+\.{re.escape(name)}(:| and | or | else )", attempt.failing_code)
    annotation = "bool" if is_flag else "callable" * (f".{name}(" in attempt.failing_code)
    parameter = Parameter(name, annotation=annotation, module=attempt.guess.target.__module__)
    if is_call:
        return inputs.slot_for(parameter, attempt.tensors)
    return constructors.slot_for(parameter, attempt.guess.target, constructors.DEEPEST)


def _missing(attempt: Attempt, group: Group, is_call: bool) -> Iterator[Mutation]:
    """A field that a config or a batch lacks, or an argument that `**kwargs` should have passed on."""
    error = attempt.error
    required = re.findall(r"'(\w+)'", "".join(re.findall(r"required .*?arguments?:(.*)", str(error))))
    yield (
        SURE,
        changed(group, lambda slot: slot.value or (next(iter(slot.options), None) if slot.name in required else None)),
    )
    names = [*required, *re.findall(r"has no attribute '(\w+)'", str(error))]
    names += [key for key in error.args[:1] if isinstance(key, str)] if isinstance(error, KeyError) else []
    holders = [((), group), *((route, slot.value) for route, slot in slots_in(group))]
    for name in names[:1]:
        for route, holder in holders:
            if not isinstance(holder, Group) or not holder.is_open or any(slot.name == name for slot in holder.slots):
                continue
            if holder.form == "{}" or name.isidentifier():
                added = _field(attempt, name, is_call)
                yield SURE + 0.2 * (not route), with_value(group, route, replace(holder, slots=(*holder.slots, added)))
