"""Follows tensors through the program's statements: which expression reads one, and which stores it.

Each access is noted on the tensor's graph node, so the record is the same wherever the program keeps the value.
"""

from __future__ import annotations

import ast
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch

from ..instrument.frames import frames, is_program, path_of, place_of
from ..instrument.graph import node_of
from ..instrument.holders import LiveRoute, form_of, routes_from, step_of
from ..instrument.lines import LineTracer
from ..instrument.log import Log, Progress
from ..instrument.operations import BackwardCall, Operation, Watcher
from ..instrument.tensors import unobserved
from ..record.origins import KEY, origin_of
from ..schema.events import StatementsTraced
from ..schema.old_tensors import Access
from ..schema.places import LineCoverage, Place, Stack
from .expressions import ParsedStatement, evaluate, statements_by_line

# So many passes may lie between the first use of an old tensor and the backward that fails on it.
PASSES_WATCHED = 3
MOST_PASSES = 24  # up to here the record starts with the program, as a constructor may have made the value
# Between two passes. A loop over time steps soon has nothing new to show, and one over a data set is slow to trace.
MOST_VISITS, MOST_LINES = 100, 20_000
MOST_MEMBERS = 200  # in the value of one expression


@dataclass
class RunningStatement:
    statements: list[ParsedStatement]
    callers: Stack
    position: int  # of the last instruction, which goes back when a loop comes round
    held: set[tuple[ast.expr, Any]]  # the nodes that each receiver had at the start


class Accesses(Watcher):
    def __init__(self, log: Log, tracer: LineTracer, progress: Progress, index: int) -> None:
        """`index` is the backward pass that is to be explained."""
        self.log, self.tracer, self.progress, self.index = log, tracer, progress, index
        self.running: dict[FrameType, RunningStatement] = {}
        self.visits: Counter[ParsedStatement | CodeType] = Counter()
        self.counts: Counter[Place] = Counter()  # how often each statement ran
        self.with_graphs: set[Place] = set()  # the expressions that held a tensor with a graph
        self.passing_on: set[Place] = set()  # the calls that returned one which they had not computed
        self.order = 0
        self.on_this_thread = threading.local()

    def after(self, operation: Operation) -> None:
        first = 0 if self.index <= MOST_PASSES else self.index - PASSES_WATCHED
        if first <= self.progress.backwards <= self.index and operation.built_at and not vars(self.on_this_thread):
            self.on_this_thread.is_following = True
            running = [frame for frame in frames() if self.wants(frame) and frame not in self.running]
            for frame in running:
                self._begin(frame)
            self.tracer.follow(self, running)

    def after_backward(self, backward: BackwardCall) -> None:
        self.visits.clear()
        if backward.index > self.index:
            self.finish()

    def finish(self) -> None:
        if self.tracer.follower:
            self.tracer.unfollow()
            self.running.clear()
            coverage = LineCoverage(tuple(self.counts.items()), frozenset(self.with_graphs), frozenset(self.passing_on))
            self.log.write(StatementsTraced(coverage))

    def wants(self, frame: FrameType) -> bool:
        """Whether to trace the frame. In an installed package, only if it holds a module or a tensor with a graph."""
        code = frame.f_code
        if code.co_filename == "<string>":  # a dataclass's generated methods, which have no source to read
            return False
        is_a_comprehension = code.co_name.startswith("<") and code.co_name not in ("<lambda>", "<module>")
        if not is_program(code.co_filename) or is_a_comprehension or self.visits[code] > MOST_LINES:
            return False
        return "site-packages" not in code.co_filename or any(map(_is_for_training, frame.f_locals.values()))

    def on_line(self, frame: FrameType, event: str, result: Any) -> None:
        self.visits[frame.f_code] += 1
        if event == "exception" or self.visits[frame.f_code] > MOST_LINES:
            return
        before, now = self.running.get(frame), _statements(frame)
        if before and event == "line" and before.statements is now:
            is_inside = now and (frame.f_lasti > before.position or now[0].node.end_lineno != now[0].node.lineno)
            if is_inside:
                return
        with unobserved():
            if before:
                self._end(frame, self.running.pop(frame), result if event == "return" else None)
            if event == "line":
                self._begin(frame, before.callers if before else None)

    def _begin(self, frame: FrameType, callers: Stack | None = None) -> None:
        callers = tuple(map(place_of, frames(frame.f_back))) if callers is None else callers
        running = self.running[frame] = RunningStatement([], callers, frame.f_lasti, set())
        for statement in (statements := _statements(frame)):
            self.counts[_place(frame, statement.node)] += 1
            self.visits[statement] += 1
            if self.visits[statement] <= MOST_VISITS:
                for expression, route in _tensors(frame, statement.read):
                    self._note("read", frame, expression, route, callers)
                receivers = _tensors(frame, statement.receivers, of_networks=True)
                running.held.update((expression, node_of(route[-1][2])) for expression, route in receivers)
        running.statements = statements

    def _end(self, frame: FrameType, running: RunningStatement, result: Any) -> None:
        for statement in (statement for statement in running.statements if self.visits[statement] <= MOST_VISITS):
            received = _tensors(frame, statement.receivers, of_networks=True)
            new = (pair for pair in received if (pair[0], node_of(pair[1][-1][2])) not in running.held)
            for expression, route in (*_tensors(frame, statement.assigned), *new):
                self._note("stored", frame, expression, route, running.callers)
            if isinstance(statement.node, ast.Return) and statement.node.value:
                for route in _routes(result):
                    self._note("returned", frame, statement.node.value, route, running.callers)

    def _note(self, role: str, frame: FrameType, expression: ast.expr, route: LiveRoute, callers: Stack) -> None:
        place, node = _place(frame, expression), node_of(route[-1][2])
        self.with_graphs.add(place)
        keys = tuple(key if isinstance(key, str) or len(route) < 3 else None for _, key, _ in route)
        if node is not None and KEY in node.metadata:
            self.passing_on.update(set(callers[:1]).difference(origin_of(node).stack) if role == "returned" else ())
            accesses, key = origin_of(node).accesses, (role, place, callers, keys)
            if key not in accesses:
                self.order += 1
                accesses[key] = Access(role, (place, *callers), tuple(step_of(*step) for step in route), self.order)


def _is_for_training(value: Any) -> bool:
    kind = type(value)
    return issubclass(kind, torch.nn.Module) or (issubclass(kind, torch.Tensor) and node_of(value) is not None)


def _statements(frame: FrameType) -> list[ParsedStatement]:
    return statements_by_line(frame.f_code.co_filename, frame.f_code.co_name == "<lambda>").get(frame.f_lineno, [])


def _place(frame: FrameType, node: ast.expr | ast.stmt) -> Place:
    return Place(path_of(frame.f_code.co_filename), node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)


def _routes(value: Any) -> list[LiveRoute]:
    return [(("variable", None, value), *route) for route in routes_from(value, lambda node: True, MOST_MEMBERS)]


def _tensors(
    frame: FrameType, paths: list[ast.expr], of_networks: bool = False
) -> Iterator[tuple[ast.expr, LiveRoute]]:
    """The tensors with a graph that these paths lead to. Calling an object's method reads none of its members."""
    for path in paths:
        known, value = evaluate(path, frame)
        form = form_of(type(value))
        is_whole = of_networks or (form != "network" and (known is path or form != "object"))
        yield from ((known, route) for route in (_routes(value) if known and is_whole else ()) if known)
