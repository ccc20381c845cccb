"""The edits that rules are made of. They wait for an editor, because LibCST is slow to import."""

import ast
from collections.abc import Sequence

from codemods.findings import Edit
from codemods.nodes import root_name
from codemods.outline import Function
from codemods.source import Source


def detach(source: Source, node: ast.expr) -> Edit:
    return Edit(source, lambda editor: editor.call_method(node, "detach"))


def clone(source: Source, node: ast.expr) -> Edit:
    return Edit(source, lambda editor: editor.call_method(node, "clone"))


def replace(source: Source, node: ast.expr, template: str) -> Edit:
    return Edit(source, lambda editor: editor.replace(node, template))


def rename_method(source: Source, call: ast.Call, name: str) -> Edit:
    return Edit(source, lambda editor: editor.rename_method(call, name))


def drop_argument(source: Source, call: ast.Call, value: ast.expr) -> Edit:
    return Edit(source, lambda editor: editor.drop_argument(call, value))


def set_argument(source: Source, call: ast.Call, name: str, value: str) -> Edit:
    for given in (given for given in call.keywords if given.arg == name):
        return replace(source, given.value, value)
    return Edit(source, lambda editor: editor.add_argument(call, name, value))


def drop_decorator(source: Source, function: Function, decorator: ast.expr) -> Edit:
    return Edit(source, lambda editor: editor.drop_decorator(function, decorator))


def drop_import(source: Source, last_use: ast.expr) -> list[Edit]:
    """Removes the import that only this expression needed, if it has a line to itself."""
    name = root_name(getattr(last_use, "func", last_use))
    if sum(isinstance(node, ast.Name) and node.id == name for node in source.parents) > 1:
        return []
    imports = (node for node in source.tree.body if isinstance(node, ast.Import | ast.ImportFrom))
    return [remove(source, node) for node in imports if [alias.asname or alias.name for alias in node.names] == [name]]


def assign(source: Source, statement: ast.Expr, target: str) -> Edit:
    return Edit(source, lambda editor: editor.assign(statement, target))


def insert(source: Source, anchor: ast.stmt, code: str, after: bool = False) -> Edit:
    return Edit(source, lambda editor: editor.insert(anchor, code, after))


def rewrite(source: Source, statement: ast.stmt, code: str) -> Edit:
    return Edit(source, lambda editor: editor.rewrite(statement, code))


def remove(source: Source, statement: ast.stmt, with_comments: bool = False) -> Edit:
    return Edit(source, lambda editor: editor.remove(statement, with_comments))


def move(source: Source, statement: ast.stmt, anchor: ast.stmt, after: bool = False) -> Edit:
    return Edit(source, lambda editor: editor.move(statement, anchor, after))


def repeat(source: Source, statement: ast.stmt, anchor: ast.stmt, after: bool = False) -> Edit:
    everything = [node for node in ast.walk(statement) if isinstance(node, ast.stmt)]
    return Edit(source, lambda editor: editor.place(anchor, lambda: editor.copy(statement, everything, (), {}), after))


def wrap(source: Source, statements: Sequence[ast.stmt], header: str) -> Edit:
    return Edit(source, lambda editor: editor.wrap(statements, header))


def unwrap(source: Source, statement: ast.stmt, kept: Sequence[ast.stmt]) -> Edit:
    return Edit(source, lambda editor: editor.unwrap(statement, kept))
