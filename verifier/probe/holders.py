"""Finds the variables, attributes and containers that hold a tensor."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Iterator
from typing import Any, Union

import torch

from . import graph
from .places import frames

# From the tensor outwards: a string is a name or key, a number a place in a tuple, None any other slot.
Trail = tuple[Union[str, int, None], ...]
DEPTH = 4


def _slots(container: Any) -> Iterator[tuple[str | int | None, Any]]:
    kind = type(container)
    if issubclass(kind, tuple):
        yield from enumerate(container)
    elif issubclass(kind, (list, deque)):
        yield from ((None, item) for item in container)
    elif issubclass(kind, dict):
        yield from ((key if isinstance(key, str) else None, item) for key, item in list(dict.items(container)))
    elif kind.__dictoffset__ and kind.__module__ != "builtins":
        yield from list(vars(container).items())


def holders_of(nodes: set[graph.Node]) -> list[Trail]:
    """How the program reaches the tensors whose `grad_fn` is one of the nodes."""
    # Copies make the stack's variables visible to the collector, as dicts.
    containers = [dict(frame.f_locals) for frame in frames()] + gc.get_objects()
    level: dict[int, set[Trail]] = {
        id(item): {()} for item in containers if issubclass(type(item), torch.Tensor) and _made_by(item, nodes)
    }
    trails: set[Trail] = set()
    for _ in range(DEPTH):
        outer: dict[int, set[Trail]] = {}
        for container in containers:
            if not level.keys().isdisjoint(map(id, gc.get_referents(container))):
                for key, item in _slots(container):
                    for trail in level.get(id(item), ()):
                        outer.setdefault(id(container), set()).add((*trail, key))
        level = outer
        trails.update(trail for found in outer.values() for trail in found if isinstance(trail[-1], str))
    return sorted(trails, key=lambda trail: (len(trail), repr(trail)))


def _made_by(tensor: torch.Tensor, nodes: set[graph.Node]) -> bool:
    try:
        return tensor.grad_fn in nodes
    except RuntimeError:  # a guarded view whose base has been written to has no valid `grad_fn`
        return False
