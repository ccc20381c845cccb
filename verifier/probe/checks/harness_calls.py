"""Records what a harness's call leaves behind: its result, its arguments and the model's attributes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import torch
from torch import nn

from ..instrument.frames import real_path
from ..instrument.graph import node_of
from ..instrument.log import Log, Progress
from ..instrument.operations import Watcher
from ..instrument.tensors import sketch, unobserved
from ..schema.events import CallValue, HarnessCall
from ..schema.run_plan import HarnessProgram
from . import WatcherContext

MOST_CALLS = 6  # later ones differ by rounding alone
DEPTH = 4
MOST_MEMBERS = 64
NO_STATE = {"inplace", *vars(nn.Module())}


def watcher(context: WatcherContext) -> Watcher | None:
    if not context.settings.harness:
        return None
    calls = HarnessCalls(context.log, context.progress, context.settings.harness)
    context.tracer.listen(calls.on_line)
    return calls


def _leaves(name: str, value: Any, depth: int = DEPTH) -> Iterator[tuple[str, Any]]:
    if value is None or isinstance(value, (torch.Tensor, int, float)):
        yield name, value
    elif depth and not callable(value):
        if isinstance(value, (list, tuple, deque, Mapping)):
            yield f"len({name})", len(value)
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            members = [
                (f"{name}[{key if isinstance(key, (int, str)) else i!r}]", v) for i, (key, v) in enumerate(items)
            ]
        else:
            members = [(f"{name}.{key}", member) for key, member in getattr(value, "__dict__", {}).items()]
        for inner, member in members[:MOST_MEMBERS]:
            yield from _leaves(inner, member, depth - 1)


def _described(role: str, value: Any) -> CallValue:
    if not isinstance(value, torch.Tensor):
        return CallValue(role, None if value is None else [abs(float(value)), float(value)])
    is_written = role.endswith("argument") and value._version > 0
    return CallValue(role, sketch(value), has_graph=node_of(value) is not None, is_written=is_written)


class HarnessCalls(Watcher):
    def __init__(self, log: Log, progress: Progress, harness: HarnessProgram) -> None:
        self.log, self.progress, self.harness, self.count = log, progress, harness, 0

    def on_line(self, frame: FrameType, event: str, loss: Any) -> None:
        is_ours = event == "return" and real_path(frame.f_code.co_filename) == str(self.harness.path)
        if is_ours and loss is not None and "output" in frame.f_locals and self.count < MOST_CALLS:
            self.count += 1
            with unobserved():
                found = (pair for role, *root in self._roots(frame.f_locals) for pair in _with(role, *root))
                self.log.write(HarnessCall(self.progress.backwards, dict(found)))

    def _roots(self, variables: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
        for name in self.harness.arguments:
            is_spare = name in self.harness.spare and isinstance(variables[name], torch.Tensor)
            yield "spare argument" if is_spare else "argument", name, variables[name]
        yield "result", "output", variables["output"]
        role = "exposed attribute" if self.harness.keeps_graphs else "attribute"
        for path, module in variables["model"].named_modules(prefix="model") if "model" in variables else ():
            yield from (("attribute", f"{path}.{name}", value) for name, value in module._buffers.items())
            yield from ((role, f"{path}.{name}", v) for name, v in vars(module).items() if name not in NO_STATE)


def _with(role: str, name: str, root: Any) -> Iterator[tuple[str, CallValue]]:
    return ((inner, _described(role, value)) for inner, value in _leaves(name, root))
