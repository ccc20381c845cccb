"""Records each backward pass, and shows it and each optimizer step to the watchers."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ..instrument import graph
from ..instrument.frames import PROBE, real_path, stack, text_of
from ..instrument.log import Log, Progress
from ..instrument.operations import BackwardCall, Watcher, Watching
from ..instrument.tensors import is_readable, sketch, tensors_in
from ..instrument.torch_errors import kind_of
from ..schema.events import Backward, Sketch
from .ending import Ending, describe_process
from .leaves import Leaves


def _is_torchs_own() -> bool:
    """Whether `torch.func` or the compiler makes this backward call. Such a pass trains nothing."""
    frame = sys._getframe(1)
    while frame.f_back and (real_path(frame.f_code.co_filename).startswith(PROBE) or _is_in(frame, "torch._dynamo")):
        frame = frame.f_back
    return _is_in(frame, "torch._functorch")


def _is_in(frame: FrameType, package: str) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(package)


def _is_skipped(optimizer: Any) -> bool:
    """After an overflow `GradScaler` still calls a fused optimizer, and tells it to change nothing."""
    return bool(vars(optimizer).get("found_inf"))


def _roots(options: dict[str, Any]) -> list[torch.Tensor]:
    return list(tensors_in(options.get("tensors", options.get("outputs"))))


def _losses(roots: list[torch.Tensor], options: dict[str, Any]) -> tuple[list[Sketch], float | None]:
    """Each loss, and their sum. `y.backward(w)` is the same pass as `(y * w).sum().backward()`."""
    given = options.get("grad_tensors", options.get("grad_outputs"))
    weights = given if isinstance(given, (list, tuple)) else [given] * len(roots)
    losses = [root.detach() if w is None else (root.detach() * w.detach()).sum() for root, w in zip(roots, weights)]
    are_numbers = all(
        type(x) is torch.Tensor and is_readable(x) and x.numel() == 1 and x.is_floating_point() for x in losses
    )
    return list(map(sketch, losses)), sum(map(float, losses)) if are_numbers else None


class Passes:
    def __init__(self, log: Log, leaves: Leaves, progress: Progress, ending: Ending, watchers: list[Watcher]) -> None:
        self.log, self.leaves, self.progress, self.ending = log, leaves, progress, ending
        self.in_other_steps, self.in_light_steps = watchers, list[Watcher]()
        self.running: BackwardCall | None = None  # not thread-local: on a GPU, backward has its own thread
        self.in_torchs_own = False

    def attach(self, uncompiled: Callable[[Any], Any]) -> None:
        for name in ("backward", "grad"):
            setattr(torch.autograd, name, uncompiled(self._recording(getattr(torch.autograd, name))))
        register_optimizer_step_post_hook(uncompiled(lambda optimizer, *_: self._show_step("stepped", optimizer)))

    def adopt_the_watchers(self) -> None:
        """Once their list is complete, and again in a resumed run."""
        self.in_light_steps = [one for one in self.in_other_steps if one.IN_LIGHT_STEPS]
        if any(type(watcher).before_step is not Watcher.before_step for watcher in self.in_other_steps):
            register_optimizer_step_pre_hook(self._before_step)

    @property
    def watchers(self) -> list[Watcher]:
        return self.in_light_steps if self.progress.is_light else self.in_other_steps

    def _before_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """With a closure, which Lightning always gives, the gradients are there only once it has returned."""
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            return self._show_step("before_step", optimizer)

        def shown(*arguments: Any, **keywords: Any) -> Any:
            loss = closure(*arguments, **keywords)
            self._show_step("before_step", optimizer)
            return loss

        return (args, {**kwargs, "closure": shown}) if "closure" in kwargs else ((args[0], shown, *args[2:]), kwargs)

    def _show_step(self, callback: str, optimizer: Any) -> None:
        with Watching(self.ending.abort):
            for watcher in () if _is_skipped(optimizer) else self.watchers:
                getattr(watcher, callback)(optimizer)

    def _recording(self, function: Any) -> Any:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            if self.in_torchs_own or _is_torchs_own():
                outer, self.in_torchs_own = self.in_torchs_own, True  # a mode passes the call on, to here again
                try:
                    return function(*args, **kwargs)
                finally:
                    self.in_torchs_own = outer
            options = signature.bind(*args, **kwargs).arguments
            roots = _roots(options)
            if self.running is None and roots:
                return self._run(function, options)
            if self.running and self.running.is_recorded and torch._C._current_graph_task_id() != -1:
                with Watching(self.ending.abort):  # reentrant checkpointing: part of the same pass
                    self.running.event.reached += self.leaves.keys(graph.walk(r.grad_fn for r in roots))
            return function(*args, **kwargs)

        return recorded

    def _run(self, function: Any, options: dict[str, Any]) -> Any:
        if options.get("inputs") is not None and inspect.isgenerator(options["inputs"]):
            options["inputs"] = tuple(options["inputs"])
        with Watching(self.ending.abort):
            for watcher in self.watchers:
                watcher.prepare_backward(options)
            backward = self._begin(_roots(options), options, returns=function.__name__ == "grad")
        self.running = backward
        try:
            backward.result = function(**backward.options)
        except Exception as error:
            if kind_of(error, of_a_derivative=bool(backward.event.graphless)):
                with Watching(self.ending.abort):
                    self.log.write(backward.event)
                    self.ending.fail(error)
            raise
        finally:
            self.running = None
        with Watching(self.ending.abort):
            for watcher in self.watchers:
                watcher.after_backward(backward)
            backward.event.finished = True
            self.log.write(backward.event)
        self.progress.backwards += 1
        return backward.result

    def _begin(self, roots: list[torch.Tensor], options: dict[str, Any], returns: bool) -> BackwardCall:
        describe_process(self.log)
        nodes = [] if self.progress.is_light else graph.walk(root.grad_fn for root in roots)
        inputs = list(tensors_in(options.get("inputs")))
        for tensor in inputs:
            if tensor.is_leaf:
                self.leaves.use(tensor).uses.add("read")
        creates_graph, places = bool(options.get("create_graph")), stack()
        retained = creates_graph if options.get("retain_graph") is None else bool(options["retain_graph"])
        event = Backward(places, str(roots[0].device), retained, returns, creates_graph)
        nodes = graph.leading_to(nodes, inputs) if inputs else nodes
        backward = BackwardCall(self.progress.backwards, roots, nodes, options, retained, event)
        for watcher in self.watchers:
            watcher.before_backward(backward)
        if self.progress.recording:
            backward.is_recorded, event.lines = True, list(map(text_of, places))
            event.losses, event.loss = _losses(roots, options)
        return backward
