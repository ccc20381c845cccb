"""Finds the lines that the training loop may reach later, and that read what an edit changes."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from codemods.analysis.naming import locals_of
from codemods.source.nodes import last_name
from codemods.source.outline import header
from codemods.source.procedures import Procedure, Site
from codemods.source.project import Project
from verifier.record import Stack

EMPTYING = {"clear", "pop", "popleft"}


def procedures_in_the_loop(project: Project, backwards: Iterable[Stack], depth: int) -> list[Procedure]:
    """The functions that are running at a backward, and their callees up to `depth` calls deep."""
    running = dict.fromkeys(site.procedure for stack in backwards for site in project.sites(stack))
    helpers = (helper for procedure in running for helper in project.helpers(procedure, procedure.node, depth))
    return [*running | dict.fromkeys(helpers)]


def _targets(statement: ast.stmt) -> Iterator[ast.expr]:
    """The variables and attributes that the statement binds, empties or writes into."""
    for node in header(statement):
        match node:
            case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in EMPTYING:
                yield target
            case ast.Name() | ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
                while isinstance(node, ast.Subscript):
                    node = node.value
                yield node


def readers(procedures: Sequence[Procedure], edited: Iterable[Site], attributes: Iterable[str]) -> list[Site]:
    """The statements that read what the edited ones assign, or one of the `attributes`."""
    targets = [(site.procedure, target) for site in edited for target in _targets(site.statement)]
    attributes = {*attributes, *(target.attr for _, target in targets if isinstance(target, ast.Attribute))}
    variables = {(procedure, target.id) for procedure, target in targets if isinstance(target, ast.Name)}

    def is_changed(procedure: Procedure, node: ast.AST) -> bool:
        if isinstance(node, ast.Name) and (procedure, node.id) not in variables:
            is_global = (Procedure(procedure.source, procedure.source.tree), node.id) in variables
            return is_global and node.id not in locals_of(procedure)
        return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and node.attr in attributes)

    names = attributes | {name for _, name in variables}
    sites = (
        Site(procedure, procedure.source.statement_of(node))
        for procedure in dict.fromkeys([*procedures, *(procedure for procedure, _ in variables)])
        for node in procedure.nodes
        if isinstance(getattr(node, "ctx", None), ast.Load) and last_name(node) in names and is_changed(procedure, node)
    )
    return [site for site in dict.fromkeys(sites) if not isinstance(site.statement, ast.Raise)]
