"""Whether a value may get into a loss, also on paths that no run took. It goes by names, and errs towards yes."""

import ast

from codemods.analysis.definitions import CUTS_GRAPH
from codemods.analysis.passes import backward_calls
from codemods.analysis.project import Project
from codemods.analysis.routines import Routine, routines_in
from codemods.nodes import last_name
from codemods.outline import header

# A variable of one function, an attribute of any object (no function), or a function's result (no name).
Name = tuple[Routine | None, str]


def loss_reached_from(
    project: Project, routine: Routine | None, name: str, as_graph: bool = True
) -> tuple[Routine, ast.stmt] | None:
    """A backward that the value can flow to: with its graph, or else at all."""
    tainted: list[Name] = [(routine, name)]
    for scope, current in tainted:
        for reader, use in _uses(project, scope, current):
            source, statement = reader.source, reader.source.statement_of(use)
            around = [outer for outer in source.ancestors(use) if isinstance(outer, ast.Attribute | ast.Call)]
            if as_graph and any(last_name(outer) in CUTS_GRAPH | {"len"} for outer in around):
                continue
            # A layer is called by any name, and its result is for a loss.
            is_a_result = isinstance(statement, ast.Return) and reader.name in ("forward", "__call__")
            if is_a_result or any(call in around for call in backward_calls(statement)):
                return reader, statement
            tainted += [new for new in dict.fromkeys(_receivers(project, reader, statement, use)) if new not in tainted]
    return None


def _uses(project: Project, scope: Routine | None, name: str) -> list[tuple[Routine, ast.expr]]:
    if scope and not name:
        return list(project.calls_named(scope.name))
    kind, sources = (ast.Name, [scope.source]) if scope else (ast.Attribute, project.sources.mentioning(name))
    routines = (routine for source in sources for routine in routines_in(source))
    inner = (r for r in routines if not scope or r == scope or scope.node in r.source.ancestors(r.node))
    found = ((r, node) for r in inner for node in r.nodes if isinstance(node, kind) and last_name(node) == name)
    return [(r, n) for r, n in found if isinstance(n, ast.expr) and isinstance(getattr(n, "ctx", None), ast.Load)]


def _receivers(project: Project, routine: Routine, statement: ast.stmt, use: ast.expr) -> list[Name]:
    stored = [node for node in header(statement) if isinstance(getattr(node, "ctx", None), ast.Store)]
    found: list[Name] = [(routine, "")] * isinstance(statement, ast.Return)
    for call in (outer for outer in routine.source.ancestors(use) if isinstance(outer, ast.Call)):
        if isinstance(call.func, ast.Attribute) and call.func.attr in ("append", "appendleft", "extend", "insert"):
            stored.append(call.func.value)
        for callee in project.possible_callees(routine, call):
            found += [(callee, key) for key, value in callee.bind(call).items() if use in ast.walk(value)]
    for target in stored:
        while isinstance(target, ast.Subscript):
            target = target.value
        found.append((routine if isinstance(target, ast.Name) else None, last_name(target)))
    return found
