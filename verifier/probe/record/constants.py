"""Tells parameters that were declared constant and unfrozen by accident from ones meant to train."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch
from torch import nn

from ..instrument.frames import caller, is_program, stack
from ..instrument.modules import outermost
from ..instrument.operations import Operation, Watcher
from ..instrument.weak import by_tensor
from ..schema.places import Place


@dataclass
class FreezeHistory:
    made_in: CodeType | None = None  # None for a torch layer's weight, a copy or a loaded model
    declared_constant: bool = False
    unfrozen_at: set[Place] = field(default_factory=set)


class Constants(Watcher):
    def __init__(self) -> None:
        self.histories = by_tensor()
        self.has_changed = False  # a line has unfrozen a constant for the first time

    def attach(self) -> None:
        deepcopy: Any = nn.Parameter.__deepcopy__

        @functools.wraps(deepcopy)
        def inheriting(parameter: Any, memo: Any) -> Any:
            copy = deepcopy(parameter, memo)
            original = self._history(parameter)
            self.histories[copy] = FreezeHistory(None, original.declared_constant, set(original.unfrozen_at))
            self.has_changed |= original.declared_constant
            return copy

        nn.Parameter.__deepcopy__ = inheriting  # type: ignore[method-assign]

    def _history(self, parameter: torch.Tensor) -> FreezeHistory:
        history: FreezeHistory = self.histories.setdefault(parameter, FreezeHistory())
        return history

    def created(self, parameter: torch.Tensor) -> None:
        frame = caller()
        code = frame.f_code
        # Only a module declares its constants. A loader that rebuilds frozen weights declares nothing.
        outer = frame.f_back
        is_a_helper = outer and (outer.f_globals is frame.f_globals or "site-packages" not in code.co_filename)
        helped = [outer] if outer and is_a_helper and outer.f_code.co_name == "__init__" else []
        owners = (one.f_locals.get(one.f_code.co_varnames[0]) for one in (frame, *helped) if one.f_code.co_argcount)
        if is_program(code.co_filename) and any(isinstance(owner, nn.Module) for owner in owners):
            self.histories[parameter] = FreezeHistory(code, not parameter.requires_grad)

    def after(self, operation: Operation) -> None:
        if operation.name not in ("requires_grad_", "set requires_grad"):
            return
        parameter = operation.args[0]
        if isinstance(parameter, nn.Parameter):
            history = self._history(parameter)
            if parameter.requires_grad:
                self.has_changed |= history.declared_constant and not history.unfrozen_at.issuperset(stack()[:1])
                history.unfrozen_at.update(stack()[:1])
            elif caller().f_code is history.made_in:
                history.declared_constant = True

    def unfrozen_wholesale(self, parameter: torch.Tensor, modules: list[nn.Module]) -> bool:
        """Whether it was declared constant, and each line that unfroze it unfroze a whole network."""
        history = self._history(parameter)
        if not history.declared_constant or not history.unfrozen_at:
            return False
        owners = [module for module in modules if any(own is parameter for own in module.parameters())]
        # Unfreezing one layer that holds nothing but constants is aimed at those constants.
        networks = outermost(owners) + [
            owner for owner in owners if not all(self._history(p).declared_constant for p in owner.parameters())
        ]
        return all(
            any(all(place in self._history(p).unfrozen_at for p in net.parameters()) for net in networks)
            for place in history.unfrozen_at
        )
