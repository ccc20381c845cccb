"""Runs a recipe's harness as it will be written, but in this process and without the probe."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from ..instrument.torch_errors import kind_of
from ..schema.events import FaultKind
from . import limits, script
from .protocol import Screened
from .recipe import UNFROZEN, Conditions, Recipe

STEPS, STEPS_IF_QUICK, QUICK_SECONDS = 2, 10, 0.1


def loaded(recipe: Recipe, device: str, conditions: Conditions = (), steps: int = STEPS) -> dict[str, Any]:
    namespace: dict[str, Any] = {"__name__": "harness"}
    exec(script.as_test(replace(recipe, may_use_gpu=device != "cpu"), conditions, steps, []), namespace)
    return namespace


def call(recipe: Recipe, namespace: dict[str, Any], graph: bool = False) -> Any:
    exec(recipe.before, namespace)
    for given in recipe.inputs:
        namespace[given.name] = eval(given.with_graph if graph else given.code, namespace)
    return eval(recipe.call, namespace)


def in_words(error: BaseException) -> str:
    kind = f"{type(error).__name__}: " * (type(error).__module__.rpartition(".")[0] != __package__)
    return (kind + " ".join(str(error).split())[:200]).rstrip(": ")


def _has_fault(recipe: Recipe, device: str, conditions: Conditions, steps: int = STEPS) -> bool:
    try:
        loaded(recipe, device, conditions, steps)[script.test_name(recipe)]()
    except RuntimeError as error:
        # A module that updates a frozen weight by hand does not take it unfrozen.
        if not kind_of(error) or (kind_of(error) is FaultKind.LEAF and UNFROZEN in conditions):
            raise
        return True
    return False


def require_training(recipe: Recipe, device: str) -> None:
    """Random inputs may suit a module in some steps and not in others."""
    start = time.process_time()
    if not _has_fault(recipe, device, ()) and time.process_time() - start < QUICK_SECONDS:
        _has_fault(recipe, device, (), STEPS_IF_QUICK)


def screen(recipe: Recipe, device: str) -> list[Screened]:
    """A large model that shows no fault is tried under fewer conditions."""
    found: list[Screened] = []
    deadline = time.monotonic() + limits.SECONDS_PER_SEARCH
    for conditions in recipe.condition_sets():
        if time.monotonic() > deadline and not any(earlier.has_fault for earlier in found):
            break
        if any(earlier.refusal and set(earlier.conditions) <= set(conditions) for earlier in found):
            continue
        try:
            with limits.within(limits.SECONDS_PER_TRY * (1 if conditions else 2)):  # as a large model's try had
                found.append(Screened(conditions, _has_fault(recipe, device, conditions)))
        except (Exception, SystemExit, limits.Exceeded) as error:
            found.append(Screened(conditions, False, in_words(error)))
    return found
