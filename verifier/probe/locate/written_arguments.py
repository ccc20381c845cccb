"""Notices when a function writes to an argument as a side effect, and its caller then reads the result."""

from __future__ import annotations

from dataclasses import dataclass
from types import CodeType

from ..instrument import graph
from ..instrument.frames import frames, stack
from ..instrument.graph import node_of
from ..instrument.log import Log
from ..instrument.operations import BackwardCall, Operation, Watcher
from ..instrument.tensors import storage_key
from ..record.origins import KEY, origin_of
from ..schema.events import SideEffect
from ..schema.places import Stack


@dataclass
class WrittenArgument:
    place: Stack
    function: CodeType
    tensor: object  # so that no other gets its storage
    is_consumed: bool = False  # the function's last use of it made another tensor


class WrittenArguments(Watcher):
    def __init__(self, log: Log) -> None:
        self.log = log
        self.places: dict[Stack, bool] = {}
        self.written: dict[int | None, WrittenArgument] = {}

    def before(self, operation: Operation) -> None:
        for tensor in operation.written:
            if (place := stack()) not in self.places:
                self.places[place] = _only_rescales_an_argument(operation, node_of(tensor), place[1:])
            if self.places[place]:
                self.written.setdefault(storage_key(tensor), WrittenArgument(place, next(frames()).f_code, tensor))

    def after(self, operation: Operation) -> None:
        for key in self.written.keys() & map(storage_key, operation.values) if self.written else ():
            write = self.written[key]
            if any(frame.f_code is write.function for frame in frames()):
                write.is_consumed = key not in map(storage_key, operation.outputs)
            elif write.is_consumed:
                self.log.write_if_new(SideEffect(write.place, read_at=stack()), write.place)
                del self.written[key]

    def after_backward(self, backward: BackwardCall) -> None:
        self.written.clear()


def _only_rescales_an_argument(operation: Operation, node: graph.Node | None, callers: Stack) -> bool:
    """Whether the write only scales or masks an argument. One that brings in other weights is meant for the caller."""
    if not callers or node is None or KEY not in node.metadata or origin_of(node).stack[1:][-len(callers) :] == callers:
        return False
    nodes = [found for found in map(node_of, operation.inputs) if found is not None]
    is_a_weight = any(tensor.is_leaf and tensor.requires_grad for tensor in operation.inputs)
    return not is_a_weight and len(graph.leaves_in(graph.walk(nodes))) == len(graph.leaves_in(graph.walk([node])))
