"""A tensor with a graph is given to NumPy or to `deepcopy`. The fix detaches it, if no loss needs that graph."""

import ast
from collections.abc import Iterator

from codemods.analysis.naming import unused_name
from codemods.findings import Choice, Decline, Edit, Finding, Fix, annotated, chain_fixes, observed
from codemods.operators.reconnect import reconnected
from codemods.rewriting import edits
from codemods.source.nodes import last_name
from codemods.source.procedures import Procedure, Site, attribute_of_self
from codemods.source.project import Project
from codemods.vetoes.loss_reach import loss_reached_from
from verifier.record import Label, Place, RefusedGraph

CODE, NAME, FAULT, REMEDY = "FG406", "graph-not-allowed", RefusedGraph, "detach it"
MESSAGE = "this takes only a tensor that has no graph"
DETACH = "{}.detach()"


def diagnose(project: Project, seen: RefusedGraph) -> Finding:
    place = project.own_place(seen.failed)
    return observed(CODE, MESSAGE, Label(place, f"fails here, in step {seen.step}"), (), _fixes(project, place, seen))


def _fixes(project: Project, place: Place, seen: RefusedGraph) -> Iterator[Fix]:
    ways = (way for site in project.sites([place]) for way in _at_the_call(site, place, seen))
    detached = annotated((Fix((edit,)) for edit in ways), meaning="detached")
    stores = annotated(
        chain_fixes(_at_the_stores(project, seen), _before_the_copy(project, place, seen)), meaning="detached"
    )
    if seen.may_be_needed:
        in_torch = chain_fixes(*(reconnected(project, path, ()) for path in seen.paths[:1]))
        raise Decline(
            "the result may go on into a loss, which may need the graph",
            Choice("detach it, so that the loss takes it as a constant").made_by(chain_fixes(detached, stores)),
            Choice("compute it with torch, and train through it").made_by(in_torch),
        )
    yield from (*detached, *stores)


def _at_the_call(site: Site, place: Place, seen: RefusedGraph) -> Iterator[Edit]:
    source = site.source
    for node in source.expression_at(place):
        match node:
            case ast.Call(
                func=ast.Attribute(value=ast.Call(func=ast.Attribute(value=tensor, attr="cpu")), attr="numpy")
            ):
                yield edits.replace(source, tensor, DETACH)
            case ast.Call(func=ast.Attribute(value=tensor, attr="numpy")):
                yield edits.replace(source, tensor, DETACH)
            case ast.Call(args=given, keywords=named):
                yield from _of_one_of(site, [*given, *(word.value for word in named)], seen)
            case ast.BinOp(left=left, right=right):  # with an array
                yield from _of_one_of(site, [left, right], seen)


def _of_one_of(site: Site, operands: list[ast.expr], seen: RefusedGraph) -> Iterator[Edit]:
    """The run knows the tensor if a variable holds it. Otherwise each operand that is computed is tried."""
    item = unused_name(site.procedure, "item")
    forms = {
        "tensor": DETACH,
        "list": f"[{item}.detach() for {item} in {{}}]",
        "dict": f"{{key: {item}.detach() for key, {item} in {{}}.items()}}",
    }
    for node in operands:
        if isinstance(node, ast.Name | ast.Attribute) and seen.variables.get(last_name(node)) in forms:
            yield edits.replace(site.source, node, forms[seen.variables[last_name(node)]])
        elif isinstance(node, ast.ListComp | ast.GeneratorExp):
            yield edits.replace(site.source, node.elt, DETACH)
    for node in (node for node in operands if isinstance(node, ast.Call | ast.BinOp | ast.Subscript)):
        yield from (edits.replace(site.source, node, forms[form]) for form in ("tensor", "list"))


def _at_the_stores(project: Project, seen: RefusedGraph) -> Iterator[Fix]:
    """Where a module that is copied has kept the tensor."""
    owner = project.class_named(seen.owners)
    stores = project.attributes(owner).get(seen.attribute, []) if owner else []
    made_later = [(method, value) for method, value in stores if method.name != "__init__"]
    kept = [(method, value) for method, value in made_later if not isinstance(value, ast.Constant | ast.List)]
    own = {value: _read_afterwards(method, value, seen.attribute) for method, value in kept}
    renamed = [node for reads in own.values() for node in reads]
    loss = loss_reached_from(project.whole, (None, seen.attribute), but=renamed) if kept else None
    veto = f"`{seen.attribute}` may be part of the loss at {loss.where}, which would lose its gradient" if loss else ""
    yield Fix(tuple(edit for method, value in kept for edit in _stored_detached(method, value, own[value])), veto=veto)


def _before_the_copy(project: Project, place: Place, seen: RefusedGraph) -> Iterator[Fix]:
    """A loss may need the graph in each step, and be done with it by the time of the copy."""
    for site in project.sites([place]):
        copies = (node for node in site.source.expression_at(place) if isinstance(node, ast.Call))
        for module in (given for call in copies for given in call.args[:1]):
            if (path := seen.variables.get(last_name(module), ""))[:1] in (".", "["):
                held = site.source.text(module) + path
                yield Fix((edits.insert(site.source, site.statement, f"{held} = {held}.detach()"),))


def _read_afterwards(method: Procedure, value: ast.expr, attribute: str) -> list[ast.expr]:
    block, position = method.source.position_in_block(method.source.statement_of(value))
    later = (node for statement in block[position + 1 :] for node in ast.walk(statement))
    return [node for node in later if isinstance(node, ast.Attribute) and attribute_of_self(node) == attribute]


def _stored_detached(method: Procedure, value: ast.expr, reads: list[ast.expr]) -> list[Edit]:
    """The method itself goes on with the graph, in a variable."""
    source, statement = method.source, method.source.statement_of(value)
    if not (reads and isinstance(statement, ast.Assign)):
        return [edits.replace(source, value, DETACH)]
    name, target = unused_name(method, last_name(reads[0])), statement.targets[0]
    renamed = (edits.replace(source, node, name) for node in (target, *reads))
    return [*renamed, edits.insert(source, statement, f"{source.text(target)} = {name}.detach()", after=True)]
