"""Detach a tensor: where it is stored, where it is made, or where a loss uses it."""

import ast
import contextlib
from collections.abc import Iterator, Sequence

from codemods.analysis.naming import is_tensor_test
from codemods.analysis.plain_numbers import may_be_a_number
from codemods.findings import Decline, Edit, Edits, Fix
from codemods.locate.tensor_slots import code_mapping_tensors
from codemods.locate.tensor_uses import HeldTensors, accesses, passed_to_calls, stores_of, tensors_at
from codemods.rewriting import edits
from codemods.source import torch_facts as facts
from codemods.source.nodes import is_store
from codemods.source.procedures import Site
from codemods.source.project import Project
from verifier.record import OldTensor, Route, RouteStep, Stack

DETACH, NEW_LEAF = "{}.detach()", "{}.detach().requires_grad_()"
TENSOR: Route = (RouteStep("variable", None, "tensor"),)


def at_the_stores(project: Project, old_tensors: Sequence[OldTensor]) -> Iterator[Fix]:
    """Detaches the tensor where it is stored: in a library before its caller, in a caller before a shared helper."""
    sites = stores_of(project, old_tensors[0])

    def rank(site: Site) -> tuple[bool, bool]:
        is_passed_in = any(may_be_a_number(site.source, node) for node in tensors_at(project, site, old_tensors))
        return site.source.library != sites[0].source.library, is_passed_in

    yield from (Fix(_in_the_store(project, site, old_tensors, DETACH)) for site in sorted(sites, key=rank))


def as_arguments(project: Project, old_tensor: OldTensor) -> Iterator[Fix]:
    return (Fix(detached(site, held)) for site, held in passed_to_calls(project, old_tensor).items())


def where_made(project: Project, old_tensors: Sequence[OldTensor], template: str = DETACH) -> Iterator[Fix]:
    """Detaches it for all its users, in the outermost statement that computes it and gives it a name."""
    sites: dict[Site, list[OldTensor]] = {}
    for old_tensor in old_tensors:
        naming = [
            site for site in project.sites(old_tensor.made)[::-1] if site in accesses(project, (old_tensor,), "stored")
        ]
        computing = [site for site in naming if _computed_at(project, site, old_tensor)]
        if not (found := computing or naming or stores_of(project, old_tensor)):
            return
        sites.setdefault(found[0], []).append(old_tensor)
    yield Fix(tuple(edit for site, its in sites.items() for edit in _in_the_store(project, site, its, template)))


def where_used(project: Project, old_tensors: Sequence[OldTensor], by_the_first: bool = False) -> Iterator[Fix]:
    """Detaches it for one of two losses, in the outermost line that reads it and that the other does not run."""
    found = list[Edit]()
    for old_tensor in old_tensors:
        uses, others = (
            (old_tensor.first_used, old_tensor.used) if by_the_first else (old_tensor.used, old_tensor.first_used)
        )
        shared = {site for stack in others if stack not in uses for site in project.sites(stack)}
        frames = [[site for site in project.sites(stack)[::-1] if site not in shared] for stack in uses]
        found += _at_the_reads(project, old_tensor, frames, is_guarded=False)
    yield Fix(tuple(found))


def at_first_reads(project: Project, uses: dict[OldTensor, Sequence[Stack]]) -> Iterator[Fix]:
    """Detaches it in the innermost line of each use. Then with a type test, as the first batch may have no tensor."""
    for is_guarded in (False, True):
        parts = [
            _at_the_reads(project, old, list(map(project.sites, stacks)), is_guarded) for old, stacks in uses.items()
        ]
        if all(parts):
            yield Fix(tuple(edit for part in parts for edit in part))


def detached(site: Site, held: HeldTensors, is_guarded: bool | None = None, template: str = DETACH) -> Edits:
    """Detaches each expression. By default, one that may be a plain number gets a type test."""
    source, found = site.source, list[Edit]()
    for node, insides in _rebuildable(site, held).items():
        text = (code := code_mapping_tensors(site.procedure, "{}", insides, template)).text
        if text == DETACH and (may_be_a_number(source, node) if is_guarded is None else is_guarded):
            is_an_operand = isinstance(source.parents[node], ast.BinOp | ast.Attribute | ast.Subscript | ast.UnaryOp)
            text = ("(%s)" if is_an_operand else "%s") % f"{DETACH} if {is_tensor_test(source)} else {{}}"
        found += [*code.imports, edits.replace(source, node, text)]
    return tuple(found)


def on_its_own_line(site: Site, text: str, is_guarded: bool, after: bool) -> Edit:
    guard = f"if {is_tensor_test(site.source).format(text)}:\n    " if is_guarded else ""
    return edits.insert(site.source, site.statement, f"{guard}{text} = {text}.detach()", after)


def _rebuildable(site: Site, held: HeldTensors) -> HeldTensors:
    """The expressions that can be rebuilt with detached tensors. An arbitrary object cannot."""
    found = {}
    for node, insides in held.items():
        with contextlib.suppress(Decline):
            code_mapping_tensors(site.procedure, "{}", insides, DETACH)
            found[node] = insides
    return found


def _computed_at(project: Project, site: Site, old_tensor: OldTensor) -> HeldTensors:
    """The part of the statement that computes the tensor, or a container with it."""
    value = getattr(site.statement, "value", None)
    for place in [place for place in old_tensor.made if project.sites([place]) == [site]][:1]:
        nodes = site.source.expression_at(place) if place.column is not None else []
        is_a_write = not nodes or is_store(nodes[0])
        node = value if is_a_write else nodes[0]
        if isinstance(site.statement, ast.Expr) and node is value:  # a call that stores what it is given
            node = next(reversed(getattr(value, "args", ())), None) if is_a_write else None
        returned = [a.inside for a in old_tensor.accesses if a.role == "returned" and a.stack[1:2] == (place,)]
        if node is value and isinstance(site.statement, ast.Assign) and not returned:
            if isinstance(site.statement.targets[0], ast.Tuple):
                return {}
            returned = tensors_at(project, site, [old_tensor], "stored").get(site.statement.targets[0], [])
        return _rebuildable(site, {node: returned or [TENSOR]} if node else {})
    return {}


def _in_the_store(project: Project, site: Site, old_tensors: Sequence[OldTensor], template: str) -> Edits:
    """Detaches within the statement if it has an expression for the tensor, and otherwise on a new line below."""
    held, below = HeldTensors(), HeldTensors()
    for old_tensor in old_tensors:
        stored = tensors_at(project, site, [old_tensor], "stored")
        reads = tensors_at(project, site, [old_tensor]).items()
        given = {node: routes for node, routes in reads if not any(node in ast.walk(other) for other in stored)}
        found = _computed_at(project, site, old_tensor) or given
        if any(len(inside) > 1 and not inside[0].uniform for insides in found.values() for inside in insides):
            found = {node: insides for node, insides in found.items() if not isinstance(node, ast.Call)}
        into, new = (held, found) if found else (below, {node: stored[node] for node in filter(is_store, stored)})
        into |= {node: into.get(node, []) + insides for node, insides in new.items()}
    lines = ((site.source.text(node), insides) for node, insides in _rebuildable(site, below).items())
    code = "\n".join(
        f"{text} = {code_mapping_tensors(site.procedure, text, insides, template).text}" for text, insides in lines
    )
    in_the_statement = detached(site, held, template=template)
    return (*in_the_statement, edits.insert(site.source, site.statement, code, True)) if code else in_the_statement


def _at_the_reads(project: Project, old_tensor: OldTensor, uses: list[list[Site]], is_guarded: bool) -> list[Edit]:
    """Detaches at the first site of each use that reads the tensor, preferring a direct read to a container's."""
    chosen, found = dict[Site, HeldTensors](), list[Edit]()
    for sites in uses:
        reads = [
            (site, held) for site in sites if (held := _rebuildable(site, tensors_at(project, site, [old_tensor])))
        ]
        if not reads:
            return []
        chosen.update([min(reads, key=lambda read: any(route[1:] for routes in read[1].values() for route in routes))])
    for site, node, insides in ((site, *pair) for site, held in chosen.items() for pair in held.items()):
        user = site.source.parents[node]
        method = user.attr if isinstance(user, ast.Attribute) else ""
        # A tensor that the statement writes to must stay the same object.
        if facts.is_in_place(method):
            found.append(edits.replace(site.source, node, "{}.detach_()"))
        elif is_store(node) or (isinstance(user, ast.Subscript) and is_store(user)):
            found.append(on_its_own_line(site, site.source.text(node), is_guarded, after=False))
        elif method not in facts.NOT_TENSORS | {"data", "detach"}:
            found += detached(site, {node: insides}, is_guarded)
    return found
