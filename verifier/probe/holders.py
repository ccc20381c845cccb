"""Finds the ways from the program's variables to a tensor, as the source could spell them."""

from __future__ import annotations

import dataclasses
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from .graph import Node
from .places import frames, place_of

Holder = dict[str, Any]
Route = tuple[tuple[str, Any, Any], ...]  # for each step: how it is taken, its key, and what it leads to

MOST_MEMBERS = 32  # looked at from each end of a container, which may be a whole data set
MOST_OBJECTS = 50_000  # behind one variable
# A trainer's own frames hold the same objects many times over.
LIBRARY_FRAMES = 3


def node_of(tensor: torch.Tensor) -> Node | None:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a guarded view whose base has been written to has no valid `grad_fn`
        return None


def form_of(kind: type) -> str:
    if issubclass(kind, tuple):
        return "record" if hasattr(kind, "_fields") else "tuple"
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        return "frozen"
    forms = {"tensor": torch.Tensor, "network": nn.Module, "list": list, "deque": deque, "dict": dict}
    return next((form for form, base in forms.items() if issubclass(kind, base)), "object")


def _ends(container: Any, form: str) -> list[tuple[Any, Any]]:
    """The first and the last members, with their keys."""
    base: Any = {"tuple": tuple, "list": list, "deque": deque, "dict": dict}[form]  # a subclass may load lazily
    length = base.__len__(container)
    indexes = [*range(min(length, MOST_MEMBERS)), *range(max(MOST_MEMBERS, length - MOST_MEMBERS), length)]
    if form != "dict":
        return [(index, base.__getitem__(container, index)) for index in indexes]
    last = itertools.islice(reversed(dict.items(container)), max(0, len(indexes) - MOST_MEMBERS))
    return [*itertools.islice(dict.items(container), MOST_MEMBERS), *last]


def members_of(owner: Any) -> list[tuple[str, Any, Any]]:
    kind, form = type(owner), form_of(type(owner))
    if form == "record":
        return [("attribute", key, item) for key, item in zip(owner._fields, owner)]
    if form in ("tuple", "list", "deque", "dict"):
        ends = _ends(owner, form)
        return [("item", key if type(key) in (str, int) else None, item) for key, item in ends]
    if form == "tensor" or kind.__module__ == "builtins":
        return []
    if not kind.__dictoffset__:
        fields = dataclasses.fields(owner) if dataclasses.is_dataclass(kind) else ()
        return [("attribute", field.name, getattr(owner, field.name, None)) for field in fields]
    attributes = dict(vars(owner))
    layers = attributes.pop("_modules", {}) if form == "network" else {}
    attributes.update(attributes.pop("_buffers", {}) if form == "network" else {})
    # Which layers a torch container or wrapper has depends on the settings, so the source must not count on it.
    how = "layer" if kind.__module__.startswith("torch.") or issubclass(kind, nn.Sequential) else "attribute"
    members = [("attribute", key, item) for key, item in attributes.items()]
    return members + [(how, key, layer) for key, layer in layers.items()]


def _routes(root: Any, wanted: Callable[[Node], bool]) -> list[Route]:
    found: list[Route] = []
    pending: deque[tuple[Any, Route]] = deque([(root, ())])
    seen = {id(root)}
    while pending and len(seen) < MOST_OBJECTS:
        owner, route = pending.popleft()
        if issubclass(type(owner), torch.Tensor):
            node = node_of(owner)
            found += [route] if node is not None and wanted(node) else []
        for how, key, item in members_of(owner):
            if id(item) not in seen or issubclass(type(item), torch.Tensor):
                seen.add(id(item))
                pending.append((item, (*route, (how, key, item))))
    return found


def _step(how: str, key: Any, value: Any) -> dict[str, Any]:
    form = form_of(type(value))
    members = [item for _, _, item in members_of(value)] if form in ("tuple", "list", "dict") else []
    classes = (f"{kind.__module__}.{kind.__name__}" for kind in type(value).__mro__)
    return {
        "how": how,
        "key": key,
        "form": form,
        "classes": [name for name in classes if not name.startswith(("builtins.", "torch."))],
        "fields": [*getattr(type(value), "_fields", getattr(type(value), "__dataclass_fields__", ()))],
        "length": len(members),
        "uniform": len({form_of(type(member)) for member in members}) == 1,
    }


def holders_of(wanted: Callable[[Node], bool]) -> Iterator[tuple[torch.Tensor, Holder]]:
    """Each way from a frame of the stack to a tensor whose `grad_fn` is wanted."""
    routes: dict[int, list[Route]] = {}
    for depth, frame in enumerate(frames()):
        if depth >= LIBRARY_FRAMES and "site-packages" in frame.f_code.co_filename:
            continue
        for name, root in {**frame.f_globals, **frame.f_locals}.items():
            if name.startswith("__") or not name.isidentifier():  # a comprehension's `.0`
                continue
            if id(root) not in routes:
                routes[id(root)] = _routes(root, wanted)
            for route in routes[id(root)]:
                steps = [("variable", name, root), *route]
                yield steps[-1][2], {"frame": [place_of(frame)], "steps": list(itertools.starmap(_step, steps))}
