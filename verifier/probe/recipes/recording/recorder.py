"""Watches an example's calls, and keeps the arguments of those into the project's classes and functions."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch
from torch import nn

from ...instrument.frames import real_path
from ..protocol import Name
from ..values import Group, tensors_of
from .to_values import Argument, Converter

MOST_PER_NAME = 3
FORWARD = ("forward", "__call__")
NOT_PLAIN = inspect.CO_GENERATOR | inspect.CO_COROUTINE
# Whoever calls these, or turns them on, has chosen not to train, or to have the input written to.
NOT_FOR_TRAINING = r"in_?place|cache|infer|generat|stream|decod|sampl|export|deploy|fuse|eval|past|script|jit"


@dataclass(frozen=True)
class Recording:
    """One use of a class or function. The groups hold its arguments by name."""

    origin: str = dataclasses.field(compare=False)
    build: Group | None  # None for a function
    method: str = ""
    call: Group | None = None  # None if it was only built
    is_inference: bool = False  # the example itself called it, with gradients off


def name_of(thing: Any) -> Name:
    return real_path(getattr(sys.modules.get(thing.__module__), "__file__", None) or ""), thing.__qualname__


class Recorder:
    def __init__(
        self, files: set[str], origin: str, wanted: Name, called: Callable[[], object], returned: Callable[[], object]
    ) -> None:
        """The two callbacks are for a call of the `wanted` one."""
        self.files, self.origin, self.wanted = files, origin, wanted
        self.called, self.returned = called, returned
        self.converter = Converter(_is_importable)
        self.calls: dict[Name, list[Recording]] = {}
        self.entered: set[int] = set()  # the modules that a call is under way in

    def on_call(self, frame: FrameType, *_: Any) -> Any:
        code = frame.f_code
        with contextlib.suppress(Exception):  # the example goes on without that recording
            if code.co_name == "__init__":
                return self._on_construction(frame)
            is_public = code.co_name[0].isalpha() or code.co_name in FORWARD
            if is_public and not code.co_flags & NOT_PLAIN and real_path(code.co_filename) in self.files:
                return self._on_call(frame)
        return None

    def recordings(self) -> dict[Name, list[Recording]]:
        found = {name: [*calls] for name, calls in self.calls.items()}
        for made, arguments in [*self.converter.constructions.values()]:
            name = name_of(type(made))
            if isinstance(made, nn.Module) and name[0] in self.files and not found.get(name):
                with contextlib.suppress(Exception):
                    found[name] = [Recording(self.origin, Group("", self.converter.slots(arguments)))]
        return found

    def _on_construction(self, frame: FrameType) -> Any:
        made, known = frame.f_locals[frame.f_code.co_varnames[0]], self.converter.constructions
        may_be_passed = isinstance(made, nn.Module) or dataclasses.is_dataclass(made)
        if id(made) in known or not (may_be_passed or name_of(type(made))[0] in self.files):
            return None
        known[id(made)] = made, [*_arguments(frame, type(made).__init__)][1:]
        return _at_the_end(frame, lambda has_raised: has_raised and known.pop(id(made)))

    def _on_call(self, frame: FrameType) -> Any:
        code = frame.f_code
        owner = frame.f_locals.get("self")
        if isinstance(owner, nn.Module):
            if id(owner) in self.entered or id(owner) not in self.converter.constructions:
                return None
            method = code.co_name * (code.co_name not in FORWARD)
            name, function = name_of(type(owner)), getattr(type(owner), code.co_name)
        else:
            owner, method, function = None, "", frame.f_globals[code.co_name]
            if inspect.unwrap(function).__code__ is not code:
                return None
            name = name_of(function)
        calls = self.calls.setdefault(name, [])
        if sum(known.method == method for known in calls) >= MOST_PER_NAME or re.search(NOT_FOR_TRAINING, method):
            return None
        call = Group("", self.converter.slots([*_arguments(frame, function)][owner is not None :]))
        if method and not tensors_of(call):
            return None
        build = None if owner is None else Group("", self.converter.slots(self.converter.constructions[id(owner)][1]))
        is_inference = not (self.entered or torch.is_grad_enabled())
        # It is kept at once, since the example's time may run out inside the call.
        calls.append(recording := Recording(self.origin, build, method, call, is_inference))
        self.entered.add(id(owner))
        if is_wanted := name == self.wanted and not method:
            self.called()

        def ended(has_raised: bool) -> None:
            self.entered.discard(id(owner))
            if has_raised or calls.count(recording) > 1:
                calls.remove(recording)
            elif is_wanted:
                self.returned()

        return _at_the_end(frame, ended)


def _at_the_end(frame: FrameType, ended: Callable[[bool], object]) -> Any:
    """A tracer for one frame. Tests pass bad arguments on purpose, so a call that raises must not count."""
    frame.f_trace_lines, last = False, "call"

    def on_event(_: FrameType, event: str, __: Any) -> Any:
        nonlocal last
        if event == "return":
            ended(last == "exception")
        last = event
        return on_event

    return on_event


def _arguments(frame: FrameType, function: Any) -> Iterator[Argument]:
    """Those that differ from their defaults. A constructor may go on to change a list that it was given."""
    code: CodeType = frame.f_code
    names, given = code.co_varnames, frame.f_locals
    count = code.co_argcount + code.co_kwonlyargcount
    has_more, has_keywords = (bool(code.co_flags & flag) for flag in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS))
    more = given[names[count]] if has_more else ()
    declared = inspect.signature(function).parameters
    for index, name in enumerate(names[: code.co_argcount] if more else names[:count]):
        value, default = given[name], declared[name].default if name in declared else inspect.Parameter.empty
        is_default = value is default or (type(value) is type(default) in (int, float, str) and value == default)
        if more or not is_default:
            kept = copy.copy(value) if type(value) in (list, dict) else value
            yield Argument(name, kept, bool(more) or index < code.co_posonlyargcount)
    yield from (Argument(f"{names[count]}_{index}", value, True) for index, value in enumerate(more))
    yield from (Argument(name, given[name]) for name in names[code.co_argcount : count] if more)
    yield from (Argument(*item) for item in (given[names[count + has_more]].items() if has_keywords else ()))


def _is_importable(module: ModuleType) -> bool:
    """A harness must do without the example's own file."""
    stem = os.path.basename(getattr(module, "__file__", None) or "")
    return module.__name__ != "__main__" and not re.match(r"test_|conftest|.*_test\.py", stem)
