"""Detach a tensor: where it is stored, where it is made, or where a loss uses it."""

import ast
import contextlib
from collections.abc import Iterator, Sequence

from codemods.analysis.naming import is_tensor_test
from codemods.findings import Decline, Edit, Edits, Fix
from codemods.locate.tensor_slots import mapped
from codemods.locate.tensor_uses import Held, accesses, handed_to_calls, held_at, stores_of
from codemods.rewriting import edits
from codemods.source import torch_facts as facts
from codemods.source.nodes import is_store
from codemods.source.procedures import Site
from codemods.source.project import Project
from codemods.vetoes.plain_numbers import may_be_a_number
from verifier.record import OldTensor, Route, RouteStep, Stack

DETACH, NEW_LEAF = "{}.detach()", "{}.detach().requires_grad_()"
TENSOR: Route = (RouteStep("variable", None, "tensor"),)


def at_the_stores(project: Project, old_tensors: Sequence[OldTensor]) -> Iterator[Fix]:
    """Within a library before its caller, and otherwise before the helper that other callers share."""
    sites = stores_of(project, old_tensors[0])

    def rank(site: Site) -> tuple[bool, bool]:
        is_handed_in = any(may_be_a_number(site.source, node) for node in held_at(project, site, old_tensors))
        return site.source.library != sites[0].source.library, is_handed_in

    yield from (Fix(_in_the_store(project, site, old_tensors, DETACH)) for site in sorted(sites, key=rank))


def as_arguments(project: Project, old_tensor: OldTensor) -> Iterator[Fix]:
    return (Fix(detached(site, held)) for site, held in handed_to_calls(project, old_tensor).items())


def where_made(project: Project, old_tensors: Sequence[OldTensor], template: str = DETACH) -> Iterator[Fix]:
    """For all its users, in the outermost of the statements that compute the tensor and give it a name."""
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
    """For one of two losses: as far out as a line reads the tensor itself, short of the lines that both go through."""
    found = list[Edit]()
    for old_tensor in old_tensors:
        uses, others = (
            (old_tensor.first_used, old_tensor.used) if by_the_first else (old_tensor.used, old_tensor.first_used)
        )
        shared = {site for stack in others if stack not in uses for site in project.sites(stack)}
        frames = [[site for site in project.sites(stack)[::-1] if site not in shared] for stack in uses]
        found += _at_the_reads(project, old_tensor, frames, is_guarded=False)
    yield Fix(tuple(found))


def where_taken_up(project: Project, uses: dict[OldTensor, Sequence[Stack]]) -> Iterator[Fix]:
    """In the innermost line of each use. The first batch may find no tensor there."""
    for is_guarded in (False, True):
        parts = [_at_the_reads(project, c, list(map(project.sites, stacks)), is_guarded) for c, stacks in uses.items()]
        if all(parts):
            yield Fix(tuple(edit for part in parts for edit in part))


def detached(site: Site, held: Held, is_guarded: bool | None = None, template: str = DETACH) -> Edits:
    """By default, a log or a meter that may be given plain numbers too gets a test of the type."""
    source, found = site.source, list[Edit]()
    for node, insides in _rebuildable(site, held).items():
        text = (code := mapped(site.procedure, "{}", insides, template)).text
        if text == DETACH and (may_be_a_number(source, node) if is_guarded is None else is_guarded):
            is_an_operand = isinstance(source.parents[node], ast.BinOp | ast.Attribute | ast.Subscript | ast.UnaryOp)
            text = ("(%s)" if is_an_operand else "%s") % f"{DETACH} if {is_tensor_test(source)} else {{}}"
        found += [*code.imports, edits.replace(source, node, text)]
    return tuple(found)


def on_its_own_line(site: Site, text: str, is_guarded: bool, after: bool) -> Edit:
    guard = f"if {is_tensor_test(site.source).format(text)}:\n    " if is_guarded else ""
    return edits.insert(site.source, site.statement, f"{guard}{text} = {text}.detach()", after)


def _rebuildable(site: Site, held: Held) -> Held:
    """Not an object that merely holds the tensor among other things."""
    found = {}
    for node, insides in held.items():
        with contextlib.suppress(Decline):
            mapped(site.procedure, "{}", insides, DETACH)
            found[node] = insides
    return found


def _computed_at(project: Project, site: Site, old_tensor: OldTensor) -> Held:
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
            returned = held_at(project, site, [old_tensor], "stored").get(site.statement.targets[0], [])
        return _rebuildable(site, {node: returned or [TENSOR]} if node else {})
    return {}


def _in_the_store(project: Project, site: Site, old_tensors: Sequence[OldTensor], template: str) -> Edits:
    """In the statement if it has an expression for the tensor, and else on a line below it."""
    held, below = Held(), Held()
    for old_tensor in old_tensors:
        stored = held_at(project, site, [old_tensor], "stored")
        reads = held_at(project, site, [old_tensor]).items()
        given = {node: ways for node, ways in reads if not any(node in ast.walk(other) for other in stored)}
        found = _computed_at(project, site, old_tensor) or given
        if any(len(inside) > 1 and not inside[0].uniform for insides in found.values() for inside in insides):
            found = {node: insides for node, insides in found.items() if not isinstance(node, ast.Call)}
        into, new = (held, found) if found else (below, {node: stored[node] for node in filter(is_store, stored)})
        into |= {node: into.get(node, []) + insides for node, insides in new.items()}
    lines = ((site.source.text(node), insides) for node, insides in _rebuildable(site, below).items())
    code = "\n".join(f"{text} = {mapped(site.procedure, text, insides, template).text}" for text, insides in lines)
    in_the_statement = detached(site, held, template=template)
    return (*in_the_statement, edits.insert(site.source, site.statement, code, True)) if code else in_the_statement


def _at_the_reads(project: Project, old_tensor: OldTensor, uses: list[list[Site]], is_guarded: bool) -> list[Edit]:
    """In the first site of each use that reads the tensor: by itself if one does, or else in a container."""
    chosen, found = dict[Site, Held](), list[Edit]()
    for sites in uses:
        reads = [(site, held) for site in sites if (held := _rebuildable(site, held_at(project, site, [old_tensor])))]
        if not reads:
            return []
        chosen.update([min(reads, key=lambda read: any(way[1:] for ways in read[1].values() for way in ways))])
    for site, node, insides in ((site, *pair) for site, held in chosen.items() for pair in held.items()):
        user = site.source.parents[node]
        method = user.attr if isinstance(user, ast.Attribute) else ""
        # A tensor that the statement writes to has to stay the one that its holder has.
        if facts.is_in_place(method):
            found.append(edits.replace(site.source, node, "{}.detach_()"))
        elif is_store(node) or (isinstance(user, ast.Subscript) and is_store(user)):
            found.append(on_its_own_line(site, site.source.text(node), is_guarded, after=False))
        elif method not in facts.NOT_TENSORS | {"data", "detach"}:
            found += detached(site, {node: insides}, is_guarded)
    return found
