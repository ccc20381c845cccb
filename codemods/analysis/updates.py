"""Tells a write that is meant to change the weights from one that only stands in a forward pass."""

import ast

from codemods.analysis import torch_facts as facts
from codemods.analysis.definitions import Loop, reaching
from codemods.analysis.outofplace import written_by
from codemods.analysis.passes import backward_calls
from codemods.analysis.project import Project, Site
from codemods.observations import HarmfulWrite
from codemods.source import last_name, root_name


def is_an_update(project: Project, seen: HarmfulWrite) -> bool:
    """It comes after a backward, or before the training: the first forward pass did not need it."""
    sites = project.sites(seen.written)
    if any(site.routine.name in ("forward", "__call__") for site in sites) or seen.layer:
        return False
    loops = (outer for site in sites for outer in site.source.ancestors(site.statement) if isinstance(outer, Loop))
    return seen.after_a_backward or (seen.to_parameter and not any(map(backward_calls, loops)))


def writes_the_weight_itself(site: Site, seen: HarmfulWrite) -> bool:
    """By its own name or as a loop's variable, and not as a value that the forward pass has picked up."""
    tensor, _ = written_by(site, seen)
    while isinstance(tensor, ast.Subscript):
        tensor = tensor.value
    if isinstance(tensor, ast.Name):
        return seen.to_parameter and any(
            isinstance(d, ast.For) for d in reaching(site.source, site.statement, tensor.id)
        )
    return seen.to_parameter and isinstance(tensor, ast.Attribute)


def is_in_place_write(statement: ast.stmt) -> bool:
    """Not `total += loss`, which may be meant to keep its graph."""
    match statement:
        case ast.AugAssign(target=target, value=value):
            return not isinstance(target, ast.Name) or any(last_name(node) == "grad" for node in ast.walk(value))
        case ast.Assign(targets=[ast.Subscript(value=ast.Attribute() as target)]):
            return bool(root_name(target))
        case ast.Expr(value=call):
            return facts.is_in_place(last_name(call))
    return False
