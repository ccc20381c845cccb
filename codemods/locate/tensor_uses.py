"""Finds in the source the expressions that a run saw reading, storing or returning a tensor."""

import ast
from collections.abc import Iterable

from codemods.analysis.def_use import reaching, terms
from codemods.analysis.stores import MEMOIZERS
from codemods.locate.tensor_slots import slot_in, slot_name_of
from codemods.source import torch_facts as facts
from codemods.source.nodes import is_store, last_name
from codemods.source.procedures import Site
from codemods.source.project import Project, cached_per_project
from verifier.record import OldTensor, OldValue, Route

HeldTensors = dict[ast.expr, list[Route]]  # each expression, with the routes from its value to the tensors


@cached_per_project
def accesses(project: Project, values: tuple[OldValue, ...], role: str) -> dict[Site, HeldTensors]:
    """The statements that "read", "stored" or "returned" the values, the earliest first."""
    found: dict[Site, HeldTensors] = {}
    for access in (access for value in values for access in value.accesses if access.role == role):
        for site in project.sites(access.stack[:1]):
            for node in site.source.expression_at(access.stack[0])[:1]:
                found.setdefault(site, {}).setdefault(node, []).append(access.inside)
    return found


def tensors_at(project: Project, site: Site, values: Iterable[OldValue], role: str = "read") -> HeldTensors:
    return accesses(project, tuple(values), role).get(site, {})


def stores_of(project: Project, old_tensor: OldTensor) -> list[Site]:
    """The statements that stored the tensor where the run found it, in a place that outlives their function."""
    names = {name for holder in old_tensor.holders for name in holder.names}
    slots, stored = (
        {slot_in(holder.route).name for holder in old_tensor.holders},
        accesses(project, (old_tensor,), "stored"),
    )

    def outlives_the_call(site: Site, node: ast.expr, insides: list[Route]) -> bool:
        is_extended = isinstance(site.statement, ast.AugAssign) and hasattr(site.statement.value, "elts")
        if isinstance(node, ast.Name) and is_store(node) and not (is_extended or site.procedure.declares(node.id)):
            return False
        return not names or bool(
            names & {*map(last_name, ast.walk(node)), *(s.key for route in insides for s in route)}
        )

    sites = [site for site, held in stored.items() if any(outlives_the_call(site, *pair) for pair in held.items())]
    sites.sort(key=lambda site: slots.isdisjoint(map(last_name, stored[site])))
    return sites + [
        site for site in accesses(project, (old_tensor,), "returned") if site.procedure.decorators & MEMOIZERS
    ]


def passed_to_calls(project: Project, old_tensor: OldTensor) -> dict[Site, HeldTensors]:
    """The calls that were given a freed tensor, the last first. If no statement stored it, one of them did."""
    reads = reversed(accesses(project, (old_tensor,), "read").items()) if old_tensor.spent else ()
    given = ((s, node, routes) for s, held in reads for node, routes in held.items())
    return {site: {node: routes} for site, node, routes in given if isinstance(site.source.parents[node], ast.Call)}


def updates_of(project: Project, old_tensor: OldTensor) -> list[Site]:
    """The stack of the statement that adds to a running value, innermost first. Short-lived locals do not count."""
    # A statistic that is updated after the backward is joined to the old graph by its own update.
    for sites in map(project.sites, (old_tensor.made, *old_tensor.used)):
        for depth, site in enumerate(sites):
            target, _ = accumulation(site) or (None, [])
            if target and (not isinstance(target, ast.Name) or _outlives_the_statement(site, target.id)):
                return sites[depth:]
    return []


def _outlives_the_statement(site: Site, name: str) -> bool:
    is_passed_in = name in site.procedure.parameters and not isinstance(site.statement, ast.Assign)
    return (
        is_passed_in or site.procedure.declares(name) or site.statement in reaching(site.source, site.statement, name)
    )


def accumulation(site: Site) -> tuple[ast.expr, list[ast.expr]] | None:
    """The target that a statement updates from its own old value, and what it adds to that."""
    match site.statement:
        case ast.AugAssign(target=target, value=value):
            return target, [value]
        case ast.Assign(targets=[target], value=value) if _mentions(value, target):
            return target, [term for term in terms(value) if not _mentions(term, target)] or [value]
        case ast.Assign(targets=[ast.Subscript(value=target)], value=value):
            return target, [value]
        case ast.Expr(value=chain):
            target, calls = facts.in_place_chain(chain)
            added = [call.args[-1 if last_name(call).startswith("index") else 0] for call in calls if call.args]
            return (target, added[-1:]) if added else None
    return None


def _mentions(node: ast.expr, target: ast.expr) -> bool:
    return any(isinstance(part, type(target)) and ast.unparse(part) == ast.unparse(target) for part in ast.walk(node))


def stored_as(project: Project, old_tensor: OldTensor) -> str:
    """The name under which the tensor is stored, for a message."""
    nodes = [
        found[0] for site in updates_of(project, old_tensor)[:1] if old_tensor.holders and (found := accumulation(site))
    ]
    sites = stores_of(project, old_tensor)[:: 1 if old_tensor.holders else -1]
    nodes += [node for site in sites for node in tensors_at(project, site, [old_tensor], "stored")]
    return next((f"`{last_name(node)}`" for node in nodes if last_name(node) != "self"), slot_name_of([old_tensor]))
