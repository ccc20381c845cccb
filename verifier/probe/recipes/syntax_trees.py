"""The source of the code that the search runs, as trees."""

from __future__ import annotations

import ast
import inspect
import linecache
from functools import cache
from typing import Any


def tree_of(path: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@cache
def functions_in(path: str) -> list[ast.FunctionDef]:
    return [node for node in ast.walk(tree_of(path)) if isinstance(node, ast.FunctionDef)]


def holds(node: ast.stmt, line: int) -> bool:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return bool(first <= line <= (node.end_lineno or 0))


@cache
def function_around(path: str, line: int) -> ast.FunctionDef | None:
    return next((node for node in reversed(functions_in(path)) if holds(node, line)), None)


def node_of_function(function: Any) -> ast.FunctionDef | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return function_around(code.co_filename, code.co_firstlineno) if code else None


def identifier(node: ast.AST) -> str:
    """`mode` for both `mode` and `self.mode`."""
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def identifiers(*nodes: ast.AST) -> set[str]:
    return {identifier(part) for node in nodes for part in ast.walk(node)} - {"", "self"}


def looked_up(node: ast.AST, names: dict[str, Any]) -> Any:
    """The value of a literal or of a dotted name, or None. Nothing is called."""
    try:
        if isinstance(node, ast.Attribute):
            return getattr(looked_up(node.value, names), node.attr)
        if isinstance(node, ast.Dict):
            return {looked_up(key, names): looked_up(part, names) for key, part in zip(node.keys, node.values) if key}
        return names[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)
    except Exception:
        return None
