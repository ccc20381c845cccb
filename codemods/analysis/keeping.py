"""Finds the statement that put a carrier where a run found it, and detaches the value there."""

import ast
from collections.abc import Iterator

from codemods import edits
from codemods.analysis import torch_facts as facts
from codemods.analysis.arguments import may_be_a_number
from codemods.analysis.carried import terms
from codemods.analysis.definitions import later_reads, value_uses
from codemods.analysis.project import Project
from codemods.analysis.routines import Site
from codemods.analysis.spelling import known_as
from codemods.analysis.stores import Store, stores_in
from codemods.findings import Edit
from codemods.nodes import last_name
from codemods.observations import Carrier
from codemods.source import Source

Edits = tuple[Edit, ...]
EACH = {
    "tuple": "tuple(t.detach() for t in {})",
    "list": "[t.detach() for t in {}]",
    "dict": "{k: t.detach() for k, t in {}.items()}",
}


def stores_of(project: Project, carrier: Carrier) -> list[Store]:
    """The stores that can have put the tensor where the run found it, the likeliest first."""
    made = project.sites(carrier.made)
    held_in = {name for holder in carrier.holders for name in holder.names}
    ranked = []
    for routine in project.routines():
        here = [site.statement for site in made if site.routine == routine]
        for store in stores_in(project, routine):
            # No name leads to what a memoizer keeps.
            signs = store.name in held_in, any(map(store.takes_result_of, here))
            if any(signs) and store.may_hold_graph and (here or routine.name != "__init__" or not carrier.remade):
                ranked.append(((*signs, bool(here)), store))
    return [store for _, store in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def detached_at(store: Store, carrier: Carrier) -> Edits:
    """Detaches the stored value, or the tensors in it, as the run found them."""
    source, value = store.routine.source, store.value
    routes = [holder.route for holder in carrier.holders if store.name in holder.names]
    # What the target's own subscripts account for is not part of the value.
    insides = [route[[step.key for step in route].index(store.name) + store.depth :] for route in routes]
    insides = [inside for inside in insides if len(inside) > 1]
    keys = {inside[1].key for inside in insides}
    parts: list[ast.expr] = []
    if isinstance(value, ast.Tuple | ast.List):
        parts = [part for index, part in enumerate(value.elts) if index in keys] or value.elts
    elif isinstance(value, ast.Dict):
        entries = list(zip(value.keys, value.values, strict=True))
        parts = [part for key, part in entries if getattr(key, "value", None) in keys]
        if spread := [part for key, part in entries if key is None and len(parts) < len(keys)]:
            return (*(_detach(source, p) for p in parts), *(edits.replace(source, p, EACH["dict"]) for p in spread))
        parts = parts or value.values
    elif isinstance(value, ast.ListComp | ast.DictComp) and all(len(inside) == 2 for inside in insides):
        parts = [value.value if isinstance(value, ast.DictComp) else value.elt]
    elif isinstance(value, ast.Call) and insides:  # a record
        parts = [given.value for given in value.keywords if given.arg in keys]
        parts += [given for given, field in zip(value.args, insides[0][0].fields, strict=False) if field in keys]
    if not parts and (insides or store.unpacks):
        return (edits.replace(source, value, EACH.get(insides[0][0].form if insides else "", EACH["tuple"])),)
    return tuple(_detach(source, part) for part in parts or [value])


def _is_a_tensor(source: Source) -> str:
    function = known_as(source, "torch", "is_tensor")
    return f"{function}({{}})" if function else 'hasattr({}, "detach")'


def _detach(source: Source, node: ast.expr) -> Edit:
    """A log or a meter takes plain numbers too."""
    if not may_be_a_number(source, node):
        return edits.detach(source, node)
    choice = f"{{}}.detach() if {_is_a_tensor(source)} else {{}}"
    return edits.replace(source, node, f"({choice})" if isinstance(source.parents[node], ast.BinOp) else choice)


def accumulation(site: Site) -> tuple[ast.expr, list[ast.expr]] | None:
    """The target that a statement updates from its own old value, and what it adds to that."""
    match site.statement:
        case ast.AugAssign(target=target, value=value):
            return target, [value]
        case ast.Assign(targets=[target], value=value) if _mentions(value, target):
            return target, [term for term in terms(value) if not _mentions(term, target)] or [value]
        case ast.Expr(value=ast.Call() as chain):
            added: list[ast.expr] = []
            link: ast.expr = chain
            while (
                isinstance(link, ast.Call)
                and isinstance(link.func, ast.Attribute)
                and facts.is_in_place(link.func.attr)
            ):
                added, link = added or link.args[-1 if link.func.attr.startswith("index") else 0 :][:1], link.func.value
            return (link, added) if added else None
    return None


def _mentions(node: ast.expr, target: ast.expr) -> bool:
    return any(isinstance(part, type(target)) and ast.unparse(part) == ast.unparse(target) for part in ast.walk(node))


def detached_additions(project: Project, sites: list[Site]) -> Iterator[Edits]:
    """For the accumulation at the first of the sites; the others are its callers."""
    site, source = sites[0], sites[0].source
    _, added = accumulation(site) or (None, [])
    # A meter's other callers may pass plain numbers.
    uses = [use.id for use in value_uses(source, site.statement) if use.id in site.routine.parameters]
    if uses and not any(isinstance(node, ast.Call) for part in added for node in ast.walk(part)):
        yield from _detached_arguments(project, sites, list(dict.fromkeys(uses))[:2])
        return
    factors = [_likely_tensor(source, part) for part in added]
    yield tuple(_detach(source, factor) for factor in factors)
    if isinstance(site.statement, ast.Assign) and [site.statement.value] != factors:
        yield (edits.detach(source, site.statement.value),)
    elif factors != added:
        yield tuple(_detach(source, part) for part in added)


def _detached_arguments(project: Project, sites: list[Site], names: list[str]) -> Iterator[Edits]:
    site = sites[0]
    for caller in (caller for caller in sites[1:2] if isinstance(caller.statement, ast.Expr)):
        calls = (call for _, call in project.calls_named(site.routine.name) if call in ast.walk(caller.statement))
        arguments = next(map(site.routine.bind, calls), {})
        tensors = (arguments[name] for name in names if name in arguments)
        yield from ((edits.detach(caller.source, t),) for t in tensors if not may_be_a_number(caller.source, t))
    for name in names:
        readers = (site.source.statement_of(use) for use in later_reads(site.source, site.statement, name))
        if not any(isinstance(reader, ast.Return) for reader in readers):
            test = _is_a_tensor(site.source).format(name)
            yield (edits.insert(site.source, site.statement, f"if {test}:\n    {name} = {name}.detach()"),)


def _likely_tensor(source: Source, node: ast.expr) -> ast.expr:
    """`loss` in `0.1 * loss` and in `loss * len(batch)`."""
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Mult | ast.Div):
        return node
    sides = [side for side in (node.left, node.right) if not _looks_like_a_number(side)]
    return _likely_tensor(source, sides[0]) if len(sides) == 1 else node


def _looks_like_a_number(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _looks_like_a_number(node.left)
    is_setting = isinstance(node, ast.Attribute) or (isinstance(node, ast.Name) and node.id.isupper())
    return isinstance(node, ast.Constant) or is_setting or last_name(node) in facts.NOT_TENSORS | {"len"}
