"""Which variables, attributes and entries a statement mentions, and their values. None of the program's code runs."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from ..instrument.holders import member_of

METADATA = {"device", "dim", "dtype", "is_cuda", "ndim", "numel", "requires_grad", "shape", "size"}
PATHS = (ast.Name, ast.Attribute, ast.Subscript)


@dataclass(eq=False)
class ParsedStatement:
    """The variables that a statement reads and assigns. Of a compound statement, only its header."""

    node: ast.stmt
    read: list[ast.expr]
    assigned: list[ast.expr]
    receivers: list[ast.expr]  # what a call may put something into: its object, or its first argument


def _links(path: ast.expr) -> list[ast.expr]:
    """`a`, `a.b` and `a.b[c]`."""
    return [*_links(path.value), path] if isinstance(path, (ast.Attribute, ast.Subscript)) else [path]


def _is_path(node: ast.AST) -> bool:
    return isinstance(node, PATHS) and isinstance(_links(node)[0], ast.Name)


def _paths(node: ast.AST, hidden: frozenset[str] = frozenset()) -> Iterator[ast.expr]:
    """The longest ones. `hidden` are the variables of the comprehensions around the node."""
    parts: Iterable[ast.AST] = (part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.stmt))
    if isinstance(node, PATHS) and _is_path(node):
        yield from [node] if getattr(_links(node)[0], "id", "") not in hidden else ()
        parts = (link.slice for link in _links(node) if isinstance(link, ast.Subscript))
    own = (name for loop in getattr(node, "generators", ()) for name in ast.walk(loop.target))
    hidden = hidden.union(name.id for name in own if isinstance(name, ast.Name))
    for part in () if isinstance(node, ast.Lambda) else parts:
        yield from _paths(part, hidden)


def _statement(node: ast.stmt) -> ParsedStatement:
    paths = list(_paths(node))
    assigned = [path for path in paths if isinstance(getattr(path, "ctx", None), ast.Store)]
    read = [path for path in paths if path not in assigned or isinstance(node, ast.AugAssign)]
    call = node.value if isinstance(node, ast.Expr) else None
    receivers = [getattr(call.func, "value", call), *call.args[:1]] if isinstance(call, ast.Call) else []
    return ParsedStatement(node, read, assigned, list(filter(_is_path, receivers)))


@functools.cache
def statements_by_line(path: str, of_lambdas: bool) -> dict[int, list[ParsedStatement]]:
    """Omits a block on its header's line, as in `if x: y = 1`, since the tracer cannot tell whether it runs."""
    try:
        tree = ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):  # the code did not come from this file
        return {}
    found: dict[int, list[ParsedStatement]] = {}
    bodies = (node.body for node in ast.walk(tree) if isinstance(node, ast.Lambda))
    nodes = (ast.copy_location(ast.Expr(body), body) for body in bodies) if of_lambdas else ast.walk(tree)
    for node in (node for node in nodes if isinstance(node, ast.stmt)):
        if not any(hasattr(other.node, "body") for other in found.get(node.lineno, ())):
            body, statement = getattr(node, "body", None), _statement(node)
            last = max(node.lineno, body[0].lineno - 1) if body else node.end_lineno or node.lineno
            for line in range(node.lineno, last + 1):
                found.setdefault(line, []).append(statement)
    return found


def _key(link: ast.expr, frame: FrameType) -> Any:
    if isinstance(link, ast.Attribute):
        return link.attr
    index = getattr(link, "slice", link)
    if isinstance(index, ast.expr) and _is_path(index):
        known, key = evaluate(index, frame)
        return key if known is index else None
    try:
        return ast.literal_eval(index)
    except ValueError:
        return None


def evaluate(path: ast.expr, frame: FrameType) -> tuple[ast.expr | None, Any]:
    """The longest start of the path that leads to a stored value, and that value. It ends at a tensor."""
    known, *links = _links(path)
    name, variables = getattr(known, "id", ""), frame.f_locals
    value = variables[name] if name in variables else frame.f_globals.get(name)
    for link in links:
        if issubclass(type(value), torch.Tensor):
            return (None, None) if getattr(link, "attr", "") in METADATA else (known, value)
        member = member_of(value, _key(link, frame), is_attribute=isinstance(link, ast.Attribute))
        if member is None:
            break
        known, value = link, member
    return known, value
