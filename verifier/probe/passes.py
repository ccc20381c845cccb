"""Records each backward pass."""

from __future__ import annotations

import functools
import hashlib
import inspect
import pickle
import random
import sys
from typing import Any

import torch

from . import graph
from .failures import Failures, kind_of
from .leaves import Leaves
from .log import Log
from .operations import Backward, Operation, Watcher
from .places import caller, stack
from .tensors import sketch, tensors_in, unobserved


def random_state() -> str:
    states: list[Any] = [random.getstate(), torch.get_rng_state().tolist()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state().tolist())
    if "numpy.random" in sys.modules:
        states.append(sys.modules["numpy.random"].get_state())
    return hashlib.sha256(pickle.dumps(states)).hexdigest()


class Precision(Watcher):
    """The rounding unit of the narrowest dtype that a graph has had."""

    def __init__(self) -> None:
        self.dtypes: set[torch.dtype] = set()

    def after(self, operation: Operation) -> None:
        if isinstance(operation.result, torch.Tensor) and operation.result.requires_grad:
            self.dtypes.add(operation.result.dtype)

    def before_backward(self, backward: Backward) -> None:
        backward.event["rounding"] = max(torch.finfo(dtype).eps for dtype in self.dtypes or {torch.float32})


class Passes:
    def __init__(self, log: Log, leaves: Leaves, failures: Failures, watchers: list[Watcher]) -> None:
        self.log, self.leaves, self.failures, self.watchers = log, leaves, failures, watchers
        self.count = 0
        self.running: Backward | None = None  # not thread-local: on a GPU, backward has its own thread

    def attach(self) -> None:
        for name in ("backward", "grad"):
            setattr(torch.autograd, name, self._recording(getattr(torch.autograd, name)))

    def _recording(self, function: Any) -> Any:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            if "_functorch" in caller().f_code.co_filename:  # torch.func's inner passes train nothing
                return function(*args, **kwargs)
            arguments = signature.bind(*args, **kwargs).arguments
            roots = list(tensors_in(arguments.get("tensors", arguments.get("outputs"))))
            if self.running is None and roots:
                return self._run(functools.partial(function, *args, **kwargs), roots, arguments)
            if self.running is not None:  # reentrant checkpointing: part of the same pass
                with unobserved():
                    self.running.event["reached"] += self.leaves.keys(graph.walk(r.grad_fn for r in roots))
            return function(*args, **kwargs)

        return recorded

    def _run(self, call: Any, roots: list[torch.Tensor], arguments: dict[str, Any]) -> Any:
        with unobserved():
            backward = self._begin(roots, arguments)
        self.running = backward
        try:
            result = call()
        except Exception as error:
            if kind_of(error):
                with unobserved():
                    for watcher in self.watchers:
                        watcher.backward_failed(backward)
                    self.log.write("backward", finished=False, **backward.event)
                    self.failures.stop(error)
            raise
        finally:
            self.running = None
        with unobserved():
            returned = {f"gradient {index + 1}": sketch(t) for index, t in enumerate(tensors_in(result))}
            backward.event.update(gradients=returned, random=random_state())
            for watcher in self.watchers:
                watcher.after_backward(backward)
            self.log.write("backward", finished=True, **backward.event)
        return result

    def _begin(self, roots: list[torch.Tensor], arguments: dict[str, Any]) -> Backward:
        if self.count == 0:
            self.log.write("torch", version=torch.__version__, gpu_present=torch.cuda.is_available())
        retained = arguments.get("retain_graph")
        backward = Backward(
            index=self.count,
            nodes=graph.walk(root.grad_fn for root in roots),
            retained=bool(arguments.get("create_graph") if retained is None else retained),
            event={"stack": stack(), "device": str(roots[0].device), "losses": [sketch(r) for r in roots]},
        )
        self.count += 1
        for tensor in tensors_in(arguments.get("inputs")):
            self.leaves.use(tensor).uses.add("read")
        for watcher in self.watchers:
            watcher.before_backward(backward)
        return backward
