"""Finds the expressions that give a carrier to one loss, and the statement that makes it for all."""

import ast
from collections.abc import Sequence

from codemods import edits
from codemods.analysis.definitions import bound, value_uses
from codemods.analysis.keeping import detached_at, stores_of
from codemods.analysis.project import Project
from codemods.analysis.routines import Site
from codemods.findings import Edit
from codemods.nodes import last_name
from codemods.observations import Carrier, Route, Stack


def _routes(project: Project, site: Site, carrier: Carrier) -> set[Route]:
    """Those that start in the site's function. Its frame may be gone, but another method has the same `self`."""

    def starts_here(route: Route, others: Sequence[Site]) -> bool:
        same_object = route[0].key == "self" and any(other.routine.owner == site.routine.owner for other in others)
        return same_object or any(other.routine == site.routine or not other.routine.name for other in others)

    return {holder.route for holder in carrier.holders if starts_here(holder.route, project.sites([holder.frame]))}


def held_uses(project: Project, site: Site, carrier: Carrier) -> list[ast.expr]:
    """The expressions of the statement that give the tensor: `name`, `name[key]` or `name.attribute`."""
    routes = _routes(project, site, carrier)
    made_here = [made.statement for made in project.sites(carrier.made) if made.routine == site.routine]
    results = {name.id for statement in made_here if len(bound(statement)) == 1 for name in bound(statement)}
    found: list[ast.expr] = []
    for use in value_uses(site.source, site.statement):
        outward = [use, *site.source.ancestors(use)]
        ends = [_end_of(outward, route) for route in routes if route[0].key == use.id]
        found += dict.fromkeys(filter(None, ends)) or [use] * (use.id in results and not ends)
    return found


def _end_of(outward: Sequence[ast.AST], route: Route) -> ast.expr | None:
    for inner, node, step in zip(outward, outward[1:], route[1:], strict=False):
        if not isinstance(node, ast.Attribute | ast.Subscript) or node.value is not inner:
            return None
        key = last_name(node) if isinstance(node, ast.Attribute) else getattr(node.slice, "value", step.key)
        if isinstance(key, str) and key != step.key:
            return None
    end = outward[len(route) - 1 :][:1]
    return end[0] if end and isinstance(end[0], ast.expr) else None


def detached_where_used(
    project: Project, carrier: Carrier, uses: Sequence[Stack], spared: Sequence[Stack]
) -> tuple[Edit, ...]:
    """In each use's outermost frame that has the tensor in a variable, short of those that the other loss shares."""
    shared = {site for stack in spared if stack not in uses for site in project.sites(stack)}
    handed_in: dict[Site, None] = {}
    for stack in uses:
        sites = [site for site in project.sites(stack) if site not in shared and held_uses(project, site, carrier)]
        if not sites:
            return ()
        handed_in[sites[-1]] = None
    return tuple(edits.detach(site.source, use) for site in handed_in for use in held_uses(project, site, carrier))


def detached_where_made(project: Project, carrier: Carrier) -> tuple[Edit, ...]:
    variables = {holder.route[0].key for holder in carrier.holders if len(holder.route) == 1}
    containers = {holder.route[0].key for holder in carrier.holders if len(holder.route) == 2}
    for site in reversed(project.sites(carrier.made)):
        match site.statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in containers:
                element = value.value if isinstance(value, ast.DictComp) else getattr(value, "elt", None)
                if element is not None:
                    return (_before_a_copy(site, element),)
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in variables:
                return (_before_a_copy(site, value),)
    return next((detached_at(store, carrier) for store in stores_of(project, carrier)), ())


def _before_a_copy(site: Site, value: ast.expr) -> Edit:
    """`.detach().clone()` is the usual order."""
    match value:
        case ast.Call(func=ast.Attribute(value=inner, attr="clone")) if not site.source.imported_name(inner):
            return edits.detach(site.source, inner)
    return edits.detach(site.source, value)
