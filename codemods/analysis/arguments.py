"""Whether a value that a run saw as a tensor may be a plain number for another caller."""

import ast

from codemods.analysis.definitions import reaching
from codemods.nodes import last_name, root_name
from codemods.outline import Function
from codemods.source import Source

TYPE_TESTS = {"getattr", "hasattr", "is_tensor", "isinstance", "isscalar", "type"}
MEMBERS = {"get", "items", "pop", "values"}


def may_be_a_number(source: Source, node: ast.expr) -> bool:
    """It is handed on from an argument, and the function tests its type or does nothing with it that takes a tensor."""
    name, statement = _handed_on(node), source.statement_of(node)
    if not name or not _is_passed_in(source, statement, name, set()):
        return False
    scope, text = source.scope_of(statement), ast.unparse(node)
    uses = [use for use in source.nodes_in(scope) if type(use) is type(node) and ast.unparse(use) == text]
    users = [source.parents[use] for use in uses]
    users = [source.parents[user] if isinstance(user, ast.List | ast.Tuple) else user for user in users]
    if any(isinstance(user, ast.Call) and last_name(user) in TYPE_TESTS for user in users):
        return True
    annotations = (
        ast.unparse(a.annotation) for a in ast.walk(scope) if isinstance(a, ast.arg) and a.arg == text and a.annotation
    )
    return not (
        any(a.endswith("Tensor") and "|" not in a for a in annotations)
        or any(_takes_a_tensor(source, u) for u in users)
    )


def _handed_on(node: ast.expr) -> str:
    """The variable that the value is, or is a member of."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Subscript(value=whole):
            return _handed_on(whole)
        case ast.Call(func=ast.Attribute(value=whole, attr=method)) if method in MEMBERS:
            return _handed_on(whole)
        case ast.Call(func=ast.Name(id="enumerate" | "zip"), args=[*_, last]):
            return root_name(last)
    return ""


def _is_passed_in(source: Source, statement: ast.stmt, name: str, seen: set[ast.stmt]) -> bool:
    for definition in set(reaching(source, statement, name)) - seen:
        value = getattr(definition, "iter", getattr(definition, "value", None))
        origin = _handed_on(value) if isinstance(value, ast.expr) else ""
        if isinstance(definition, Function) or (
            origin and _is_passed_in(source, definition, origin, {*seen, definition})
        ):
            return True
    return False


def _takes_a_tensor(source: Source, user: ast.AST) -> bool:
    match user:
        case ast.Attribute() | ast.BinOp(op=ast.MatMult()):
            return True
        case ast.Call(func=function):
            return source.imported_name(function).startswith("torch.")
    return False
