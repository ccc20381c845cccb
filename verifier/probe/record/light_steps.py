"""Stops watching operations in the steps between two recorded stretches, so that they run at nearly full speed."""

from __future__ import annotations

import math

from ..instrument import graph
from ..instrument.frames import is_in_backward
from ..instrument.lines import LineTracer
from ..instrument.log import Log
from ..instrument.operations import BackwardCall, Operations, Watcher
from ..schema.events import UnwatchedGraph, WatchingChanged
from .steps import StepCounter


class LightSteps(Watcher):
    operations: Operations

    def __init__(self, log: Log, tracer: LineTracer, counter: StepCounter) -> None:
        self.log, self.tracer, self.counter, self.progress = log, tracer, counter, counter.progress
        self.unwatched: list[range] = []  # the numbers of the nodes that were built in light steps
        self.start = 0

    def step_began(self) -> None:
        plan, step = self.progress.plan, self.progress.steps + 1
        # The step before a recorded one is watched, so that the probe knows the state that it leaves.
        is_light = not (plan.records(step) or plan.records(step + 1))
        if is_light == self.progress.is_light or (is_light and not self._needs_no_watching()):
            return
        self.progress.is_light = is_light
        self.log.write(WatchingChanged(is_light))
        if is_light:
            self.start = graph.clock()
            self.operations.pause()
            if math.isfinite(plan.steps):  # a search has to see when each line first runs
                self.tracer.pause()
        else:
            self.unwatched.append(range(self.start, graph.clock()))
            self.operations.resume()
            self.tracer.resume()

    def _needs_no_watching(self) -> bool:
        """Updates by hand, and leaves other than parameters, are found only by looking at each graph."""
        are_parameters = all(leaf.is_parameter for leaf, _ in self.counter.leaves.live())
        return bool(self.counter.optimizer_steps) and are_parameters and not is_in_backward()

    def before_backward(self, backward: BackwardCall) -> None:
        if any(node._sequence_nr() in numbers for numbers in self.unwatched for node in backward.nodes):
            self.log.write_if_new(UnwatchedGraph())
