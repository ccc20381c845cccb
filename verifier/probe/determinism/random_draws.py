"""Records each operation that draws from torch's generators, and can make its numbers independent of their order."""

from __future__ import annotations

import ctypes
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..instrument.frames import stack, text_of
from ..instrument.operations import SHAPE_ONLY, Operation, Watcher
from ..record.outputs import Outputs
from ..schema.run_plan import Seeding
from .repeatability import SEED
from .seeds import Seeds

UNWATCHED = {"backward", "grad", *SHAPE_ONLY}


def _generators() -> list[torch.Generator]:
    """CUDA counts as not started in a fork, such as a data worker, which cannot read its parent's generators."""
    return [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]


def _states() -> list[torch.Tensor]:
    return [generator.get_state() for generator in _generators()]


def _bytes(state: torch.Tensor) -> bytes:
    """Without an operation, which a tracer or a fake mode of the program's would see."""
    return ctypes.string_at(state.data_ptr(), state.untyped_storage().nbytes())


def _set(states: list[torch.Tensor]) -> None:
    for generator, state in zip(_generators(), states):
        generator.set_state(state)


class OwnGenerators(Watcher):
    """A `torch.Generator`'s methods cannot be wrapped, so its seed is noticed when it first draws."""

    def __init__(self, seeds: Seeds) -> None:
        self.seeds = seeds
        self.chosen: dict[int, int] = {}

    def before(self, operation: Operation) -> None:
        generator = operation.kwargs.get("generator")
        if generator is None or operation.is_nested or generator in _generators():
            return
        if (seed := generator.initial_seed()) not in self.chosen:
            fixed = self.chosen[seed] = int(self.seeds.chosen("a torch.Generator", seed))
            self.chosen[fixed] = fixed
        if self.chosen[seed] != seed:
            generator.manual_seed(self.chosen[seed])


class InPlaceDropout(Watcher):
    """On a GPU, dropout draws another mask in place than out of place. An edit between the two must change nothing."""

    def before(self, operation: Operation) -> None:
        if operation.name == "dropout" and operation.kwargs.get("inplace") and operation.written[0].is_cuda:
            operation.call = _with_the_fused_mask


def _with_the_fused_mask(tensor: torch.Tensor, p: float, training: bool, inplace: bool) -> torch.Tensor:
    is_off = not training or not p
    return tensor if is_off else tensor.mul_(torch.nn.functional.dropout(torch.ones_like(tensor), p))


class Draws(Watcher):
    def __init__(self, outputs: Outputs, seeding: Seeding | None) -> None:
        """With `seeding`, each draw has a seed of its own, from its operation and the listed ones of its lines."""
        self.outputs, self.seeding = outputs, seeding
        self.counts: Counter[str] = Counter()
        self.is_repeating = False

    def _is_watched(self, operation: Operation) -> bool:
        return not (self.is_repeating or operation.is_nested or operation.name in UNWATCHED)

    def _key(self, operation: Operation) -> str:
        assert self.seeding is not None
        lines = [text for text in map(text_of, stack()) if text in self.seeding.lines]
        return repr((operation.name, lines))

    def before(self, operation: Operation) -> None:
        if self._is_watched(operation):
            if self.seeding is not None and operation.name in self.seeding.operations:
                key = self._key(operation)
                for generator in _generators():
                    generator.manual_seed(zlib.crc32(f"{SEED} {key} {self.counts[key]}".encode()))
            operation.random_state = _states()

    def after(self, operation: Operation) -> None:
        # The operation may have started CUDA, which adds generators.
        before = operation.random_state
        if before is None or all(_bytes(old) == _bytes(new) for old, new in zip(before, _states())):
            operation.random_state = None
            return
        if self.seeding is not None:
            self.counts[self._key(operation)] += 1
        shape = [list(tensor.shape) for tensor in operation.outputs if not tensor.is_nested][:1]
        lines = [text_of(place) for place in stack()]
        self.outputs.write("draw", operation.name, [], stack=stack()[:1], lines=lines, shape=str(shape))

    @contextmanager
    def repeating(self, states: Any) -> Iterator[None]:
        """Draws what was drawn from these states, and leaves the generators as they are."""
        if states is None:
            yield
            return
        now, self.is_repeating = _states(), True
        _set(states)
        try:
            yield
        finally:
            _set(now)
            self.is_repeating = False
