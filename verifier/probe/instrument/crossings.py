"""Gives a twin to each value that leaves torch, and puts the twin in its place when it comes back."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from ..schema.cuts import CutKind
from .operations import BackwardCall, Operation, Watcher
from .tensors import is_readable, mapped
from .twins import ARITHMETIC, Listener, Twinned, follow_lists, listener, twin_of, with_twin
from .weak import by_tensor

KINDS = {
    **dict.fromkeys(("detach", "detach_", "get data"), CutKind.DETACH),
    **dict.fromkeys(("item", "tolist", "__float__"), CutKind.NUMBER),
    **dict.fromkeys(("numpy", "__array__"), CutKind.ARRAY),
    **dict.fromkeys(("tensor", "as_tensor", "asarray", "new_tensor", "from_numpy", "Variable"), CutKind.COPY),
    **dict.fromkeys(("requires_grad_", "set requires_grad"), CutKind.LEAF),
    "__deepcopy__": CutKind.DEEPCOPY,
}
EXITS = (CutKind.NUMBER, CutKind.ARRAY)
MOST_ELEMENTS, MOST_ARRAYS = 4096, 64  # that are recognised by their values
TAKING_NUMBERS = {*ARITHMETIC, "div", "setitem", *(f"{side}{name}" for side in "ri" for name in (*ARITHMETIC, "div"))}


def cut_kind(operation: Operation) -> CutKind | None:
    if operation.is_nested or listener.in_numpy:
        return None
    if operation.name in ("as_tensor", "asarray") and isinstance(data_of(operation), torch.Tensor):
        return None  # it keeps the graph
    return KINDS.get(operation.name)


def data_of(operation: Operation) -> Any:
    """What a cut is applied to."""
    given = (*operation.args, *operation.kwargs.values(), None, None)
    return given[operation.name in ("new_tensor", "Variable")]


def detach_what_is_refused(operation: Operation) -> None:
    call, tensor = operation.call, data_of(operation)
    if cut_kind(operation) is CutKind.ARRAY or (cut_kind(operation) is CutKind.DEEPCOPY and not tensor.is_leaf):
        operation.call = lambda given, *args, **kwargs: call(given.detach(), *args, **kwargs)


def _single(number: float) -> bytes:
    """Round numbers are equal by chance, and the rest only if one is a copy of the other."""
    return b"" if abs(number) > 1e38 or (number * 256).is_integer() else struct.pack("f", number)


class Crossings(Watcher):
    """Other watchers say, through `twin_for`, which values get a twin, and learn of each return from `returned`."""

    def __init__(self) -> None:
        self.twin_for: list[Callable[[Operation], torch.Tensor | None]] = []
        self.returned: list[Callable[[torch.Tensor, list[torch.Tensor], bool], None]] = []
        # `float()` strips a twin, and no mode sees `torch.Tensor(data)`. Those are recognised by their values.
        self.numbers: dict[bytes, torch.Tensor] = {}
        self.arrays: deque[torch.Tensor] = deque(maxlen=MOST_ARRAYS)
        self.known = by_tensor()  # each tensor that was looked at, with the one that stands for it

    def attach(self) -> None:
        Listener.on_value = staticmethod(self._remember)
        follow_lists()

    def _remember(self, value: Any) -> None:
        self.known[value._twin] = None
        if isinstance(value, float):
            self.numbers[_single(float(value))] = value._twin  # type: ignore[attr-defined]
            self.numbers.pop(b"", None)
        else:
            self.arrays.append(value._twin)

    def twin(self, value: Any) -> Any:
        """Or the value itself, if it has none."""
        found = self.numbers.get(_single(value)) if type(value) is float else twin_of(value)
        if found is None and self.arrays and type(value).__name__ == "ndarray" and value.dtype.kind == "f":
            found = self._array_like(torch.tensor(value.copy()))
        return value if found is None else found

    def parts(self, data: Any) -> list[torch.Tensor]:
        """The tensors and twins in the data for a new tensor."""
        if isinstance(data, (list, tuple)):
            return [part for item in data for part in self.parts(item)]
        return [twin] if isinstance(twin := self.twin(data), torch.Tensor) else []

    def assembled(self, data: Any, like: torch.Tensor) -> torch.Tensor:
        """`like`, but computed from the data's parts, and on their device."""
        device = self.parts(data)[0].device

        def stacked(item: Any, constant: torch.Tensor) -> torch.Tensor:
            if not self.parts(item):
                return constant.to(device)
            if isinstance(item, (list, tuple)):
                return torch.stack(list(map(stacked, item, constant)))
            twin: torch.Tensor = self.twin(item).to(device, like.dtype).reshape(constant.shape)
            is_faithful = torch.allclose(twin, constant.to(device), rtol=1e-3, atol=1e-5, equal_nan=True)
            return twin if is_faithful else constant.to(device)

        return stacked(data, like.detach()).clone()

    def before(self, operation: Operation) -> None:
        if operation.is_nested or listener.in_numpy:
            return
        if self.numbers or self.arrays:
            operation.substitute(self._standing_for)
            if operation.name.strip("_") in TAKING_NUMBERS:
                operation.args = mapped(operation.args, self.twin, (Twinned, float))
                vars(operation).pop("inputs", None)

    def _standing_for(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor not in self.known:
            self.known[tensor] = None
            if type(tensor) is torch.Tensor and tensor.is_leaf and tensor.is_floating_point() and is_readable(tensor):
                self._recognise(tensor)
        found: torch.Tensor | None = self.known[tensor]
        return tensor if found is None else found

    def _array_like(self, tensor: torch.Tensor) -> torch.Tensor | None:
        alike = (twin for twin in reversed(self.arrays) if twin.shape == tensor.shape)
        found = next((twin for twin in alike if torch.allclose(twin.to(tensor), tensor, 1e-5, 1e-6)), None)
        return found if found is not None and any(map(_single, tensor.flatten()[:MOST_ELEMENTS].tolist())) else None

    def _recognise(self, tensor: torch.Tensor) -> None:
        data: Any = self._array_like(tensor)
        data = tensor.tolist() if data is None and tensor.numel() <= MOST_ELEMENTS else data
        if parts := self.parts(data):
            self.known[tensor] = copy = self.assembled(data, tensor)
            self.known[copy] = None
            for tell in self.returned:
                tell(copy, parts, isinstance(data, list))

    def after(self, operation: Operation) -> None:
        kind = cut_kind(operation)
        twins = (twin for ask in self.twin_for if (twin := ask(operation)) is not None) if kind in EXITS else iter(())
        if (twin := next(twins, None)) is not None:
            twinned = with_twin(operation.result, twin)
            operation.result = operation.result if operation.name == "__float__" else twinned
        for tensor in operation.outputs:
            self.known.setdefault(tensor, None)

    def after_backward(self, backward: BackwardCall) -> None:
        if not backward.event.returns:
            self.numbers.clear()
            self.arrays.clear()
