"""Tries one guess, and notes how far it got and what stopped it."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import math
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from types import FrameType
from typing import Any

import torch
from torch import nn

from ..instrument.frames import is_program, real_path
from ..instrument.torch_errors import kind_of
from . import limits, screening, signatures
from .guesses import Guess
from .guessing import inputs
from .importing import Importer
from .protocol import Line
from .recipe import Recipe
from .values import Random, following, largest_tensor


class NoFloats(ValueError):
    """Nothing can be trained through such a call."""


class Phase(IntEnum):
    BUILDING = 0
    CALLING = 1
    TRAINING = 2
    DONE = 3


@dataclass
class Attempt:
    guess: Guess
    recipe: Recipe
    phase: Phase = Phase.BUILDING
    error: BaseException | None = None
    model: Any = None
    tensors: list[Random] = field(default_factory=list)  # that the model is likely to take
    lines: set[Line] = field(default_factory=set)  # that ran
    used: set[type] = field(default_factory=set)  # the classes whose code ran in the call
    runs_backward: bool = False
    has_arguments: bool = False  # the objects that it is given in this phase have been built
    steps: set[tuple[Any, int]] = field(default_factory=set)  # the lines that ran in this phase
    waiting: set[int] = field(default_factory=set)  # the layers that have not been called

    @property
    def progress(self) -> tuple[int, ...]:
        """A count of the layers that were called would make a deeper model look like a better guess."""
        return self.phase, self.has_arguments, len(self.steps), -len(self.waiting)

    @property
    def frames(self) -> list[tuple[FrameType, int]]:
        return list(traceback.walk_tb(self.error.__traceback__)) if self.error else []

    @property
    def failing_code(self) -> str:
        """The innermost statements, with the line above each, which may hold its condition."""
        own = [(frame.f_code.co_filename, line) for frame, line in self.frames if is_program(frame.f_code.co_filename)]
        return "".join(linecache.getline(file, line + shift) for file, line in own[-2:] for shift in (-1, 0))

    @property
    def failing_layer(self) -> nn.Module | None:
        owners = (frame.f_locals.get("self") for frame, _ in reversed(self.frames))
        return next((owner for owner in owners if isinstance(owner, nn.Module)), None)


@dataclass
class Evaluator:
    files: set[str]  # the project's
    importer: Importer
    device: str = "cpu"
    inferring: bool = False  # in eval mode and without gradients
    trains: bool = True  # else one call is enough
    slow_to_build: Attempt | None = None  # its model serves the next guess that differs only in the call

    def attempt(self, guess: Guess, is_new: Callable[[Recipe], bool]) -> Attempt | None:
        """Builds, calls and trains a guess. None if its recipe was tried before."""
        attempt = Attempt(guess, guess.recipe())
        if guess.call and not is_new(attempt.recipe):
            return None
        uses = self.importer.uses()
        try:
            with limits.within(limits.SECONDS_PER_TRY * (1 + guess.may_be_large)), contextlib.ExitStack() as stack:
                stack.callback(self.importer.require_unused, uses)
                self._build(attempt)
                if not guess.call and not is_new(attempt.recipe):
                    return None
                self._call(attempt)
                attempt.phase = Phase.TRAINING
                if self.trains:
                    screening.require_training(attempt.recipe, self.device)
            attempt.phase = Phase.DONE
        except (Exception, SystemExit, limits.Exceeded) as error:
            attempt.error = error
        return attempt

    def _build(self, attempt: Attempt) -> None:
        guess = attempt.guess
        torch.default_generator.manual_seed(0)
        if (known := self.slow_to_build) and known.recipe.build == attempt.recipe.build and guess.may_be_large:
            attempt.model, attempt.lines = known.model, set(known.lines)
        elif guess.build:
            namespace = screening.loaded(attempt.recipe, self.device)
            with (
                limits.at_most(limits.LARGE_MODEL if guess.may_be_large else limits.SMALL_MODEL),
                _traced(attempt, self.files),
            ):
                attempt.model = eval(attempt.recipe.build, namespace).to(self.device)
            if self.inferring:
                attempt.model.eval()
            self.slow_to_build = replace(attempt, lines=set(attempt.lines)) if guess.may_be_large else None
        attempt.tensors = inputs.likely_tensors(attempt.model, guess.build)
        if not guess.call:
            parameters = signatures.of_function(
                guess.function(attempt.model), inspect.cleandoc(guess.target.__doc__ or "")
            )
            call = inputs.arguments(parameters, attempt.tensors, attempt.model)
            attempt.guess = replace(guess, call=following(call, guess.recorded_call) if guess.recorded_call else call)
            is_large = math.prod(attempt.tensors[0].shape) > limits.SMALL_INPUT
            if guess.recorded_call:
                is_large = largest_tensor(guess.recorded_call) > limits.LARGE_INPUT
                if largest_tensor(guess.recorded_call) > limits.LARGEST_INPUT:
                    raise limits.TooLarge("its example has very large inputs")
            if is_large and guess.build and not guess.may_be_large:
                raise limits.TooLarge("it is set up for large inputs")
        attempt.recipe, attempt.phase = attempt.guess.recipe(), Phase.CALLING
        attempt.has_arguments, attempt.steps = False, set()
        attempt.waiting = set(map(id, attempt.model.modules() if guess.build else ()))
        attempt.used.clear()

    def _call(self, attempt: Attempt) -> None:
        namespace = screening.loaded(attempt.recipe, self.device) | {"model": attempt.model}
        try:
            with torch.set_grad_enabled(not self.inferring), _traced(attempt, self.files):
                output = screening.call(attempt.recipe, namespace)
            trains = any(tensor.requires_grad for tensor in namespace["floats"](output))
        except RuntimeError as error:
            if not kind_of(error):
                raise
            with (
                torch.no_grad(),
                _traced(attempt, self.files),
            ):  # the fault is what we are after, and must not hide a wrong shape
                output, trains = screening.call(attempt.recipe, namespace), False
        if attempt.runs_backward and (attempt.guess.method or not attempt.guess.build):
            raise ValueError("it runs a backward pass itself, so it is no part of a model")
        given = {item.name: namespace[item.name] for item in attempt.recipe.inputs}
        recipe = attempt.guess.recipe(returned=next((name for name in given if given[name] is output), ""))
        if not namespace["floats"](output):
            written = next((name for name in given if any(t._version for t in namespace["floats"](given[name]))), "")
            if not written:
                raise NoFloats("it returns no floating-point tensor")
            recipe = replace(recipe, written=written, inputs=[replace(item, spare=False) for item in recipe.inputs])
        weights = list(attempt.model.parameters()) if attempt.model is not None else []
        attempt.recipe = replace(
            recipe,
            trains=trains and any(weight.requires_grad for weight in weights),
            has_frozen=any(weight.is_floating_point() and not weight.requires_grad for weight in weights),
        )
        with contextlib.suppress(Exception), torch.no_grad(), _traced(attempt, self.files):
            screening.call(attempt.recipe, namespace)  # for the lines that only a later call runs


def _enters(frame: FrameType, attempt: Attempt) -> bool:
    target = attempt.guess.target
    if attempt.model is not None:
        return frame.f_locals.get("self") is attempt.model
    return frame.f_code is getattr(target.__init__ if attempt.guess.build else target, "__code__", None)


@contextlib.contextmanager
def _traced(attempt: Attempt, files: set[str]) -> Iterator[None]:
    def on_line(frame: FrameType, event: str, _: Any) -> Any:
        if event == "line":
            attempt.lines.add((real_path(frame.f_code.co_filename), frame.f_lineno))
            attempt.steps.add((frame.f_code, frame.f_lineno))
        return on_line

    def on_call(frame: FrameType, *_: Any) -> Any:
        code = frame.f_code
        attempt.runs_backward |= code is torch.autograd.backward.__code__
        if not attempt.has_arguments and _enters(frame, attempt):
            attempt.has_arguments, attempt.steps = True, set()
        if code.co_name == "forward" and isinstance(owner := frame.f_locals.get("self"), nn.Module):
            attempt.used.add(type(owner))
            attempt.waiting.discard(id(owner))
        return on_line if real_path(code.co_filename) in files else None

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(None)
