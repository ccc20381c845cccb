"""Follows the leaves of the graph: what each is called, and whether anything trains it."""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from . import graph
from .constants import Constants
from .log import Log
from .modules import live_modules, outermost, variable_names
from .operations import Backward, Operation, Watcher
from .places import caller, is_program, stack
from .tensors import Sketch, is_readable, sketch, storage_key, unobserved


@dataclass
class Leaf:
    key: str  # the same in every run of the program
    tensor: weakref.ref[torch.Tensor]
    is_parameter: bool
    name: str = ""
    in_use: bool = False  # a graph or an optimizer has had it
    uses: set[str] = field(default_factory=set)  # the signs that its gradient matters
    constant: bool = False
    value: Sketch = None  # at the last backward
    written_at: int = 0  # by the graph's clock
    logged: dict[str, Any] = field(default_factory=dict)


class Leaves(Watcher):
    def __init__(self, log: Log, constants: Constants) -> None:
        self.log, self.constants = log, constants
        self.by_id: dict[int, Leaf] = {}
        self.by_storage: dict[int | None, list[Leaf]] = {}
        self.counts: Counter[str] = Counter()
        self.networks: dict[str, weakref.ref[nn.Module]] = {}
        self.last_backward_at = 0
        self.moved: list[Leaf] = []  # between the last backward and the one before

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
            self.log.write("optimizer", stack=stack())

        nn.Parameter.__new__ = staticmethod(numbered)  # type: ignore[method-assign]
        torch.optim.Optimizer.add_param_group = owning  # type: ignore[assignment]

    def of(self, tensor: torch.Tensor) -> Leaf:
        leaf = self.by_id.get(id(tensor))
        if leaf is None or leaf.tensor() is not tensor:
            is_parameter = isinstance(tensor, nn.Parameter)
            # Parameters are numbered as they are made. Other leaves are only met later, in a graph.
            kind = "parameter" if is_parameter else f"tensor {list(tensor.shape)}"
            self.counts[kind] += 1
            leaf = Leaf(f"{kind} #{self.counts[kind]}", weakref.ref(tensor), is_parameter)
            self.by_id[id(tensor)] = leaf
        return leaf

    def use(self, tensor: torch.Tensor) -> Leaf:
        leaf = self.of(tensor)
        leaf.in_use = True
        return leaf

    def keys(self, nodes: Iterable[graph.Node]) -> list[str]:
        return [self.use(tensor).key for tensor in graph.leaves_in(nodes)]

    def live(self) -> Iterator[tuple[Leaf, torch.Tensor]]:
        for leaf in list(self.by_id.values()):
            tensor = leaf.tensor()
            if leaf.in_use and tensor is not None:
                yield leaf, tensor

    def after(self, operation: Operation) -> None:
        for tensor in operation.written:
            own = self.by_id.get(id(tensor))
            for leaf in [own] if own else self.by_storage.get(storage_key(tensor), []):
                leaf.written_at = graph.clock()
        if operation.name == "get grad" and is_program(caller().f_code.co_filename):
            tensor = operation.args[0]
            if operation.result is not None and "read" not in self.of(tensor).uses:
                self.use(tensor).uses.add("read")
                self.report()

    def before_backward(self, backward: Backward) -> None:
        backward.event["reached"] = self.keys(backward.nodes)
        self.moved, self.by_storage = [], {}
        for leaf, tensor in self.live():
            self.by_storage.setdefault(storage_key(tensor), []).append(leaf)
            value = sketch(tensor)
            if value and leaf.value and repr(value) != repr(leaf.value):  # repr: NaN equals NaN
                leaf.uses.add("updated")
                # A write from outside Python is not seen; it came no sooner than the last backward.
                leaf.written_at = max(leaf.written_at, self.last_backward_at)
                self.moved.append(leaf)
            leaf.value = value
        self.last_backward_at = graph.clock()
        backward.event["moved"] = [leaf.key for leaf in self.moved]
        backward.event["stale"] = self._stale(backward.nodes)

    def _stale(self, nodes: list[graph.Node]) -> list[str]:
        """The leaves that changed after a node of this graph was built from them."""
        moved = {leaf.key for leaf in self.moved}
        stale = set()
        for node in nodes:
            for leaf in map(self.of, graph.leaves_in(graph.inputs_of(node))):
                if leaf.key in moved and node._sequence_nr() < leaf.written_at:
                    stale.add(leaf.key)
        return sorted(stale)

    def after_backward(self, backward: Backward) -> None:
        gradients = backward.event.setdefault("gradients", {})
        for leaf, tensor in self.live():
            if not is_readable(getattr(tensor, "_local_tensor", tensor)):
                leaf.uses.add("sharded")  # its optimizer holds another tensor, so assume that it has one
            elif tensor.is_leaf and tensor.grad is not None:
                gradients[leaf.key] = sketch(tensor.grad)
        self.report()
        backward.event["buffers"] = {
            f"{name}.{path}": sketch(buffer)
            for name, reference in self.networks.items()
            if (network := reference()) is not None
            for path, buffer in network.named_buffers()
        }

    def backward_failed(self, backward: Backward) -> None:
        self.report()

    def report(self) -> None:
        """Logs each leaf that is new, or about which something new is known."""
        if any(not leaf.name for leaf, _ in self.live()):
            self._name_leaves()
        for leaf, _ in self.live():
            facts = {"key": leaf.key, "name": leaf.name, "uses": sorted(leaf.uses), "constant": leaf.constant}
            if facts != leaf.logged:
                leaf.logged = facts
                self.log.write("leaf", **facts)

    def _name_leaves(self) -> None:
        unnamed = [(leaf, tensor) for leaf, tensor in self.live() if not leaf.name]
        names = variable_names()
        if any(leaf.is_parameter for leaf, _ in unnamed):
            modules = live_modules()
            names.update(self._parameter_names(modules, names))
            for leaf, tensor in unnamed:
                leaf.constant = self.constants.unfrozen_wholesale(tensor, modules)
        for leaf, tensor in unnamed:
            leaf.name = names.get(id(tensor), leaf.key)

    def _parameter_names(self, modules: list[nn.Module], variables: dict[int, str]) -> dict[int, str]:
        names = {}
        for network in outermost(modules):
            name = variables.get(id(network), type(network).__name__)
            if id(network) in variables:  # a class name could stand for several networks
                self.networks.setdefault(name, weakref.ref(network))
            names.update({id(tensor): f"{name}.{path}" for path, tensor in network.named_parameters()})
        return names
