"""Follows the leaves of the graph: what each is called, and whether anything trains it."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ..instrument import graph
from ..instrument.frames import caller, is_program, stack
from ..instrument.log import Log
from ..instrument.modules import live_modules, outermost, variable_names
from ..instrument.operations import BackwardCall, Operation, Watcher
from ..instrument.tensors import is_readable, local_part, unobserved
from ..instrument.weak import TensorRef
from ..schema.events import Leaf, ParamGroupAdded, Sketch
from .constants import Constants


@dataclass(eq=False)
class TrackedLeaf:
    key: str  # the same in every run of the program
    tensor: TensorRef
    is_parameter: bool
    name: str = ""
    in_use: bool = False  # a graph or an optimizer has had it
    is_written: bool = False  # after training began, as a moving average is. That has it followed too
    uses: set[str] = field(default_factory=set)  # the signs that its gradient matters
    asked: bool = False  # the program has looked for its gradient
    constant: bool = False
    value: Sketch = None
    changed_at: int = 0  # in the time of `Origins`
    written_at: int = 0  # known at once, where a change is known only once the values have been compared
    logged: tuple[object, ...] = ()


class Leaves(Watcher):
    def __init__(self, log: Log, constants: Constants) -> None:
        self.log, self.constants = log, constants
        self.by_id: dict[int, TrackedLeaf] = {}
        self.counts: Counter[str] = Counter()
        self.were_read = False  # gradients, by the program, since the last backward

    def attach(self) -> None:
        new, add_param_group = nn.Parameter.__new__, torch.optim.Optimizer.add_param_group

        def numbered(cls: Any, *args: Any, **kwargs: Any) -> Any:
            parameter = new(cls, *args, **kwargs)
            with unobserved():
                self.of(parameter)
                self.constants.created(parameter)
            return parameter

        @functools.wraps(add_param_group)
        def owning(optimizer: Any, param_group: Any) -> None:
            add_param_group(optimizer, param_group)
            for tensor in optimizer.param_groups[-1]["params"]:
                self.use(tensor).uses.add("optimizer")
            self.log.write(ParamGroupAdded(stack()))

        nn.Parameter.__new__ = staticmethod(numbered)  # type: ignore[method-assign]
        torch.optim.Optimizer.add_param_group = owning  # type: ignore[assignment]

    def known(self, tensor: torch.Tensor) -> TrackedLeaf | None:
        leaf = self.by_id.get(id(tensor))
        return leaf if leaf and leaf.tensor() is tensor else None

    def of(self, tensor: torch.Tensor) -> TrackedLeaf:
        leaf = self.known(tensor)
        if leaf is None:
            is_parameter = isinstance(tensor, nn.Parameter)
            # Parameters are numbered as they are made. Other leaves are only met later, in a graph.
            kind = "parameter" if is_parameter else f"tensor {list(tensor.shape)}"
            self.counts[kind] += 1
            leaf = TrackedLeaf(f"{kind} #{self.counts[kind]}", TensorRef(tensor), is_parameter)
            self.by_id[id(tensor)] = leaf
        return leaf

    def owned_by(self, optimizer: Any) -> list[tuple[TrackedLeaf, torch.Tensor]]:
        return [(self.of(tensor), tensor) for group in optimizer.param_groups for tensor in group["params"]]

    def use(self, tensor: torch.Tensor) -> TrackedLeaf:
        leaf = self.of(tensor)
        leaf.in_use = True
        return leaf

    def keys(self, nodes: Iterable[graph.Node]) -> list[str]:
        return [self.use(tensor).key for tensor in graph.leaves_in(nodes)]

    def live(self) -> Iterator[tuple[TrackedLeaf, torch.Tensor]]:
        for identity, leaf in list(self.by_id.items()):
            tensor = leaf.tensor()
            if tensor is None:
                del self.by_id[identity]
            elif leaf.in_use or leaf.is_written:
                yield leaf, tensor

    def after(self, operation: Operation) -> None:
        if operation.name == "get grad" and is_program(caller().f_code.co_filename):
            tensor = operation.args[0]
            if operation.result is not None:
                self.use(tensor).uses.add("read")
                self.were_read = True
            if leaf := self.known(tensor):
                leaf.asked = True
                self._report(leaf)

    def before_backward(self, backward: BackwardCall) -> None:
        backward.event.gradients_were_read, self.were_read = self.were_read, False

    def after_backward(self, backward: BackwardCall) -> None:
        for leaf, tensor in self.live():
            if leaf.in_use and not is_readable(local_part(tensor)):
                leaf.uses.add("sharded")  # its optimizer holds another tensor, so assume that it has one
        self.finish()

    def finish(self) -> None:
        """Logs each leaf that is new, or about which something new is known."""
        if any(not leaf.name for leaf, _ in self.live()):
            self._name_leaves()
        if self.constants.has_changed:
            self.constants.has_changed, modules = False, live_modules()
            for leaf in list(self.by_id.values()):
                tensor = leaf.tensor()
                leaf.constant = tensor is not None and self.constants.unfrozen_wholesale(tensor, modules)
        for leaf, _ in self.live():
            self._report(leaf)

    def _report(self, leaf: TrackedLeaf) -> None:
        tensor = leaf.tensor()
        facts = leaf.name, sorted(leaf.uses), leaf.asked, leaf.constant
        if leaf.name and facts != leaf.logged and tensor is not None:
            leaf.logged = facts
            self.log.write(Leaf(leaf.key, *facts, local_part(tensor).numel()))

    def _name_leaves(self) -> None:
        unnamed = [(leaf, tensor) for leaf, tensor in self.live() if not leaf.name]
        names = variable_names()
        if any(leaf.is_parameter for leaf, _ in unnamed):
            names.update(self._parameter_names(live_modules(), names))
        for leaf, tensor in unnamed:
            leaf.name = names.get(id(tensor), leaf.key)

    def _parameter_names(self, modules: list[nn.Module], variables: dict[int, str]) -> dict[int, str]:
        names = {}
        for network in outermost(modules):
            name = variables.get(id(network), type(network).__name__)
            names.update({id(tensor): f"{name}.{path}" for path, tensor in network.named_parameters()})
        return names
