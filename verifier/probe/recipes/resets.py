"""Finds a module's own way to drop the graph that it keeps between calls, by trying each likely method."""

from __future__ import annotations

import contextlib
import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ..instrument.graph import Node, node_of, walk
from . import limits, screening, signatures
from .guesses import Guess
from .protocol import Reset
from .recipe import Recipe
from .values import BATCH, Code, with_value

# Other methods are called only if they mention the state: one of them may upload or download something.
RESETS = r"^(?!.*(param|weight|grad))(.*reset|clear|.*detach|flush|truncate|(init|zero)\w*_(state|hidden|mem|cache))"
PREPARES = RESETS + r"|^(setup|begin|start|new)"
ASKS = r"reset|clear|first|^new_|^init"
ARGUMENTS = {r"batch|^(b|n|bs|bsz)$": str(BATCH), r"device": "device", r"dtype": "torch.float32"}
DEPTH = 3


Held = dict[tuple[nn.Module, str], list[Node]]


def _nodes_in(value: Any, depth: int = DEPTH) -> list[Node]:
    if isinstance(value, torch.Tensor):
        return [node for node in [node_of(value)] if node is not None]
    if not depth or callable(value):
        return []
    members = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    parts = value if isinstance(value, (list, tuple, deque)) else members.values()
    return [node for part in parts for node in _nodes_in(part, depth - 1)]


def _held(model: nn.Module) -> Held:
    members = ((part, item) for part in model.modules() for item in (vars(part) | part._buffers).items())
    return {(part, name): nodes for part, (name, v) in members if name != "_buffers" and (nodes := _nodes_in(v))}


def _graphs_of(model: nn.Module) -> dict[tuple[nn.Module, str], set[Node]]:
    """By attribute, since a log of the last call may keep the very graph that the state has dropped."""
    return {place: set(walk(nodes)) for place, nodes in _held(model).items()}


def _invocation(owner: nn.Module, name: str) -> str:
    required = (given for given in signatures.of_function(getattr(owner, name)) if given.required)
    values = [next((v for key, v in ARGUMENTS.items() if re.search(key, given.key)), "") for given in required]
    return f"{name}({', '.join(values)})" if all(values) else ""


def setup_calls(model: nn.Module) -> Iterator[str]:
    names = (name for name in signatures.own_methods(type(model)) if re.search(PREPARES, name))
    return (f"model.{call}" for name in names if (call := _invocation(model, name)))


def _candidates(model: nn.Module, held: Held, functions: list[Reset]) -> list[Reset]:
    """The model's own methods come first."""
    holders, state, found = {part for part, _ in held}, {name for _, name in held}, {}
    for owner in (owner for owner in model.modules() if not holders.isdisjoint(owner.modules())):
        methods = signatures.own_methods(type(owner), of_the_class_too=True)
        for name in sorted(methods, key=lambda name: not re.search(RESETS, name)):
            may_reset = re.search(RESETS, name) or state & signatures.names_in(methods[name])
            if may_reset and (call := _invocation(owner, name)):
                loop = f'for layer in model.modules():\n    if hasattr(layer, "{name}"):\n        layer.{call}'
                found[f"model.{call}" if owner is model else loop] = name
    own = [Reset(code, name, [], []) for code, name in found.items()]
    return own + [function for function in functions if state.intersection(function.attributes)]


def _after_a_call(recipe: Recipe, device: str) -> dict[str, Any]:
    namespace = screening.loaded(recipe, device)
    namespace["model"] = eval(recipe.build, namespace).to(device)
    namespace["gain"] = torch.ones((), device=device, requires_grad=True)
    for weight in (weight for weight in namespace["model"].parameters() if weight.is_floating_point()):
        weight.requires_grad_(True)
    screening.call(recipe, namespace, graph=True)
    return namespace


def with_reset(guess: Guess, recipe: Recipe, functions: list[Reset], device: str) -> Recipe:
    if recipe.reset or not recipe.build or guess.call is None:
        return recipe
    with contextlib.suppress(Exception, limits.Exceeded), limits.within(limits.SECONDS_PER_TRY):
        model = _after_a_call(recipe, device)["model"]
        held = _held(model)
        for reset in _candidates(model, held, functions):
            with contextlib.suppress(Exception):
                recipe = _if_it_works(recipe, reset, device)
        for index, slot in enumerate(guess.call.slots if held and not recipe.reset else ()):
            if slot.default is False and re.search(ASKS, slot.name):
                asking = replace(guess, call=with_value(guess.call, (index,), Code("True")))
                return replace(recipe, call=asking.recipe().call, reset=slot.name)
    return recipe


def _if_it_works(recipe: Recipe, reset: Reset, device: str) -> Recipe:
    """Adds the reset if it drops the old graph. A learned initial state may still have a new one."""
    imports, after = [*dict.fromkeys([*recipe.imports, *reset.imports])], f"{recipe.after}\n{reset.code}".strip()
    resetting = replace(recipe, imports=imports, after=after, reset=recipe.reset or reset.name)
    namespace = _after_a_call(resetting, device)
    exec(recipe.after, namespace)
    model = namespace["model"]
    before, weights = _graphs_of(model), [weight.detach().clone() for weight in model.parameters()]
    exec(reset.code, namespace)
    after_it = _graphs_of(model)
    if all(graph <= after_it.get(place, set()) for place, graph in before.items()) or not all(
        map(torch.equal, weights, model.parameters())
    ):
        return recipe
    screening.require_training(resetting, device)
    return resetting
