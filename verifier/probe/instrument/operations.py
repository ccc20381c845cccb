"""Shows each torch call of the program to the probe's watchers."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from ..schema.events import Backward
from ..schema.places import Stack
from .frames import is_backward_code, is_in_backward, stack
from .graph import Node, clock, node_of
from .tensors import base_of, mapped, tensors_in, unobserved

OPERATORS = "add sub mul div truediv floordiv mod pow and or xor lshift rshift"
WRITING_DUNDERS = {"__setitem__", *(f"__i{name}__" for name in OPERATORS.split())}
TENSOR_ATTRIBUTES = {"get grad", "get data", "get T", "get mT"}
SHAPE_ONLY = {"size", "dim", "numel", "stride", "__len__", "is_floating_point", "is_contiguous", "get grad"}
SHAPE_OF_SECOND = {"to", "type_as", "view_as", "expand_as", "reshape_as"}
OVERWRITING = {"copy_", "fill_", "normal_", "uniform_", "zero_"}
HARMLESS_UNDERSCORES = {"requires_grad_", "detach_", "share_memory_", "rename_"}
CALLING_BACK = {"apply", "backward", "grad"}  # they run the program's code, which may wait for another thread

# The watchers see one operation at a time, from its start to its end.
_turn = threading.RLock()
os.register_at_fork(after_in_child=_turn._at_fork_reinit)  # type: ignore[attr-defined]


@dataclass(eq=False)
class Operation:
    name: str  # "add_", or "get grad" and "set data" for attributes
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    written: list[torch.Tensor]
    function: Any
    call: Any  # the function, or what a watcher has put in its place
    is_nested: bool  # in the forward of a custom autograd function, or in a backward pass
    result: Any = None
    built_at: Stack | None = None  # if it added to a graph
    random_state: Any = None  # before it, if it drew
    step: Any = None  # on the tape

    def substitute(self, replacement: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self.args, self.kwargs = mapped((tuple(self.args), self.kwargs), replacement)
        self.written = _written(self.name, self.args, self.kwargs)
        vars(self).pop("inputs", None)

    @functools.cached_property
    def inputs(self) -> list[torch.Tensor]:
        return list(tensors_in((*self.args, *self.kwargs.values())))

    @property
    def values(self) -> list[torch.Tensor]:
        """The inputs whose elements matter, and not just their shape or dtype."""
        if self.name in SHAPE_ONLY or self.name.endswith("_like") or self.name.startswith("new_"):
            return list(tensors_in(self.args[1:]))
        if self.name in SHAPE_OF_SECOND:
            return self.inputs[:1]
        return self.inputs[1:] if self.name in OVERWRITING else self.inputs

    @property
    def outputs(self) -> list[torch.Tensor]:
        return [*tensors_in(self.result), *self.written]


@dataclass
class BackwardCall:
    """A call of `backward` or `autograd.grad`, while it runs."""

    index: int
    roots: list[torch.Tensor]
    nodes: list[Node]  # those that it runs
    options: dict[str, Any]  # the call's arguments, which a watcher may change
    retained: bool  # as the program has it
    event: Backward  # what the trace will say about this pass; watchers fill it in
    is_recorded: bool = False  # its step is one whose numbers are kept
    result: Any = None


class Watcher:
    """The base of all watchers. Each overrides the callbacks that it needs; its own torch calls are not watched."""

    IN_LIGHT_STEPS = False  # whether it is also shown their passes, without the graphs, and their optimizers' steps

    def attach(self) -> None: ...

    def on_thread(self) -> AbstractContextManager[Any]:
        """What has to hold on each of the program's threads."""
        return nullcontext()

    def before(self, operation: Operation) -> None: ...

    def after(self, operation: Operation) -> None: ...

    def failed(self, operation: Operation, error: RuntimeError) -> None: ...

    def prepare_backward(self, options: dict[str, Any]) -> None:
        """May change the call's arguments before anybody looks at its graph."""

    def before_backward(self, backward: BackwardCall) -> None: ...

    def after_backward(self, backward: BackwardCall) -> None: ...

    def before_step(self, optimizer: Any) -> None:
        """The gradients that the optimizer is about to use are ready."""

    def stepped(self, optimizer: Any) -> None: ...

    def step_ended(self) -> None: ...

    def step_began(self) -> None:
        """Follows `step_ended`, once the step has been counted."""

    def finish(self) -> None:
        """The planned steps are done, or the program has ended."""


class Watching:
    """Wraps the watchers' callbacks. It hides their torch calls from modes, and their errors from the program."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self.on_error, self.hidden = on_error, unobserved()

    def __enter__(self) -> None:
        _turn.acquire()
        self.hidden.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        self.hidden.__exit__(None, None, None)
        _turn.release()
        if isinstance(error, Exception):
            self.on_error(error)


def _name(function: Any) -> str:
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        return f"{name.strip('_')} {getattr(function.__self__, '__name__', '')}"
    return name


def _written(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    in_place = name.endswith("_") and not name.endswith("__") and name not in HARMLESS_UNDERSCORES
    if in_place or name in WRITING_DUNDERS or name == "set data" or kwargs.get("inplace"):
        return list(tensors_in(args[:1]))
    return list(tensors_in(kwargs.get("out")))


def _set_modes(modes: list[Any]) -> None:
    for _ in _get_current_function_mode_stack():
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


class ThreadState(threading.local):
    depth = 0  # in custom autograd functions
    is_unconcerned = False  # it has had nothing to do with a graph yet, like a thread that loads data


class Operations(TorchFunctionMode):
    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        super().__init__()
        self.on_error, self.thread = on_error, ThreadState()
        self.paused_at: int | None = None  # its place among the modes, while it is off
        self.show_to([])

    def show_to(self, watchers: list[Watcher]) -> None:
        self.before, self.after, self.failed = (
            [getattr(w, name) for w in watchers if getattr(type(w), name) is not getattr(Watcher, name)]
            for name in ("before", "after", "failed")
        )

    def attach(self) -> None:
        TorchFunctionMode.__enter__(self)  # and never left
        function: Any = torch.autograd.Function
        apply = function.apply.__func__

        @functools.wraps(apply)
        def shown(cls: Any, *args: Any, **kwargs: Any) -> Any:
            """Shows `apply` itself, since a function mode sees only the operations inside it."""
            if not torch._C._is_torch_function_mode_enabled():
                return apply(cls, *args, **kwargs)
            return self.run(functools.partial(self._nested, apply, cls), "apply", args, kwargs)

        function.apply = classmethod(shown)

    def show_calls(self, owner: Any, attribute: str, name: str) -> None:
        """For a function that no mode sees."""
        function = getattr(owner, attribute)

        def hidden(*args: Any, **kwargs: Any) -> Any:
            with unobserved():
                return function(*args, **kwargs)

        def shown(*args: Any, **kwargs: Any) -> Any:
            is_watched = self in _get_current_function_mode_stack() and torch._C._is_torch_function_mode_enabled()
            return self.run(hidden, name, args, kwargs) if is_watched else function(*args, **kwargs)

        setattr(owner, attribute, shown)

    def switched_on(self) -> AbstractContextManager[Any]:
        return self if self.paused_at is None and self not in _get_current_function_mode_stack() else nullcontext()

    def pause(self) -> None:
        """Leaves the stack of modes: even one that does nothing would double the time of a small step."""
        modes = _get_current_function_mode_stack()
        self.paused_at = modes.index(self) if self in modes else 0
        _set_modes([mode for mode in modes if mode is not self])

    def resume(self) -> None:
        modes = [mode for mode in _get_current_function_mode_stack() if mode is not self]
        _set_modes([*modes[: self.paused_at], self, *modes[self.paused_at :]])
        self.paused_at = None

    def _nested(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.thread.depth += 1
        try:
            return function(*args, **kwargs)
        finally:
            self.thread.depth -= 1

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = _name(func)
        if name.startswith("get ") and name not in TENSOR_ATTRIBUTES:
            return func(*args, **kwargs)
        return self.run(func, name, args, kwargs)

    def run(self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        written, in_backward = _written(name, args, kwargs), is_in_backward()
        operation = Operation(name, args, kwargs, written, function, function, self.thread.depth > 0 or in_backward)
        if in_backward:
            is_watched = bool(written or torch.is_grad_enabled()) and is_backward_code()
        elif self.thread.is_unconcerned:
            with unobserved():
                is_watched = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in operation.inputs)
            self.thread.is_unconcerned = not is_watched
        else:
            is_watched = True
        if not is_watched or self.paused_at is not None:
            return function(*args, **kwargs)
        may_wait = name in CALLING_BACK or "torch.distributed" in str(getattr(function, "__module__", ""))
        with nullcontext() if may_wait else _turn:
            return self._shown(operation)

    def _shown(self, operation: Operation) -> Any:
        with Watching(self.on_error):
            for before in self.before:
                before(operation)
        started = clock()
        try:
            operation.result = operation.call(*operation.args, **operation.kwargs)
        except RuntimeError as error:
            with Watching(self.on_error):
                for failed in self.failed:
                    failed(operation, error)
            raise
        with Watching(self.on_error):
            # Each thread numbers its own nodes, and a device's thread builds those of a derivative.
            if clock() > started or (operation.name == "grad" and any(map(node_of, operation.outputs))):
                operation.built_at = stack()
            for after in self.after:
                after(operation)
        return operation.result


def written_leaves(operation: Operation) -> list[torch.Tensor]:
    """The leaves that torch would refuse to write to."""
    bases = map(base_of, operation.written) if torch.is_grad_enabled() and operation.name != "set data" else ()
    return [base for base in bases if base.requires_grad and base.is_leaf]
