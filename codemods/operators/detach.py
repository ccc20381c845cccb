"""Detach a tensor: where it is stored, where it is made, or where one loss uses it."""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from codemods import edits
from codemods.analysis import torch_facts as facts
from codemods.analysis.arguments import may_be_a_number
from codemods.analysis.definitions import later_reads, terms
from codemods.analysis.project import Project
from codemods.analysis.routines import Site
from codemods.analysis.slots import mapped, name_of, slot_in
from codemods.analysis.spelling import is_tensor_test
from codemods.analysis.stores import MEMOIZERS
from codemods.findings import Decline, Edit, Edits
from codemods.nodes import last_name
from codemods.observations import Access, Carrier, Coverage, Route, Stack, Step

DETACH = "{}.detach()"
TENSOR: Route = (Step("variable", None, "tensor", (), (), 0, False),)
Held = dict[ast.expr, list[Route]]  # each expression, with the ways from its value to the tensors


def accesses(project: Project, carrier: Carrier, role: str) -> Iterator[tuple[Site, ast.expr, Access]]:
    found = ((project.expression(access.stack), access) for access in carrier.accesses if access.role == role)
    return ((*place, access) for place, access in found if place)


def held_at(project: Project, site: Site, carriers: Sequence[Carrier], role: str = "read") -> Held:
    held: Held = {}
    for other, node, access in (found for carrier in carriers for found in accesses(project, carrier, role)):
        held.setdefault(node, []).append(access.inside) if other == site else None
    return held


def _rebuildable(site: Site, held: Held) -> Held:
    """Not an object that merely holds the tensor among other things."""
    found = {}
    for node, insides in held.items():
        with contextlib.suppress(Decline):
            mapped(site.routine, "{}", insides, DETACH)
            found[node] = insides
    return found


def detached(site: Site, held: Held, is_guarded: bool | None = None, template: str = DETACH) -> Edits:
    """By default, a log or a meter that may be given plain numbers too gets a test of the type."""
    source, found = site.source, list[Edit]()
    for node, insides in _rebuildable(site, held).items():
        code = mapped(site.routine, "{}", insides, template)
        if code.text == DETACH and (may_be_a_number(source, node) if is_guarded is None else is_guarded):
            choice = f"{DETACH} if {is_tensor_test(source)} else {{}}"
            is_an_operand = isinstance(source.parents[node], ast.BinOp | ast.Attribute | ast.Subscript | ast.UnaryOp)
            found.append(edits.replace(source, node, f"({choice})" if is_an_operand else choice))
        else:
            found += [*code.imports, edits.replace(source, node, code.text)]
    return tuple(found)


def stores_of(project: Project, carrier: Carrier) -> list[Site]:
    """The statements that put the tensor where the run found it, and that outlives their function."""
    holders = {name for holder in carrier.holders for name in holder.names}
    sites = [
        site
        for site, node, access in accesses(project, carrier, "stored")
        if not (isinstance(node, ast.Name) and _binds_a_variable(site, node))
        and (not holders or holders & {*map(last_name, ast.walk(node)), *(step.key for step in access.inside)})
    ]
    slots = {slot_in(holder.route).name for holder in carrier.holders}
    sites.sort(key=lambda site: slots.isdisjoint(map(last_name, held_at(project, site, [carrier], "stored"))))
    sites += [site for site, _, _ in accesses(project, carrier, "returned") if site.routine.decorators & MEMOIZERS]
    return list(dict.fromkeys(sites))


def _binds_a_variable(site: Site, name: ast.Name) -> bool:
    is_extended = isinstance(site.statement, ast.AugAssign) and isinstance(site.statement.value, ast.List | ast.Tuple)
    return isinstance(name.ctx, ast.Store) and not (is_extended or site.routine.declares(name.id))


def handed_to_calls(project: Project, carrier: Carrier) -> dict[Site, Held]:
    """The last first. One of them has kept it, if no statement was seen to store it."""
    found = (
        pair for pair in accesses(project, carrier, "read") if isinstance(pair[0].source.parents[pair[1]], ast.Call)
    )
    return {site: {node: [access.inside]} for site, node, access in reversed(list(found))}


def stored_as(project: Project, carrier: Carrier) -> str:
    """For a message."""
    sites = stores_of(project, carrier)[:: 1 if carrier.holders else -1]
    nodes = (node for site in sites for node in held_at(project, site, [carrier], "stored"))
    return next((f"`{last_name(node)}`" for node in nodes if last_name(node) != "self"), name_of([carrier]))


def _computed_at(project: Project, site: Site, carrier: Carrier) -> Held:
    """The part of the statement that computes the tensor, or a container with it."""
    value = getattr(site.statement, "value", None)
    for place in [place for place in carrier.made if project.sites([place]) == [site]][:1]:
        nodes = site.source.expression_at(place) if place.column is not None else []
        is_a_write = not nodes or isinstance(getattr(nodes[0], "ctx", None), ast.Store)
        node = value if is_a_write else nodes[0]
        if isinstance(site.statement, ast.Expr) and node is value:  # a call that stores what it is given
            node = next(reversed(getattr(value, "args", ())), None) if is_a_write else None
        returned = [a.inside for a in carrier.accesses if a.role == "returned" and a.stack[1:2] == (place,)]
        stored = held_at(project, site, [carrier], "stored")
        if node is value and isinstance(site.statement, ast.Assign) and not returned:
            if isinstance(site.statement.targets[0], ast.Tuple):
                return {}
            returned = stored.get(site.statement.targets[0], [])
        return _rebuildable(site, {node: returned or [TENSOR]} if node else {})
    return {}


def where_stored(project: Project, site: Site, carriers: Sequence[Carrier], template: str = DETACH) -> Edits:
    """In the statement if it has an expression for the tensor, and else on a line below it."""
    held: Held = {}
    below: Held = {}
    for carrier in carriers:
        stored = held_at(project, site, [carrier], "stored")
        given = {
            node: insides
            for node, insides in held_at(project, site, [carrier]).items()
            if not any(node is other or node in ast.walk(other) for other in stored)
        }
        found = _computed_at(project, site, carrier) or given
        if any(len(inside) > 1 and not inside[0].uniform for insides in found.values() for inside in insides):
            found = {node: insides for node, insides in found.items() if not isinstance(node, ast.Call)}
        assigned = {node: ways for node, ways in stored.items() if isinstance(getattr(node, "ctx", None), ast.Store)}
        for into, new in ((held, found), (below, {} if found else assigned)):
            into |= {node: into.get(node, []) + insides for node, insides in new.items()}
    lines = ((site.source.text(node), insides) for node, insides in _rebuildable(site, below).items())
    code = "\n".join(f"{text} = {mapped(site.routine, text, insides, template).text}" for text, insides in lines)
    return (
        *detached(site, held, template=template),
        *[edits.insert(site.source, site.statement, code, True)][: bool(code)],
    )


def at_the_stores(project: Project, carriers: Sequence[Carrier]) -> Iterator[Edits]:
    """Within a library before its caller, and otherwise before the helper that other callers share."""
    sites = stores_of(project, carriers[0])
    library = library_of(sites[0].source.path) if sites else None

    def rank(site: Site) -> tuple[bool, bool]:
        is_handed_in = any(may_be_a_number(site.source, node) for node in held_at(project, site, carriers))
        return library_of(site.source.path) != library, is_handed_in

    return filter(None, (where_stored(project, site, carriers) for site in sorted(sites, key=rank)))


def library_of(path: Path) -> Path | None:
    """The installable package that the file belongs to."""
    top = [folder for folder in path.parents if (folder / "__init__.py").exists()][-1:]
    roots = (root for folder in top for root in folder.parents[: 1 + (folder.parent.name == "src")])
    is_installable = any((root / name).exists() for root in roots for name in ("pyproject.toml", "setup.py"))
    return top[0] if top and (is_installable or "site-packages" in path.parts) else None


def where_made(project: Project, carriers: Sequence[Carrier], template: str = DETACH) -> Edits:
    """For all its users, in the outermost of the statements that compute the tensor and give it a name."""
    sites: dict[Site, list[Carrier]] = {}
    for carrier in carriers:
        storing = {site for site, _, _ in accesses(project, carrier, "stored")}
        making = [
            site for site in project.sites(carrier.made) if site in storing and _computed_at(project, site, carrier)
        ]
        found = making[-1:] or [site for site in project.sites(carrier.made) if site in storing][-1:]
        if not (found := found or stores_of(project, carrier)[:1]):
            return ()
        sites.setdefault(found[0], []).append(carrier)
    return tuple(edit for site, its in sites.items() for edit in where_stored(project, site, its, template))


def where_used(
    project: Project,
    carrier: Carrier,
    uses: Sequence[Stack],
    spared: Sequence[Stack] = (),
    innermost: bool = False,
    is_guarded: bool = False,
) -> Edits:
    """In each use's outermost frame that reads the tensor itself, short of those that the spared uses share."""
    shared = {site for stack in spared if stack not in uses for site in project.sites(stack)}
    chosen: dict[Site, Held] = {}
    for stack in uses:
        frames = [
            (site, _rebuildable(site, held_at(project, site, [carrier])))
            for site in project.sites(stack)
            if site not in shared
        ]
        frames = [frame for frame in (frames[::-1] if innermost else frames) if frame[1]]
        bare = [frame for frame in frames if all(len(inside) == 1 for ways in frame[1].values() for inside in ways)]
        if not frames:
            return ()
        chosen.update((bare or frames)[-1:])
    return tuple(edit for site, held in chosen.items() for edit in _at_the_reads(site, held, is_guarded))


def _at_the_reads(site: Site, held: Held, is_guarded: bool) -> Iterator[Edit]:
    """A tensor that the statement writes to has to stay the one that its holder has."""
    source = site.source
    for node, insides in held.items():
        user, text = source.parents[node], source.text(node)
        if isinstance(user, ast.Attribute) and facts.is_in_place(user.attr):
            yield edits.replace(source, node, "{}.detach_()")
        elif isinstance(user, ast.AugAssign | ast.Subscript) and _is_written(node, user):
            yield _reassigned(site, text, is_guarded, after=False)
        elif not (isinstance(user, ast.Attribute) and user.attr in facts.NOT_TENSORS | {"data", "detach"}):
            yield from detached(site, {node: insides}, is_guarded)


def _is_written(node: ast.expr, user: ast.AugAssign | ast.Subscript) -> bool:
    return node is user.target if isinstance(user, ast.AugAssign) else isinstance(user.ctx, ast.Store)


def _reassigned(site: Site, text: str, is_guarded: bool, after: bool) -> Edit:
    guard = f"if {is_tensor_test(site.source).format(text)}:\n    " * is_guarded
    return edits.insert(site.source, site.statement, f"{guard}{text} = {text}.detach()", after)


def accumulation(site: Site) -> tuple[ast.expr, list[ast.expr]] | None:
    """The target that a statement updates from its own old value, and what it adds to that."""
    match site.statement:
        case ast.AugAssign(target=target, value=value):
            return target, [value]
        case ast.Assign(targets=[target], value=value) if _mentions(value, target):
            return target, [term for term in terms(value) if not _mentions(term, target)] or [value]
        case ast.Assign(targets=[ast.Subscript(value=target)], value=value):
            return target, [value]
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


def what_is_added(project: Project, coverage: Coverage, sites: Sequence[Site]) -> Iterator[Edits]:
    """To the running value that the first site updates. The others are its callers."""
    site, source = sites[0], sites[0].source
    target, added = accumulation(site) or (None, [])
    parts = [part for term in added for part in _with_graphs(site, term, coverage)]
    names = [part.id for part in parts if isinstance(part, ast.Name) and may_be_a_number(source, part)]
    if names and len(names) == len(parts) and set(names) <= set(site.routine.parameters):
        in_a_library = library_of(source.path) not in (None, *(library_of(other.source.path) for other in sites[1:2]))
        ways = [_arguments(project, sites, names), _parameters(site, names)]
        yield from filter(None, ways[::-1] if in_a_library else ways)
    elif target and not coverage.passing_on.isdisjoint(map(source.place, parts)):  # it may pass a number on, too
        yield (_reassigned(site, source.text(target), is_guarded=True, after=True),)
    else:
        value = getattr(site.statement, "value", None) if isinstance(site.statement, ast.Assign) else None
        for nodes in filter(None, (parts, added, [value] if value else [])):
            yield detached(site, {node: [TENSOR] for node in nodes})


def _with_graphs(site: Site, node: ast.expr, coverage: Coverage) -> list[ast.expr]:
    """`loss` in `0.1 * loss * len(batch)`."""
    names = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
    if not any(isinstance(part, ast.Attribute | ast.Call | ast.Subscript) for part in ast.walk(node)):
        return [name for name in names if site.source.place(name) in coverage.with_graphs]  # each may be a number
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
        sides = [*_with_graphs(site, node.left, coverage), *_with_graphs(site, node.right, coverage)]
        return [node] if len(sides) > 1 else sides
    parts = [part for part in ast.walk(node) if isinstance(part, ast.expr)]
    computes = isinstance(node, ast.Call) and last_name(node) not in facts.NOT_TENSORS | {"float", "int", "len"}
    return [node] if computes or not coverage.with_graphs.isdisjoint(map(site.source.place, parts)) else []


def _arguments(project: Project, sites: Sequence[Site], names: list[str]) -> Edits:
    for caller in (caller for caller in sites[1:2] if isinstance(caller.statement, ast.Expr)):
        call = getattr(caller.statement, "value", None)
        arguments = sites[0].routine.bind(call) if isinstance(call, ast.Call) else {}
        tensors = [arguments[name] for name in dict.fromkeys(names) if name in arguments]
        if not any(may_be_a_number(caller.source, tensor) for tensor in tensors):
            return tuple(edits.detach(caller.source, tensor) for tensor in tensors)
    return ()


def _parameters(site: Site, names: list[str]) -> Edits:
    """Unless the function hands the tensor back."""
    readers = (
        site.source.statement_of(use) for name in names for use in later_reads(site.source, site.statement, name)
    )
    if any(isinstance(reader, ast.Return) for reader in readers):
        return detached(site, {node: [TENSOR] for node in (accumulation(site) or (None, []))[1]}, is_guarded=True)
    return tuple(_reassigned(site, name, is_guarded=True, after=False) for name in dict.fromkeys(names))
