"""Finds, by calling it, the way that a module offers to drop the graph that it keeps from a call."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ..holders import node_of
from . import limits, screening, signatures
from .guesses import Guess
from .recipe import Recipe
from .values import BATCH, Code, with_value

# Other methods are called only if they mention the state: one of them may upload or download something.
TENDS = r"^(?!.*(param|weight|grad))(.*reset|clear|.*detach|flush|truncate|(init|zero)\w*_(state|hidden|mem|cache))"
PREPARES = TENDS + r"|^(setup|begin|start|new)"
ASKS = r"reset|clear|first|^new_|^init"
ARGUMENTS = {r"batch|^(b|n|bs|bsz)$": str(BATCH), r"device": "device", r"dtype": "torch.float32"}
DEPTH = 3


def _has_graph(value: Any, depth: int = DEPTH) -> bool:
    if isinstance(value, torch.Tensor):
        return node_of(value) is not None
    if not depth or callable(value) or isinstance(value, (str, bytes, range)):
        return False
    inner = value if isinstance(value, Mapping) else getattr(value, "__dict__", None)
    parts = inner.values() if inner is not None else value if hasattr(value, "__reversed__") else ()
    return any(_has_graph(part, depth - 1) for part in (value if isinstance(value, tuple) else parts))


def _held(model: nn.Module) -> set[tuple[nn.Module, str]]:
    members = ((part, item) for part in model.modules() for item in (vars(part) | part._buffers).items())
    return {(part, name) for part, (name, value) in members if name != "_buffers" and _has_graph(value)}


def _invocation(owner: nn.Module, name: str) -> str:
    required = (given for given in signatures.of_function(getattr(owner, name)) if given.required)
    values = [next((v for key, v in ARGUMENTS.items() if re.search(key, given.key)), "") for given in required]
    return f"{name}({', '.join(values)})" if all(values) else ""


def preludes(model: nn.Module) -> Iterator[str]:
    names = (name for name in signatures.own_methods(type(model)) if re.search(PREPARES, name))
    return (f"model.{call}" for name in names if (call := _invocation(model, name)))


def _candidates(model: nn.Module, held: set[tuple[nn.Module, str]]) -> dict[str, str]:
    """The code, with the method's name. The model's own come first."""
    holders, state, found = {part for part, _ in held}, {name for _, name in held}, {}
    for owner in (owner for owner in model.modules() if not holders.isdisjoint(owner.modules())):
        methods = signatures.own_methods(type(owner))
        for name in sorted(methods, key=lambda name: not re.search(TENDS, name)):
            tends = re.search(TENDS, name) or state & signatures.names_in(methods[name])
            if tends and (call := _invocation(owner, name)):
                loop = f'for layer in model.modules():\n    if hasattr(layer, "{name}"):\n        layer.{call}'
                found[f"model.{call}" if owner is model else loop] = name
    return found


def _after_a_call(recipe: Recipe, device: str) -> dict[str, Any]:
    space = screening.loaded(recipe, device)
    space["model"] = eval(recipe.build, space).to(device)
    space["gain"] = torch.ones((), device=device, requires_grad=True)
    for weight in (weight for weight in space["model"].parameters() if weight.is_floating_point()):
        weight.requires_grad_(True)
    screening.call(recipe, space, graph=True)
    return space


def with_reset(guess: Guess, recipe: Recipe, device: str) -> Recipe:
    if recipe.reset or not recipe.build or guess.call is None:
        return recipe
    with contextlib.suppress(Exception, limits.Exceeded), limits.within(limits.SECONDS_PER_TRY):
        model = _after_a_call(recipe, device)["model"]
        held = _held(model)
        for code, name in _candidates(model, held).items():
            with contextlib.suppress(Exception):
                recipe = _with_method(recipe, code, name, device)
        for index, slot in enumerate(guess.call.slots if held and not recipe.reset else ()):
            if slot.default is False and re.search(ASKS, slot.name):
                asking = replace(guess, call=with_value(guess.call, (index,), Code("True")))
                return replace(recipe, call=asking.recipe().call, reset=slot.name)
    return recipe


def _with_method(recipe: Recipe, code: str, name: str, device: str) -> Recipe:
    space = _after_a_call(recipe, device)
    exec(recipe.after, space)
    model = space["model"]
    before, weights = _held(model), [weight.detach().clone() for weight in model.parameters()]
    exec(code, space)
    if _held(model) < before and all(map(torch.equal, weights, model.parameters())):
        resetting = replace(recipe, after=f"{recipe.after}\n{code}".strip(), reset=recipe.reset or name)
        screening.require_training(resetting, device)
        return resetting
    return recipe
