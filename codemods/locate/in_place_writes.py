"""Which tensor an in-place statement writes to, and whether it is meant to change the weights."""

import ast

from codemods.analysis.def_use import reaching, shared_by
from codemods.source import torch_facts as facts
from codemods.source.nodes import is_store, keyword, last_name, root_name
from codemods.source.procedures import Procedure, Site
from codemods.source.project import Project
from verifier.record import HarmfulWrite


def written_by(site: Site, seen: HarmfulWrite) -> tuple[ast.expr | None, ast.Call | None]:
    """The expression whose tensor the statement writes to, and the call that does it."""
    operation = seen.operation.strip("_")
    match site.statement:
        case ast.AugAssign(target, op) if operation.lstrip("i") in facts.OPERATORS.get(type(op), ("", ""))[1].split():
            return target, None
        case ast.AugAssign(target=target) | ast.Assign(targets=[target, *_]) if operation == "setitem":
            return target, None
    calls = [node for node in site.source.expression_at(seen.written[0]) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: last_name(call).rstrip("_") != operation):
        is_method = facts.is_in_place(last_name(call)) and not site.source.imported_name(call.func)
        receiver = getattr(call.func, "value", None) if is_method else None
        return keyword(call, "out") or receiver or keyword(call, "input", 0), call
    return None, None


def is_a_buffer(project: Project, procedure: Procedure, tensor: ast.expr) -> bool:
    """Whether it is an attribute or entry that only a constructor assigns, and so may have to stay one tensor."""
    methods = project.methods(procedure.owner) if procedure.owner and root_name(tensor) == "self" else []
    nodes = (node for other in (procedure, *methods) if other.name != "__init__" for node in other.nodes)
    return not isinstance(tensor, ast.Name) and ast.unparse(tensor) not in map(ast.unparse, filter(is_store, nodes))


def is_returned_or_stored(site: Site, seen: HarmfulWrite) -> bool:
    """Whether the write is meant to be seen: it is to an attribute, or the function returns the tensor or nothing."""
    tensor, _ = written_by(site, seen)
    written = {name.id for name in shared_by(tensor)} if tensor else set()
    results = [s.value for s in site.procedure.statements if isinstance(s, ast.Return) and s.value]
    return not (written and results) or any(name.id in written for result in results for name in shared_by(result))


def changes_the_weights(site: Site | None, seen: HarmfulWrite) -> bool:
    """Whether the write updates a weight, through its own name or a loop variable, and not a local of the forward."""
    if seen.is_an_update or not (site and seen.to_weights and seen.to_parameter):
        return seen.is_an_update
    tensor, _ = written_by(site, seen)
    while isinstance(tensor, ast.Subscript):
        tensor = tensor.value
    if isinstance(tensor, ast.Name):
        return any(isinstance(found, ast.For) for found in reaching(site.source, site.statement, tensor.id))
    assigned = (target for s in site.procedure.statements if isinstance(s, ast.Assign) for target in s.targets)
    return isinstance(tensor, ast.Attribute) and ast.unparse(tensor) not in map(ast.unparse, assigned)


def continues_the_update(first: ast.stmt, statement: ast.stmt) -> bool:
    """Whether it writes to the same variable or an attribute. `total += loss` does not: it may need its graph."""
    if isinstance(statement, ast.AugAssign):
        return any(last_name(node) == "grad" for node in ast.walk(statement.value))
    if (target := _target(statement)) is None:
        return False
    is_attribute = any(isinstance(node, ast.Attribute) for node in ast.walk(target))
    return is_attribute or root_name(target) == root_name(_target(first) or first)


def _target(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.AugAssign(target=target) | ast.Assign(targets=[ast.Subscript() as target]):
            return target
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=target, attr=method))) if facts.is_in_place(method):
            return target
    return None
