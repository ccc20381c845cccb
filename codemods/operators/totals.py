"""Keep graphs out of a running total or mean: detach what is added to it, or only its old value."""

import ast
from collections.abc import Iterator, Sequence

from codemods.analysis.def_use import later_reads
from codemods.analysis.plain_numbers import may_be_a_number
from codemods.findings import Edits, Fix
from codemods.locate.tensor_uses import accumulation, updates_of
from codemods.operators.detach import DETACH, TENSOR, at_first_reads, detached, on_its_own_line
from codemods.rewriting import edits
from codemods.source import torch_facts as facts
from codemods.source.nodes import last_name
from codemods.source.procedures import Site
from codemods.source.project import Project
from verifier.record import OldTensor


def detach_old_total(project: Project, old_tensor: OldTensor) -> Iterator[Fix]:
    """For a library's total that is read before the backward: another user may put this batch's term into a loss."""
    callers = (access.stack[-1] for access in old_tensor.accesses if access.role == "read" and access.stack[1:])
    is_fetched = old_tensor.is_of_this_batch and any(caller.line != old_tensor.made[-1].line for caller in callers)
    if is_fetched and any(site.source.library for site in updates_of(project, old_tensor)[:1]):
        yield from at_first_reads(project, {old_tensor: [old_tensor.made]})


def detach_added_terms(project: Project, old_tensor: OldTensor) -> Iterator[Fix]:
    sites = updates_of(project, old_tensor)
    if not (sites and (found := accumulation(sites[0]))):
        return
    site, source, (target, added) = sites[0], sites[0].source, found
    parts = [part for term in added for part in _with_graphs(project, site, term)]
    names = [part.id for part in parts if isinstance(part, ast.Name) and may_be_a_number(source, part)]
    if names and len(names) == len(parts) and set(names) <= set(site.procedure.parameters):
        alternatives = [_in_the_call(sites, set(names)), _in_the_function(site, names, added)]
        is_a_library = source.library not in (None, *(caller.source.library for caller in sites[1:2]))
        yield from map(Fix, reversed(alternatives) if is_a_library else alternatives)
    elif not project.coverage.passing_on.isdisjoint(map(source.place, parts)):  # a call may return a number
        yield Fix((on_its_own_line(site, source.text(target), is_guarded=True, after=True),))
    else:
        whole = [site.statement.value] if isinstance(site.statement, ast.Assign) else []
        yield from (Fix(detached(site, {node: [TENSOR] for node in nodes})) for nodes in (parts, added, whole))


def _with_graphs(project: Project, site: Site, node: ast.expr) -> list[ast.expr]:
    """The parts of the expression that have a graph: `loss` in `0.1 * loss * len(batch)`."""
    parts = [part for part in ast.walk(node) if isinstance(part, ast.expr)]
    seen = [part for part in parts if site.source.place(part) in project.coverage.with_graphs]
    if not any(isinstance(part, ast.Attribute | ast.Call | ast.Subscript) for part in parts):
        return seen  # each variable may be a number
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
        sides = [*_with_graphs(project, site, node.left), *_with_graphs(project, site, node.right)]
        return [node] if sides[1:] else sides
    computes = isinstance(node, ast.Call) and last_name(node) not in facts.NOT_TENSORS | {"float", "int", "len"}
    return [node] if computes or seen else []


def _in_the_call(sites: Sequence[Site], parameters: set[str]) -> Edits:
    match sites[1:2]:
        case [Site(statement=ast.Expr(value=ast.Call() as call)) as caller]:
            tensors = [given for name, given in sites[0].procedure.bind(call).items() if name in parameters]
            if not any(may_be_a_number(caller.source, tensor) for tensor in tensors):
                return tuple(edits.replace(caller.source, tensor, DETACH) for tensor in tensors)
    return ()


def _in_the_function(site: Site, parameters: list[str], added: list[ast.expr]) -> Edits:
    """Detaches the parameters for the rest of the function, or only in the sum if the function returns them."""
    reads = (use for name in parameters for use in later_reads(site.source, site.statement, name))
    if any(isinstance(site.source.statement_of(use), ast.Return) for use in reads):
        return detached(site, {node: [TENSOR] for node in added}, is_guarded=True)
    return tuple(on_its_own_line(site, name, is_guarded=True, after=False) for name in dict.fromkeys(parameters))
