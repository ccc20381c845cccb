"""Questions about one node of a syntax tree."""

import ast
from collections.abc import Iterator

from codemods.source.outline import Function, header

Positioned = ast.expr | ast.stmt


def last_line(node: Positioned) -> int:
    return node.end_lineno or node.lineno


def walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes below `node`, in source order, without the insides of nested functions and classes."""
    pending = list(ast.iter_child_nodes(node))[::-1]
    while pending:
        child = pending.pop()
        yield child
        if not isinstance(child, Function | ast.ClassDef):
            pending += list(ast.iter_child_nodes(child))[::-1]


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c`, `c(...)` and `c[...]`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Call):
        return last_name(node.func)
    return last_name(node.value) if isinstance(node, ast.Subscript) else ""


def dotted(node: ast.AST) -> str:
    """`a.b` for `a.b` and `a[0].b`; empty if the expression does not start from a name."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return (holder := dotted(node.value)) and f"{holder}.{node.attr}"
    return dotted(node.value) if isinstance(node, ast.Subscript) else ""


def keyed(node: ast.AST) -> str:
    """As `dotted`, but `nets["g"]` is not `nets["d"]`."""
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        return f"{keyed(node.value)}[{node.slice.value!r}]"
    return dotted(node)


def root_name(node: ast.AST) -> str:
    """`a` for `a.b[c].d`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def keyword(call: ast.Call, name: str, position: int | None = None) -> ast.expr | None:
    if position is not None and position < len(call.args):
        return call.args[position]
    for given in call.keywords:
        if given.arg == name:
            return given.value
    return None


def is_constant(node: ast.AST | None, value: object) -> bool:
    return isinstance(node, ast.Constant) and node.value is value


def is_store(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def entry_key(node: ast.AST) -> str:
    """`b` for `a["b"]`."""
    return key if isinstance(key := getattr(getattr(node, "slice", None), "value", None), str) else ""


def is_a_variable(node: ast.AST) -> bool:
    """Whether it is a variable, an attribute or a dict's entry, and not a part of a tensor."""
    return isinstance(node, ast.Name | ast.Attribute) or bool(entry_key(node))


def paths_in(statement: ast.stmt) -> list[ast.expr]:
    """Each variable, attribute and entry that the statement mentions outside its blocks."""
    return [node for node in header(statement) if isinstance(node, ast.Name | ast.Attribute | ast.Subscript)]


def is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def statements_in(statement: ast.stmt) -> list[ast.stmt]:
    inner = () if isinstance(statement, Function | ast.ClassDef) else walk_scope(statement)
    return [statement, *(node for node in inner if isinstance(node, ast.stmt))]
