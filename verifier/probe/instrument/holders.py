"""Finds the access paths from the program's variables to a tensor, such as `model.cache[0]`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, cast

import torch
from torch import nn

from ..schema.old_tensors import Holder, RouteStep
from .frames import frames, is_program, place_of
from .graph import Node, node_of

LiveRoute = tuple[tuple[str, Any, Any], ...]  # for each step: how it is taken, its key, and what it leads to

MOST_MEMBERS = 32  # looked at from each end of a container, which may be a whole data set
MOST_OBJECTS = 50_000  # behind one variable
# A trainer's own frames hold the same objects many times over.
LIBRARY_FRAMES = 3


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


def attributes_of(owner: Any) -> dict[str, Any]:
    """A copy of its `__dict__`. Since Python 3.12 a `TypeVar` has room for one, but shows none."""
    try:
        return dict(vars(owner)) if type(owner).__dictoffset__ else {}
    except TypeError:
        return {}


def members_of(owner: Any) -> list[tuple[str, Any, Any]]:
    kind, form = type(owner), form_of(type(owner))
    if form == "record":
        return [("attribute", key, item) for key, item in zip(owner._fields, owner)]
    if form in ("tuple", "list", "deque", "dict"):
        ends = _ends(owner, form)
        return [("item", key if type(key) in (str, int) else None, item) for key, item in ends]
    if form == "tensor" or kind.__module__ == "builtins":
        return []
    attributes = attributes_of(owner)
    for name, slot in _slots(cast(Hashable, kind)).items():
        with contextlib.suppress(AttributeError):  # it has no value yet
            attributes[name] = slot.__get__(owner)
    layers = attributes.pop("_modules", {}) if form == "network" else {}
    attributes.update(attributes.pop("_buffers", {}) if form == "network" else {})
    # Which layers a torch container or wrapper has depends on the settings, so the source must not count on it.
    how = "layer" if kind.__module__.startswith("torch.") or issubclass(kind, nn.Sequential) else "attribute"
    members = [("attribute", key, item) for key, item in attributes.items()]
    return members + [(how, key, layer) for key, layer in layers.items()]


@functools.cache
def _slots(kind: Any) -> dict[str, MemberDescriptorType]:
    members = (member for base in kind.__mro__ if "__slots__" in vars(base) for member in vars(base).items())
    return {name: member for name, member in members if isinstance(member, MemberDescriptorType)}


def member_of(owner: Any, key: Any, is_attribute: bool) -> Any:
    """None unless it is stored there. A property or a `__getitem__` is not run."""
    kind = type(owner)
    if is_attribute and issubclass(kind, (ModuleType, type)):
        return vars(owner).get(key)
    if issubclass(kind, dict) and isinstance(
        key, Hashable
    ):  # such as a model's output, whose entries are attributes too
        return dict.get(owner, key)
    if is_attribute:
        return next((item for _, name, item in members_of(owner) if name == key), None)
    base: Any = next((base for base in (tuple, list, deque) if issubclass(kind, base)), None)
    is_there = base and type(key) is int and -base.__len__(owner) <= key < base.__len__(owner)
    return base.__getitem__(owner, key) if is_there else None


def _captured(owner: Any) -> Iterator[tuple[str, Any, Any]]:
    """What a closure, a class or a module holds. No expression in the source names such a path."""
    kind = type(owner)
    if kind is FunctionType:
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or ()):
            with contextlib.suppress(ValueError):  # it has no value yet
                yield "captured", name, cell.cell_contents
    elif kind is MethodType:
        yield "captured", None, owner.__self__
    elif kind is functools.partial:
        yield from (("captured", None, part) for part in (owner.func, owner.args, owner.keywords))
    if issubclass(kind, (ModuleType, type)) and _is_the_users(
        owner.__name__ if kind is ModuleType else owner.__module__
    ):
        yield from (("captured", name, item) for name, item in list(vars(owner).items()) if name[:2] != "__")
    elif kind is FunctionType and owner.__module__ != "__main__" and _is_the_users(owner.__module__):
        yield "captured", None, sys.modules[owner.__module__]
    elif _is_the_users(kind.__module__):
        yield "captured", None, kind


@functools.cache
def _is_the_users(module: str) -> bool:
    path = vars(sys.modules.get(module, sys)).get("__file__")
    return isinstance(path, str) and "site-packages" not in path and is_program(path)


def routes_from(
    root: Any, wanted: Callable[[Node], bool], most: int, opened: set[int] | None = None
) -> list[LiveRoute]:
    """With `opened`, also through each function, class and module that is not yet in it."""
    found: list[LiveRoute] = []
    pending: deque[tuple[Any, LiveRoute]] = deque([(root, ())])
    seen = {id(root)}
    while pending:
        owner, route = pending.popleft()
        if issubclass(type(owner), torch.Tensor):
            node = node_of(owner)
            found += [route] if node is not None and wanted(node) else []
        elif len(seen) < most:
            members = members_of(owner)
            if opened is not None and id(owner) not in opened:
                opened.add(id(owner))
                members += [member for member in _captured(owner) if id(member[2]) not in opened]
            for how, key, item in members:
                if id(item) not in seen or issubclass(type(item), torch.Tensor):
                    seen.add(id(item))
                    pending.append((item, (*route, (how, key, item))))
    return found


def step_of(how: str, key: Any, value: Any, beside: tuple[str, ...] = ()) -> RouteStep:
    form = form_of(type(value))
    members = [item for _, _, item in members_of(value)] if form in ("tuple", "list", "dict") else []
    classes = (f"{kind.__module__}.{kind.__name__}" for kind in type(value).__mro__)
    return RouteStep(
        how,
        key if isinstance(key, str) or type(key) is int else None,
        form,
        classes=tuple(name for name in classes if not name.startswith(("builtins.", "torch."))),
        length=len(members),
        uniform=len({form_of(type(member)) for member in members}) == 1,
        beside=beside,
    )


def holders_of(wanted: Callable[[Node], bool]) -> Iterator[tuple[torch.Tensor, Holder]]:
    """Each access path from a frame of the stack to a tensor whose `grad_fn` is wanted."""
    routes: dict[int, list[LiveRoute]] = {}
    opened: set[int] = set()
    for depth, frame in enumerate(frames()):
        if depth >= LIBRARY_FRAMES and "site-packages" in frame.f_code.co_filename:
            continue
        variables = {**frame.f_globals, **frame.f_locals}
        for name, root in variables.items():
            if name.startswith("__") or not name.isidentifier():  # a comprehension's `.0`
                continue
            if id(root) not in routes:
                routes[id(root)] = routes_from(root, wanted, MOST_OBJECTS, opened)
            for route in routes[id(root)]:
                steps = [("variable", name, root), *route]
                owners = [variables, *(value for _, _, value in steps)]
                way = tuple(step_of(*step, _beside(owner, step[2])) for owner, step in zip(owners, steps))
                yield steps[-1][2], Holder(place_of(frame), way)


def _beside(owner: Any, entries: Any) -> tuple[str, ...]:
    """The lists that grow with a list, as the rewards of an episode do."""
    if type(entries) is not list:
        return ()
    members = owner.items() if type(owner) is dict else ((key, item) for _, key, item in members_of(owner))
    lists = ((key, other) for key, other in members if type(other) is list and other is not entries)
    return tuple(key for key, other in lists if type(key) is str and len(other) == len(entries))
