"""Finds the statements of a module or function that could spoil a graph, where the scan has found nothing."""

import ast
from collections.abc import Iterator
from enum import IntEnum

from codemods.analysis.stores import stores_in
from codemods.harness_targets.trainable import Definition
from codemods.source.nodes import is_constant, keyword, last_line, last_name
from codemods.source.procedures import Class, Procedure, attribute_of_self
from codemods.source.project import Project, cached_per_project
from codemods.source.torch_facts import METADATA, is_in_place
from verifier.record import Place


class Risk(IntEnum):
    NONE = 0
    WRITES = 1  # in place, or stores a value, or builds an in-place layer
    REUSES = 2  # it stores what it reads again
    OVERWRITES = 3  # what an operation may have saved


@cached_per_project
def writing_lines(project: Project, definition: Definition) -> dict[Place, Risk]:
    """Its own, and those of the `forward` that it inherits and of the functions that it calls."""
    own = [definition] if isinstance(definition, Procedure) else project.methods(definition)
    own = [method for method in own if definition in (method, method.owner)]
    forward = project.method(definition, "forward") if isinstance(definition, Class) else None
    called = (
        helper for method in own if method.name != "__init__" for helper in project.helpers(method, method.node, 1)
    )
    found = [(method, node, risk) for method in own for node, risk in _writes(project, method)]
    found += [(forward, node, Risk.WRITES) for node, _ in _writes(project, forward)] if forward else ()
    found += [
        (f, node, Risk.REUSES)
        for f in called
        if not f.owner
        for node, risk in _writes(project, f)
        if risk >= Risk.REUSES
    ]
    found.sort(key=lambda one: one[2])
    return {holder.source.place(holder.source.statement_of(node)): risk for holder, node, risk in found}


def risk_of(project: Project, definition: Definition) -> Risk:
    return max(writing_lines(project, definition).values(), default=Risk.NONE)


def _writes(project: Project, method: Procedure) -> Iterator[tuple[ast.AST, Risk]]:
    calls = (node for node in method.nodes if isinstance(node, ast.Call))
    yield from ((call, Risk.WRITES) for call in calls if is_constant(keyword(call, "inplace"), True))
    if method.name == "__init__":
        return
    for node in method.nodes:
        if written := _written(node):
            yield (
                node,
                (Risk.REUSES if attribute_of_self(written) else Risk.OVERWRITES)
                if _is_an_operand_before(method, written)
                else Risk.WRITES,
            )
    read = {node.attr for node in method.nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)}
    for store in stores_in(project, method):
        if store.is_on_self and not isinstance(store.value, ast.Constant):
            yield store.statement, Risk.REUSES if store.name in read else Risk.WRITES
        elif not isinstance(store.statement, ast.Assign | ast.Expr) or method.declares(store.name):
            yield store.statement, Risk.REUSES  # a memoized result, or a global


def _written(node: ast.AST) -> ast.expr | None:
    """The tensor that it writes to. A dict with a text for a key is none."""
    target: ast.expr | None = None
    match node:
        case ast.Call(func=ast.Attribute(value=receiver, attr=name)) if is_in_place(name) and name != "requires_grad_":
            target = receiver
        case ast.Call():
            target = keyword(node, "out")
        case ast.AugAssign(value=value) if not isinstance(value, ast.List | ast.ListComp | ast.Tuple | ast.JoinedStr):
            target = node.target
        case ast.Subscript(ctx=ast.Store(), slice=key) if not isinstance(getattr(key, "value", None), str):
            target = node
    while isinstance(target, ast.Subscript):
        target = target.value
    return target


def _is_an_operand_before(method: Procedure, written: ast.expr) -> bool:
    """Whether it goes into an operation above the write, or anywhere in a loop around the write."""
    source, text = method.source, ast.unparse(written)
    loops = [outer for outer in source.ancestors(written) if isinstance(outer, ast.For | ast.While)]
    end = max(map(last_line, loops), default=written.lineno - 1)
    for node in (node for node in method.nodes if isinstance(node, type(written)) and node.lineno <= end):
        parent = source.parents[node]
        if (
            isinstance(parent, ast.Call | ast.BinOp | ast.Attribute)
            and node is not written
            and ast.unparse(node) == text
        ):
            name = "" if isinstance(parent, ast.BinOp) else last_name(parent)
            if name not in (*METADATA, "isinstance", "len", "type", "range") and not name.endswith("_like"):
                return True
    return False
