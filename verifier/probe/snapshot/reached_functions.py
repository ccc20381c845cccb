"""Which of the project's functions may have run in the set-up. It goes by names, as the calls were not all traced."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping
from typing import Union

from .statements import first_line

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]
Start = tuple[str, int]  # of a function: its file and first line


def may_have_run(trees: Mapping[str, ast.Module], seen: Collection[Start]) -> set[Start]:
    """`trees` are without the statements that are still to come. The `seen` functions are known to have run."""
    waiting = {(path, first_line(node)): (node, owner) for path in trees for node, owner in _functions(trees[path], "")}
    names, reached = {name for tree in trees.values() for name in _names(tree)}, set[Start]()

    def is_reached(function: Function, owner: str) -> bool:
        is_implicit = function.name.startswith("__") and not names.isdisjoint((owner, f".{owner}"))
        is_named = f".{function.name}" in names or (not owner and function.name in names)
        return is_implicit or is_named or ".script" in names  # TorchScript compiles what it is given

    while found := [start for start in waiting if start in seen or is_reached(*waiting[start])]:
        reached.update(found)
        names.update(name for start in found for statement in waiting.pop(start)[0].body for name in _names(statement))
    return reached


def _functions(node: ast.AST, owner: str) -> Iterator[tuple[Function, str]]:
    """Each with the name of its class."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, FUNCTIONS):
            yield child, owner
            yield from _functions(child, "")
        else:
            yield from _functions(child, child.name if isinstance(child, ast.ClassDef) else owner)


def _names(node: ast.AST) -> Iterator[str]:
    """Those that are used outside the functions' bodies. An attribute has its dot."""
    if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load):
        yield node.id if isinstance(node, ast.Name) else f".{node.attr}"
    elif isinstance(node, ast.alias) and node.asname:
        yield f".{node.name}"
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, FUNCTIONS) and isinstance(child, ast.stmt)):
            yield from _names(child)
