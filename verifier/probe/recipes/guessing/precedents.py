"""What the package itself does with a parameter of some name: its defaults, the arguments, the comparisons."""

from __future__ import annotations

import ast
import enum
import inspect
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from .. import signatures
from ..syntax_trees import identifier, looked_up, tree_of
from ..values import Value, literals

MOST_PRECEDENTS, LONGEST = 6, 80


def keys_of(table: Any) -> list[Any]:
    """The choices that a dict, a set, a list or an enum offers."""
    if isinstance(table, enum.EnumMeta):
        table = [member.value for member in list[Any](table)]
    if isinstance(table, (set, frozenset)):
        table = sorted(table, key=repr)
    return [key for key in table if type(key) in (str, int)] if isinstance(table, (Mapping, list, tuple)) else []


def _subject(node: ast.expr) -> str:
    """`mode` for `mode.lower()` too."""
    is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and not node.args
    return identifier(node.func.value if is_method else node)  # type: ignore[attr-defined]


def _uses(node: ast.AST, names: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(node, ast.keyword) and node.arg:
        yield node.arg, looked_up(node.value, names)
    elif isinstance(node, ast.arguments):
        defaults = [*zip(node.args[::-1], node.defaults[::-1]), *zip(node.kwonlyargs, node.kw_defaults)]
        yield from ((parameter.arg, looked_up(default, names)) for parameter, default in defaults if default)
    elif isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Eq, ast.NotEq, ast.In, ast.NotIn)):
        other = looked_up(node.comparators[0], names)
        yield from ((_subject(node.left), choice) for choice in keys_of(other) or [other])
    elif isinstance(node, ast.Call) and identifier(node.func) in ("get", "pop", "getattr") and len(node.args) > 1:
        yield str(looked_up(node.args[-2], {})), looked_up(node.args[-1], names)
    elif isinstance(node, ast.Subscript) and isinstance(table := looked_up(node.value, names), Mapping):
        yield from ((_subject(node.slice), key) for key in keys_of(table))


def _written(thing: Any) -> list[Value]:
    if inspect.isclass(thing) or inspect.isfunction(thing):
        return [signatures.reference(thing)] * ("<" not in thing.__qualname__ and thing.__module__ != "builtins")
    if type(thing) not in (str, int, float, list, tuple) or not thing or len(repr(thing)) > LONGEST:
        return []
    try:
        return literals(ast.literal_eval(repr(thing)))
    except (SyntaxError, ValueError):
        return []


@cache
def _in_module(name: str) -> dict[str, list[Value]]:
    found: dict[str, list[Value]] = {}
    names = vars(sys.modules[name])
    for node in ast.walk(tree_of(names.get("__file__") or "")):
        for parameter, thing in _uses(node, names):
            found.setdefault(parameter, []).extend(_written(thing))
    return found


@cache
def of(name: str, module: str) -> list[Value]:
    """Those of the parameter's own file come first, and then the most frequent."""
    top = module.partition(".")[0]
    modules = [other for other, loaded in [*sys.modules.items()] if other.partition(".")[0] == top and loaded]
    found: list[Value] = []
    for scope in ({module}.intersection(modules), modules) if top != "torch" else ():
        counts = Counter(value for other in scope for value in _in_module(other).get(name, ()))
        found += [value for value, _ in counts.most_common(MOST_PRECEDENTS)]
    return [*dict.fromkeys(found)]
