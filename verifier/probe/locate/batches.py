"""Follows where each step's data comes from, to tell batches that continue each other from independent ones."""

from __future__ import annotations

import itertools
from typing import NamedTuple, Union

import torch

from ..instrument.log import Progress
from ..instrument.operations import Operation, Watcher
from ..instrument.tensors import is_readable, tensors_in
from ..instrument.weak import by_tensor
from ..schema.old_tensors import Batches

DRAWS = {"bernoulli", "multinomial", "normal", "poisson", "rand", "rand_like", "randint", "randn", "randn_like"}
DRAWS |= {"randperm"}
CONSTANTS = {"empty", "eye", "full", "ones", "zeros"}
SLICING = {"__getitem__", "chunk", "narrow", "split", "split_with_sizes", "tensor_split"}
PASSES_KEPT = 2
MOST_KEPT = 4  # from each end of a pass
MOST_SOURCES = 128  # of one tensor


class Whole(NamedTuple):
    """A tensor that was drawn at random, loaded or computed from nothing."""

    number: int
    drawn: bool


class Slice(NamedTuple):
    """A range along one dimension of a larger tensor, by its place in the storage."""

    base: int
    offset: int
    stride: int
    size: int
    dim: int


class Pick(NamedTuple):
    """Rows that a random draw chose."""

    draw: Whole


Source = Union[Whole, Slice, Pick]


class BatchSources(Watcher):
    def __init__(self, progress: Progress, last: int) -> None:
        self.progress, self.last = progress, last
        self.sources = by_tensor()
        self.bases = by_tensor()
        self.numbers = itertools.count()
        self.inputs: dict[int, list[tuple[frozenset[Source], list[int]]]] = {}  # what entered a graph, by pass
        self.data: dict[int, list[torch.Tensor]] = {}  # of the last passes: the first inputs, and the targets
        self.shapes: dict[Slice, torch.Size] = {}
        self.permutations: set[Source] = set()
        self.shuffled = False

    def _of(self, tensor: torch.Tensor) -> frozenset[Source]:
        sources: frozenset[Source] = self.sources.setdefault(tensor, frozenset([Whole(next(self.numbers), False)]))
        return sources

    def after(self, operation: Operation) -> None:
        if self.progress.backwards > self.last or any(tensor.is_nested for tensor in operation.inputs):
            return
        if operation.built_at is not None:
            if self.progress.recording:
                data = [tensor for tensor in operation.values if not tensor.requires_grad]
                self._keep(data)
                self.inputs.setdefault(self.progress.backwards, []).extend((self._of(t), list(t.shape)) for t in data)
            return
        outputs, values = operation.outputs, operation.values
        if operation.name in ("numpy", "tolist"):  # as a loader's sampler does
            self.shuffled |= any(not self.permutations.isdisjoint(self._of(tensor)) for tensor in values)
        if not outputs or any(tensor.requires_grad for tensor in values):
            return
        sources = frozenset(itertools.islice(itertools.chain.from_iterable(map(self._of, values)), MOST_SOURCES))
        if operation.name in DRAWS or not (values or CONSTANTS.intersection(operation.name.split("_"))):
            sources |= {Whole(next(self.numbers), operation.name in DRAWS)}
            self.permutations.update(sources if operation.name == "randperm" else ())
        for tensor in outputs:
            windows = self._windows(operation, tensor)
            self.shapes.update(dict.fromkeys(windows, tensor.shape))
            self.sources[tensor] = sources.union(windows, self._picks(operation))

    def _keep(self, data: list[torch.Tensor]) -> None:
        if self.progress.backwards >= self.last - PASSES_KEPT:
            kept = self.data.setdefault(self.progress.backwards, [])
            kept += [tensor for tensor in data if tensor.dim() and is_readable(tensor)]
            del kept[MOST_KEPT:-MOST_KEPT]

    def _overlaps(self, first: int, second: int) -> bool:
        """Whether one batch's target ends where the next one's input begins, as in a language model."""
        old, new = self.data.get(first, []), self.data.get(second, [])
        for x, dim in itertools.product([tensor for tensor in new[:1] if tensor.dim() > 1 and tensor.numel()], (0, 1)):
            start = x.select(dim, 0)
            shaped = (y.reshape(old[0].shape) for y in old[1:] if y.numel() == old[0].numel() and y.dtype == x.dtype)
            ends = (y.select(dim, -1) for y in shaped if y.dim() == x.dim() and y.numel())
            varies = bool((start != start.flatten()[0]).any())  # unlike padding, or a token that begins every sequence
            if varies and any(end.device == x.device and torch.equal(end, start) for end in ends):
                return True
        return False

    def _picks(self, operation: Operation) -> list[Pick]:
        if operation.name not in ("__getitem__", "index_select"):
            return []
        index = operation.args[1:]
        parts = index[0] if index and isinstance(index[0], tuple) else index
        pickers = (t for t in tensors_in([getattr(part, "start", part) for part in parts]) if t.dtype == torch.long)
        wholes = [source for picker in pickers for source in self._of(picker) if isinstance(source, Whole)]
        draws = [whole for whole in wholes if whole.drawn]
        return [Pick(draws[0])] if len(draws) == 1 else []  # with more, they come from a process such as a policy

    def _window(self, first: torch.Tensor, stride: int, size: int, dim: int) -> list[Slice]:
        base = self.bases.setdefault(first._base, next(self.numbers))
        return [Slice(base, int(first.storage_offset()), stride, size, dim)]

    def _windows(self, operation: Operation, result: torch.Tensor) -> list[Slice]:
        values = operation.values
        if operation.name == "stack" and len(values) > 1 and values[0]._base is not None:  # a loader's rows
            stride = int(values[1].storage_offset()) - int(values[0].storage_offset())
            return self._window(values[0], stride, len(values), 0) if values[1]._base is values[0]._base else []
        if operation.name in SLICING and result._base is not None and result.dim() == values[0].dim():
            for dim in (dim for dim in range(result.dim()) if result.shape[dim] != values[0].shape[dim]):
                return self._window(result, result.stride(dim), result.shape[dim], dim)
        return []

    def compare(self, first: int, second: int, state: list[list[int]]) -> Batches:
        """How the data of the second pass relates to that of the first."""
        before = {s for index in range(max(0, 2 * first - second + 1), first + 1) for s in self._sources(index)}
        inputs = [found for index in range(first + 1, second + 1) for found in self.inputs.get(index, ())]
        new = [(sources, shape) for sources, shape in inputs if not sources <= before]
        batch, shape = (new or inputs or [(frozenset(), [])])[0]
        wholes = [source for source in batch if isinstance(source, Whole)]
        picks = [source for source in batch if isinstance(source, Pick)]
        windows = {source for sources, _ in new for source in sources - before if isinstance(source, Slice)}
        next_ones = (window for window in windows if _all_follow(window, windows, before))
        following = sorted({((*self.shapes[w],), w.dim, _shifted(w, 1) in windows) for w in next_ones})
        return Batches(
            shuffled=self.shuffled or any(pick not in before or pick.draw in self.permutations for pick in picks),
            overlap=self._overlaps(first, second),
            drawn_apart=bool(wholes) and all(whole.drawn and whole not in before for whole in wholes),
            shape=shape,
            following=[(list(sizes), dim, moved) for sizes, dim, moved in following],
            state=state,
        )

    def _sources(self, index: int) -> set[Source]:
        return {source for sources, _ in self.inputs.get(index, ()) for source in sources}


def _shifted(window: Slice, steps: int) -> Slice:
    return window._replace(offset=window.offset + steps * window.stride)


def _all_follow(window: Slice, windows: set[Slice], before: set[Source]) -> bool:
    """Whether all slices of this shape follow earlier ones. In shuffled data, a single one may do so by chance."""
    alike = [other for other in windows if other._replace(offset=window.offset) == window]
    previous = [{_shifted(other, -other.size), _shifted(other, 1 - other.size)} - {other} for other in alike]
    return any(found & before for found in previous) and all(found & (before | windows) for found in previous)
