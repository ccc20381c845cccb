"""Marks each graph node with where and when it was built, and counts the steps whose nodes are still alive."""

from __future__ import annotations

import contextlib
import gc
import sys
import weakref
from collections.abc import Iterable
from typing import Any

from ..instrument import graph
from ..instrument.log import Progress
from ..instrument.operations import BackwardCall, Operation, Watcher
from ..schema.old_tensors import Access
from ..schema.places import Stack

KEY = "fixgraph"
# Outside this range the count needs no collection: a loop holds a few steps, and many are a leak.
DOUBTFUL = range(4, 12)
# Each node's origin refers to it, so Python's own count of references counts the live nodes at no cost.
TALLY = object()


class Generation:
    """Lives as long as any node of its step."""

    def __init__(self, step: int) -> None:
        self.step = step


class Origin:
    def __init__(self, stack: Stack, time: int, generation: Generation) -> None:
        self.stack, self.time, self.generation, self.tally = stack, time, generation, TALLY
        self.first_pass: int | None = None  # the backward passes that ran it
        self.last_pass: int | None = None
        self.freed_by: int | None = None
        self.fresh_for: object = None  # the last question about its age that was answered with no
        self.oldest = generation.step  # of any node behind it
        self.users: frozenset[Stack] = frozenset()  # the places that earlier losses took it from, before a fault
        self.accesses: dict[Any, Access] = {}  # the expressions that held its tensor, near the fault


def origin_of(node: graph.Node) -> Origin:
    origin: Origin = node.metadata[KEY]
    return origin


def build_order(node: graph.Node) -> tuple[int, int]:
    """Sorts each node after its inputs. torch's own numbers do so only within one thread."""
    return (origin_of(node).time if KEY in node.metadata else 0), node._sequence_nr()


def is_of_one_step(node: graph.Node | None) -> bool:
    origin = node and node.metadata.get(KEY)
    return bool(origin and origin.oldest == origin.generation.step)


class Origins(Watcher):
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.time = 0  # counts the operations that built nodes
        self.generation = Generation(0)
        self.alive = weakref.WeakSet([self.generation])
        self.most_alive = 0
        self.tally_of_none = sys.getrefcount(TALLY)

    def after(self, operation: Operation) -> None:
        if operation.built_at is not None:
            with contextlib.suppress(RuntimeError):  # a guarded view that was written to has no valid `grad_fn`
                self._mark([tensor.grad_fn for tensor in operation.outputs], operation.built_at)

    def _mark(self, roots: Iterable[graph.Node], stack: Stack) -> None:
        if self.generation.step != self.progress.steps:
            self.generation = Generation(self.progress.steps)
            self.alive.add(self.generation)
        self.time += 1
        pending = [root for root in roots if root is not None]
        origins, oldest = [], self.generation.step
        while pending:
            node = pending.pop()
            if graph.leaf_of(node) is not None:
                continue
            if KEY in node.metadata:
                oldest = min(oldest, origin_of(node).oldest)
            else:
                origins.append(node.metadata.setdefault(KEY, Origin(stack, self.time, self.generation)))
                pending += graph.inputs_of(node)
        for origin in origins:
            origin.oldest = oldest

    def before_backward(self, backward: BackwardCall) -> None:
        self._mark(backward.nodes, ())  # those of custom functions, other threads and compiled code
        if not self.progress.recording:
            return
        if len(self.alive) > self.most_alive and len(self.alive) in DOUBTFUL:
            gc.collect()  # a graph that only a cycle holds is no leak
            backward.event.kept_from = self._last_line_kept()
        self.most_alive = max(self.most_alive, len(self.alive))
        backward.event.generations = len(self.alive)
        backward.event.live_nodes = sys.getrefcount(TALLY) - self.tally_of_none

    def _last_line_kept(self) -> Stack:
        """Where the newest node that has outlived its step was built."""
        origins = (item for item in gc.get_objects() if type(item) is Origin)
        old = [origin for origin in origins if origin.generation.step < self.progress.steps - 2]
        return max(old, key=lambda origin: origin.time).stack if old else ()

    def after_backward(self, backward: BackwardCall) -> None:
        for origin in (origin_of(node) for node in backward.nodes if graph.leaf_of(node) is None):
            origin.last_pass = backward.index
            if origin.first_pass is None:
                origin.first_pass = backward.index
            if origin.freed_by is None and not backward.retained:
                origin.freed_by = backward.index
