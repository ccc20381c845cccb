"""Watches writes that an edit turned out of place, for anything that still depended on the write."""

from __future__ import annotations

from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ..instrument.frames import real_path, stack
from ..instrument.log import Log, Progress
from ..instrument.operations import BackwardCall, Operation, Watcher
from ..instrument.tensors import is_weight, storage_key, tensors_in, unobserved
from ..schema.events import Rebinding
from ..schema.run_plan import OutOfPlace
from . import WatcherContext

# A loop's variables let go of a tensor in the next step. One that lives longer is being kept.
STEPS_UNTIL_KEPT = 2

Layout = tuple[tuple[int, ...], tuple[int, ...], int]


def watcher(context: WatcherContext) -> Watcher | None:
    edits = {index: edit.out_of_place for index, edit in enumerate(context.settings.plan.edits) if edit.out_of_place}
    if not edits:
        return None
    rebindings = Rebindings(context.log, context.progress, edits)
    context.tracer.listen(rebindings.on_line)
    return rebindings


@dataclass
class Superseded:
    """The memory that the original would have written to."""

    edit: int
    storage: StorageWeakRef
    layout: Layout
    step: int


def _layout(tensor: torch.Tensor) -> Layout:
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())


def _overlaps(tensor: torch.Tensor, layout: Layout) -> bool:
    if _layout(tensor) == layout:
        return True
    # One flag for each byte is enough for any dtype's elements.
    marks = torch.zeros(tensor.untyped_storage().size(), dtype=torch.bool, device=tensor.device)
    marks.as_strided(*layout).fill_(True)
    return bool(marks.as_strided(*_layout(tensor)).any())


def _values_read(operation: Operation) -> list[torch.Tensor]:
    views = set() if operation.written else set(map(storage_key, tensors_in(operation.result)))
    return [tensor for tensor in [*operation.values, *operation.written] if storage_key(tensor) not in views]


class Rebindings(Watcher):
    def __init__(self, log: Log, progress: Progress, edits: dict[int, OutOfPlace]) -> None:
        self.log, self.progress = log, progress
        self.edits = edits
        self.at_line = {(str(write.path), write.line): index for index, write in edits.items()}
        self.pending: dict[FrameType, tuple[int, Any]] = {}
        self.superseded: dict[int | None, list[Superseded]] = {}
        self.reported: set[tuple[int, str]] = set()

    def on_line(self, frame: FrameType, event: str, argument: Any) -> None:
        if self.progress.is_light:
            self.pending.pop(frame, None)
            return
        with unobserved():
            if frame in self.pending:
                edit, old = self.pending[frame]
                returned = event == "return" and self.edits[edit].returns
                new = argument if returned else self._target(edit, frame)
                if new is not old or event == "return":
                    del self.pending[frame]
                if new is not old and new is not None:
                    self._rebound(edit, old, new)
            starting = self.at_line.get((real_path(frame.f_code.co_filename), frame.f_lineno))
            if event == "line" and starting is not None:
                self.pending[frame] = starting, self._target(starting, frame)

    def _target(self, edit: int, frame: FrameType) -> Any:
        try:
            return eval(self.edits[edit].target, frame.f_globals, frame.f_locals)
        except Exception:  # the program's own line is about to raise the same
            return None

    def _rebound(self, edit: int, old: Any, new: Any) -> None:
        if isinstance(old, torch.Tensor) and storage_key(old) is not None:
            self._report(edit, "seen")
            if new.dtype != old.dtype:
                self._report(edit, "dtype", detail=f"{old.dtype} to {new.dtype}".replace("torch.", ""))
            if is_weight(old) and old.requires_grad and torch.is_grad_enabled():
                return  # torch refused that write, so nothing can have depended on it
            if storage_key(new) == storage_key(old):
                return  # only the shape changed, as by `unsqueeze_`
            record = Superseded(edit, StorageWeakRef(old.untyped_storage()), _layout(old), self.progress.steps + 1)
            self.superseded.setdefault(storage_key(old), []).append(record)
        elif hasattr(old, "__setitem__"):
            self._report(edit, "mutable", detail=type(old).__name__)

    def after(self, operation: Operation) -> None:
        if self.superseded:
            for tensor in _values_read(operation):
                for record in self.superseded.get(storage_key(tensor), ()):
                    if _overlaps(tensor, record.layout):
                        self._report(record.edit, "read")

    def after_backward(self, backward: BackwardCall) -> None:
        self.superseded = {key: old for key, old in self.superseded.items() if not old[0].storage.expired()}
        for record, *_ in self.superseded.values():
            if backward.event.step >= record.step + STEPS_UNTIL_KEPT:
                self._report(record.edit, "kept")

    def _report(self, edit: int, kind: str, detail: str = "") -> None:
        if (edit, kind) not in self.reported:
            self.reported.add((edit, kind))
            self.log.write(Rebinding(edit, kind, detail, stack()))
