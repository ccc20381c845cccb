"""Finds lines that did not run and that change a value. Computing that value again would undo them."""

import ast
from collections.abc import Collection, Iterable

from codemods.source.nodes import entry_key, is_store, last_name, paths_in, root_name
from codemods.source.procedures import Procedure, procedures_in
from codemods.source.project import Project
from codemods.source.torch_facts import is_in_place


def _key(node: ast.expr) -> str:
    """`b` for `a.b` and `a["b"]`."""
    return entry_key(node) or last_name(node)


def _written(statement: ast.stmt) -> list[ast.expr]:
    """What the statement assigns or writes to. Emptying a cache does not count."""
    value = getattr(statement, "value", None)
    if any(ast.unparse(part) in ("None", "[]", "{}") for part in getattr(value, "elts", None) or [value] if part):
        return []
    paths = paths_in(statement)
    return [*filter(is_store, paths), *(n.value for n in paths if isinstance(n, ast.Attribute) and is_in_place(n.attr))]


def set_elsewhere(project: Project, procedure: Procedure, targets: Collection[str]) -> str:
    """Why not to set the `targets` in each step: a line that did not run sets one to another value."""
    attributes = {last_name(ast.parse(target, mode="eval").body) for target in targets if "." in target}
    sources = dict.fromkeys(source for name in sorted(attributes) for source in project.sources.mentioning(name))
    for other in dict.fromkeys([procedure, *(found for source in sources for found in procedures_in(source))]):
        # A function that first checks a memo only fills in its own entries.
        tested = {last_name(node) for s in other.statements if isinstance(s, ast.If) for node in ast.walk(s.test)}
        skipped = (statement for statement in other.statements if not project.runs(other.source, statement))
        for statement in skipped if other.name != "__init__" else ():
            is_a_branch = other != procedure or isinstance(other.source.parents[statement], ast.If)
            for node in _written(statement) if is_a_branch else ():
                names = attributes - tested if isinstance(node, ast.Subscript) else attributes
                text = ast.unparse(node)
                if ("." in text and last_name(node) in names) or (other == procedure and text in targets):
                    return f"{other.source.where(statement)} did not run, and sets `{last_name(node)}` to another value"
    return ""


def changed_between(
    project: Project, procedure: Procedure, statements: Iterable[ast.stmt], targets: Iterable[str]
) -> str:
    """Why not to recompute the `targets`: one of the statements did not run, and it or a callee may change one."""
    names = {_key(ast.parse(target, mode="eval").body) for target in targets}
    for statement in (statement for statement in statements if not project.runs(procedure.source, statement)):
        changed = set(map(_key, _written(statement)))
        for helper in project.helpers(procedure, statement):
            writes = ((node, type(s) is not ast.AugAssign) for s in helper.statements for node in _written(s))
            visible = [node for node, binds in writes if not (binds and type(node) is ast.Name and is_store(node))]
            is_to_an_argument = not set(map(root_name, visible)).isdisjoint(helper.parameters)
            changed.update(map(_key, (*visible, *(paths_in(statement) if is_to_an_argument else ()))))
        for name in sorted(changed & names):
            return f"{procedure.source.where(statement)} did not run, and may change `{name}` in later steps"
    return ""
