"""Whether a value that a run saw as a tensor may be a plain number for another caller."""

import ast

from codemods.analysis.def_use import reaching
from codemods.source.file import Source
from codemods.source.nodes import last_name, root_name
from codemods.source.outline import Function

TYPE_TESTS = {"getattr", "hasattr", "is_tensor", "isinstance", "isscalar", "type"}
MEMBERS = {"get", "items", "pop", "values"}


def may_be_a_number(source: Source, node: ast.expr) -> bool:
    """Whether the value comes from an argument, and the function tests its type or never treats it as a tensor."""
    name, scope, text = _source_variable(node), source.scope_of(node), ast.unparse(node)
    if not name or not _is_passed_in(source, source.statement_of(node), name, set()):
        return False
    uses = (use for use in source.nodes_in(scope) if type(use) is type(node) and ast.unparse(use) == text)
    users = [next(outer for outer in source.ancestors(use) if not hasattr(outer, "elts")) for use in uses]
    if any(isinstance(user, ast.Call) and last_name(user) in TYPE_TESTS for user in users):
        return True
    parameters = (part for part in ast.walk(scope) if isinstance(part, ast.arg) and part.arg == text)
    hints = (ast.unparse(parameter.annotation) for parameter in parameters if parameter.annotation)
    is_for_torch = any(source.imported_name(getattr(user, "func", user)).startswith("torch.") for user in users)
    is_an_operand = any(type(user) is ast.Attribute or type(getattr(user, "op", 0)) is ast.MatMult for user in users)
    return not (is_for_torch or is_an_operand or any(hint.endswith("Tensor") and "|" not in hint for hint in hints))


def _source_variable(node: ast.AST) -> str:
    """The variable that the value is, or is a member of."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Subscript(value=whole):
            return _source_variable(whole)
        case ast.Call(func=ast.Attribute(value=whole, attr=method)) if method in MEMBERS:
            return _source_variable(whole)
        case ast.Call(func=ast.Name(id="enumerate" | "zip"), args=[*_, last]):
            return root_name(last)
    return ""


def _is_passed_in(source: Source, statement: ast.stmt, name: str, seen: set[ast.stmt]) -> bool:
    found = set(reaching(source, statement, name)) - seen
    origins = ((d, _source_variable(getattr(d, "iter", getattr(d, "value", d)))) for d in found)
    return any(isinstance(d, Function) or (new and _is_passed_in(source, d, new, seen | found)) for d, new in origins)
