"""Who else may rely on an in-place write.

A run shows the readers that it reaches. This covers the others: validation, a log every hundred steps, a
second caller. It goes by syntax, so it needs no proof that the values are tensors.
"""

import ast
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from codemods.analysis import torch_facts as facts
from codemods.analysis.definitions import Loop, bound, later_reads, reaching, value_uses
from codemods.analysis.flow import flow_of
from codemods.analysis.flow.graphs import Argument
from codemods.analysis.flow.values import NOTHING
from codemods.analysis.project import Project, remembered
from codemods.analysis.routines import Routine, Site
from codemods.findings import Decline
from codemods.nodes import last_name, root_name
from codemods.source import Source

SHARING = facts.VIEWS | facts.VIEW_ATTRIBUTES | {"data", "detach", "numpy"}
CALLER_DEPTH = 3


def shared_by(node: ast.expr) -> Iterator[ast.Name]:
    """The variables whose memory the expression's value may share, or hold."""
    match node:
        case ast.Name():
            yield node
        case ast.Subscript(value=inner):
            yield from shared_by(inner)
        case ast.Attribute(value=inner, attr=name) if name in SHARING:
            yield from shared_by(inner)
        case ast.Call(func=function, args=arguments) if last_name(node) in SHARING:
            is_method = isinstance(function, ast.Attribute) and root_name(function) not in ("torch", "einops")
            for inner in [function] if is_method else arguments[:1]:
                yield from shared_by(inner)
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Dict(values=parts):
            for part in parts:
                yield from shared_by(part)


def _handed_over(statement: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Pairs of a holder and what the statement puts in it."""
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            yield from zip(targets, values, strict=False)
        case ast.Assign(targets=targets, value=value):
            yield from ((target, value) for target in targets)
            yield from ((other, target) for target in targets for other in targets if other is not target)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=holder, attr="append"), args=[value])):
            yield holder, value


def _require_unshared(project: Project, site: Site, target: ast.expr, callers: Sequence[Site]) -> None:
    source, statement, flow = site.source, site.statement, flow_of(project, site.routine)
    writes = flow.writes.get(statement, []) if isinstance(statement, ast.AugAssign) else []
    if any(write.aliases is None for write in writes):
        raise Decline("too many variables may hold the same tensor")
    values = [write.target for write in writes] or [flow.values.get(target, NOTHING)]
    memory = {part for value in values for part in value.memory}
    aliases = {alias for write in writes for alias in write.aliases or ()}
    if not writes:
        sharing = (node for node, value in flow.values.items() if not memory.isdisjoint(value.memory))
        aliases = {node.id for node in sharing if isinstance(node, ast.Name)}
        aliases = {alias for alias in aliases if reaching(source, statement, alias)}
    for alias in sorted(aliases - {ast.unparse(target), *(name.id for name in bound(statement))}):
        _require_unread(source, statement, alias)
    for origin in shared_by(target) if not isinstance(target, ast.Name) else ():
        _require_unread(source, statement, origin.id, target)
    if not isinstance(target, ast.Name):
        return
    _require_no_holder(project, site.routine, statement, target.id)
    for argument in (part.name for part in memory if isinstance(part, Argument)):
        if not _is_used(site, target):
            raise Decline(f"the write to `{argument}` is only there for the caller, who would not see it")
        _require_callers_done(project, site.routine, argument, callers, CALLER_DEPTH)


def _is_used(site: Site, target: ast.expr) -> bool:
    """Whether the function itself goes on with what it has written."""
    written = [node for assigned in getattr(site.statement, "targets", ()) for node in ast.walk(assigned)]
    is_in_expression = isinstance(site.statement, ast.Assign | ast.Return) and target not in written
    return is_in_expression or any(later_reads(site.source, site.statement, ast.unparse(target)))


def require_droppable(project: Project, sites: Sequence[Site], target: ast.expr, to_a_leaf: bool) -> None:
    """The first site is the write's, the others its callers'."""
    if not to_a_leaf:
        _require_unshared(project, sites[0], target, sites[1:])
    elif not _is_used(sites[0], target):  # torch has always refused the write, so nothing else can rely on it
        raise Decline(f"nothing in the function uses `{ast.unparse(target)}` after the write, so it is meant to last")


def require_unread(source: Source, statement: ast.stmt, tensor: ast.expr) -> None:
    """After the statement, or further on in it."""
    rebound = {name.id for name in bound(statement)}
    for name in shared_by(tensor):
        others = (use for use in value_uses(source, statement) if use.id == name.id)
        if any((use.lineno, use.col_offset) > (name.lineno, name.col_offset) for use in others):
            raise Decline(f"{source.line_of(statement)} reads `{name.id}` again, and may need the write")
        if name.id not in rebound:
            _require_unread(source, statement, name.id)


def _require_unread(source: Source, write: ast.stmt, alias: str, part: ast.expr | None = None) -> None:
    """If only `part` of the alias is written to, reads of its other parts do not count."""
    for use in later_reads(source, write, alias):
        read = source.parents[use]
        if not (isinstance(part, ast.Subscript) and isinstance(read, ast.Subscript)) or _same(part, read):
            raise Decline(f"{source.line_of(use)} reads the same tensor as `{alias}`, and needs the write")


def _same(first: ast.Subscript, second: ast.Subscript) -> bool:
    return ast.dump(first.slice) == ast.dump(second.slice)


@remembered
def _handing_on(project: Project, routine: Routine) -> dict[str, list[ast.stmt]]:
    """The statements that put each variable into something else."""
    found: dict[str, list[ast.stmt]] = {}
    for statement in routine.statements:
        for name in {origin.id for _, value in _handed_over(statement) for origin in shared_by(value)}:
            found.setdefault(name, []).append(statement)
    return found


def _require_no_holder(project: Project, routine: Routine, write: ast.stmt, name: str) -> None:
    source = routine.source
    definitions = set(reaching(source, write, name))
    loops = (outer for outer in source.ancestors(write) if isinstance(outer, Loop))
    first = min((node.lineno for node in (*definitions, *loops)), default=write.lineno)
    handing = _handing_on(project, routine).get(name, [])
    start, end = (bisect_left(handing, line, key=lambda statement: statement.lineno) for line in (first, write.lineno))
    earlier = {statement for statement in (*definitions, *handing[start:end]) if statement.lineno < write.lineno}
    for statement in sorted(earlier, key=lambda statement: (statement.lineno, statement.col_offset)):
        defines = statement in definitions
        same_value = defines or definitions.intersection(reaching(source, statement, name))
        for holder, value in _handed_over(statement) if same_value else ():
            origins = {origin.id for origin in shared_by(value)}
            if isinstance(holder, ast.Name) and holder.id == name:
                for origin in origins - {name}:
                    _require_unread(source, write, origin, value)
            # In `a = x = f()` both get the new value. In `a, x = x, f()`, `a` gets the old one.
            elif name in origins and (not defines or value in bound(statement)):
                _require_holder_unread(project, source, write, holder)


def _require_holder_unread(project: Project, source: Source, write: ast.stmt, holder: ast.expr) -> None:
    while isinstance(holder, ast.Subscript):
        holder = holder.value
    if isinstance(holder, ast.Name):
        _require_unread(source, write, holder.id)
    elif isinstance(holder, ast.Attribute):
        for other in project.sources.mentioning(holder.attr):
            for node in other.parents:
                reads = isinstance(node, ast.Attribute) and node.attr == holder.attr and isinstance(node.ctx, ast.Load)
                if reads and node is not holder:
                    place = other.where(other.statement_of(node))
                    raise Decline(f"`{ast.unparse(holder)}` holds the same tensor, and {place} would miss the write")


def calls_of(project: Project, callee: Routine, observed: Sequence[Site]) -> Iterator[tuple[Routine, ast.Call]]:
    """Direct calls only: a `Sequential` hands its layers other tensors than it was given."""
    owner = callee.owner
    if callee.name != "forward" or owner is None:
        calls = project.calls_named(callee.name, None if owner else callee.source)
        yield from ((caller, call) for caller, call in calls if callee in project.possible_callees(caller, call))
        return
    builders = [caller for caller, _ in project.calls_named(owner.node.name, owner.source)]
    users = [method for builder in builders if builder.owner for method in project.methods(builder.owner)]
    for caller in dict.fromkeys([*builders, *users, *(site.routine for site in observed)]):
        values = flow_of(project, caller).values
        for call in (node for node in caller.nodes if isinstance(node, ast.Call)):
            if call.func in values and values[call.func].layer == owner:
                yield caller, call


def _require_callers_done(
    project: Project, callee: Routine, argument: str, observed: Sequence[Site], depth: int
) -> None:
    for caller, call in calls_of(project, callee, observed):
        source, passed = caller.source, callee.bind(call).get(argument)
        statement = source.statement_of(call)
        if passed is not None and source.parents[call] is statement and isinstance(statement, ast.Expr):
            raise Decline(f"the call at {source.where(call)} drops the result, and needs the write")
        if isinstance(passed, ast.Attribute) and root_name(passed) == "self":
            raise Decline(f"the call at {source.where(call)} passes its own `{passed.attr}` to be written to")
        for name in shared_by(passed) if passed else ():
            rebound = any(target.id == name.id for target in bound(statement))
            for use in () if rebound else later_reads(source, statement, name.id):
                place = source.where(use)
                raise Decline(f"the caller reads `{name.id}` again at {place}, and needs the write")
            _require_no_holder(project, caller, statement, name.id)
            if depth and caller.node in reaching(source, statement, name.id):
                _require_callers_done(project, caller, name.id, observed, depth - 1)
