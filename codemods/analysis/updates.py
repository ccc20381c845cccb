"""Tells a write that is meant to change the weights from one that only stands in a forward pass."""

import ast

from codemods.analysis import torch_facts as facts
from codemods.analysis.definitions import Loop, reaching
from codemods.analysis.project import Project
from codemods.analysis.routines import Site
from codemods.nodes import last_name, root_name
from codemods.observations import HarmfulWrite
from codemods.operators.out_of_place import written_by


def is_an_update(project: Project, seen: HarmfulWrite) -> bool:
    """It comes after a backward, or before the training: the first forward pass did not need it."""
    sites = project.sites(seen.written)
    if any(site.routine.name in ("forward", "__call__") for site in sites) or seen.layer:
        return False
    if seen.after_a_backward or not seen.to_parameter:
        return seen.after_a_backward
    if any(site.routine.name == "__init__" for site in sites):
        return True
    loops = (outer for site in sites for outer in site.source.ancestors(site.statement) if isinstance(outer, Loop))
    in_a_trainer = any(place.package for place in seen.written)
    return not in_a_trainer and all(map(_is_over_weights, loops))


def _is_over_weights(loop: ast.For | ast.While) -> bool:
    parts = ast.walk(loop.iter) if isinstance(loop, ast.For) else ()
    return any(last_name(part).endswith(("children", "modules", "parameters")) for part in parts)


def writes_the_weight_itself(site: Site, seen: HarmfulWrite) -> bool:
    """By its own name or as a loop's variable, and not as a value that the forward pass has picked up."""
    tensor, _ = written_by(site, seen)
    while isinstance(tensor, ast.Subscript):
        tensor = tensor.value
    if isinstance(tensor, ast.Name):
        return seen.to_parameter and any(
            isinstance(d, ast.For) for d in reaching(site.source, site.statement, tensor.id)
        )
    assigned = (target for s in site.routine.statements if isinstance(s, ast.Assign) for target in s.targets)
    is_picked_up = tensor is not None and ast.unparse(tensor) in map(ast.unparse, assigned)
    return seen.to_parameter and isinstance(tensor, ast.Attribute) and not is_picked_up


def continues_the_update(first: ast.stmt, statement: ast.stmt) -> bool:
    """Another write to the same variable or to an attribute. Not `total += loss`, which may need its graph."""
    target = _target(statement)
    if target is None:
        return False
    if isinstance(statement, ast.AugAssign):
        return any(last_name(node) == "grad" for node in ast.walk(statement.value))
    is_attribute = any(isinstance(node, ast.Attribute) for node in ast.walk(target))
    return is_attribute or root_name(target) == root_name(_target(first) or first)


def _target(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.AugAssign(target=target) | ast.Assign(targets=[ast.Subscript() as target]):
            return target
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=target, attr=method))) if facts.is_in_place(method):
            return target
    return None
