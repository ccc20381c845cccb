"""The lines that the training loop is on its way to, and that read what an edit changes."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from codemods.analysis.project import Project
from codemods.analysis.routines import Routine, Site
from codemods.analysis.spelling import locals_of
from codemods.nodes import last_name
from codemods.outline import header
from verifier.record import Stack

EMPTYING = {"clear", "pop", "popleft"}


def on_the_way(project: Project, backwards: Iterable[Stack], depth: int) -> list[Routine]:
    """The functions that are running at a backward, and those that they call, so many calls deep."""
    running = dict.fromkeys(site.routine for stack in backwards for site in project.sites(stack))
    helpers = (helper for routine in running for helper in project.helpers(routine, routine.node, depth))
    return [*running | dict.fromkeys(helpers)]


def _targets(statement: ast.stmt) -> Iterator[ast.expr]:
    """The variables and attributes that it binds, empties or writes into."""
    for node in header(statement):
        match node:
            case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in EMPTYING:
                yield target
            case ast.Name() | ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
                while isinstance(node, ast.Subscript):
                    node = node.value
                yield node


def readers(routines: Sequence[Routine], edited: Iterable[Site], attributes: Iterable[str]) -> list[Site]:
    """Of what the edited statements assign, and of `attributes`, which a call of theirs may change."""
    targets = [(site.routine, target) for site in edited for target in _targets(site.statement)]
    attributes = {*attributes, *(target.attr for _, target in targets if isinstance(target, ast.Attribute))}
    variables = {(routine, target.id) for routine, target in targets if isinstance(target, ast.Name)}

    def is_changed(routine: Routine, node: ast.AST) -> bool:
        if isinstance(node, ast.Name) and (routine, node.id) not in variables:
            is_global = (Routine(routine.source, routine.source.tree), node.id) in variables
            return is_global and node.id not in locals_of(routine)
        return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and node.attr in attributes)

    names = attributes | {name for _, name in variables}
    sites = (
        Site(routine, routine.source.statement_of(node))
        for routine in dict.fromkeys([*routines, *(routine for routine, _ in variables)])
        for node in routine.nodes
        if isinstance(getattr(node, "ctx", None), ast.Load) and last_name(node) in names and is_changed(routine, node)
    )
    return [site for site in dict.fromkeys(sites) if not isinstance(site.statement, ast.Raise)]
