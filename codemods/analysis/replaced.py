"""Classes and functions that are defined again before anything names them, as happens in notebooks."""

import ast

from codemods.outline import Function
from codemods.source import Source


def replaced_code(source: Source) -> set[ast.AST]:
    """With all that is inside them."""
    if replaced_code not in source.memo:
        source.memo[replaced_code] = _replaced(source.tree.body)
    replaced: set[ast.AST] = source.memo[replaced_code]
    return replaced


def _replaced(body: list[ast.stmt]) -> set[ast.AST]:
    replaced = set[ast.AST]()
    latest: dict[str, ast.ClassDef | Function] = {}
    for index, node in enumerate(body):
        if isinstance(node, ast.ClassDef | Function):
            earlier, latest[node.name] = latest.get(node.name), node
            # A decorator may have registered it.
            if earlier and not earlier.decorator_list and not _is_named(node.name, body[: index + 1]):
                replaced.update(ast.walk(earlier))
    return replaced


def _is_named(name: str, statements: list[ast.stmt]) -> bool:
    """Other than by its own code, as in `super(Net, self)`."""
    pending: list[ast.AST] = [*statements]
    for node in pending:
        if isinstance(node, ast.Name) and node.id == name:
            return True
        own = node.body if isinstance(node, ast.ClassDef | Function) and node.name == name else []
        pending += (child for child in ast.iter_child_nodes(node) if child not in own)
    return False
