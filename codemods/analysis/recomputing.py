"""The ways to compute a value in each step, instead of once."""

import ast
from collections.abc import Iterator, Sequence

from codemods import edits
from codemods.analysis.definitions import Loop, bound, reaching, read, statements_in
from codemods.analysis.detaching import makes_weights
from codemods.analysis.effects import side_effect
from codemods.analysis.project import Project
from codemods.analysis.routines import Class, Routine, Site
from codemods.analysis.slices import blocks_around
from codemods.analysis.stores import MEMOIZERS, Store
from codemods.analysis.turns import Turn
from codemods.findings import Decline, Edit
from codemods.nodes import last_name
from codemods.observations import SecondBackward
from codemods.outline import Function

Edits = tuple[Edit, ...]


def require_pure(project: Project, routine: Routine, statements: Sequence[ast.stmt]) -> None:
    """Assigning the value again is the point, so only other effects count."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    if effect := side_effect(project, routine, nodes, may_assign=True):
        raise Decline(f"the code from {routine.source.line_of(statements[0])} on cannot run in each step: {effect}")


def without_memoizer(project: Project, store: Store) -> Edits:
    routine = store.routine
    assert isinstance(routine.node, Function)
    require_pure(project, routine, routine.node.body)
    decorator = next(node for node in routine.node.decorator_list if last_name(node) in MEMOIZERS)
    if last_name(decorator) == "cached_property":
        change = edits.replace(routine.source, decorator, "property")
    else:
        change = edits.drop_decorator(routine.source, routine.node, decorator)
    return change, *edits.drop_import(routine.source, decorator)


def _tests(guard: ast.If, condition: ast.expr, store: Store) -> bool:
    """The slot itself, a flag that is set with it, or a variable that was read from it."""
    source = store.routine.source
    stored = (n for s in source.block_of(store.statement) for n in ast.walk(s) if isinstance(n, ast.Attribute))
    signs = {store.name, *(node.attr for node in stored if isinstance(node.ctx, ast.Store))}
    variables = (node.id for node in ast.walk(condition) if isinstance(node, ast.Name))
    definitions = (found for name in variables for found in reaching(source, guard, name))
    parts = [condition, *(found.value for found in definitions if isinstance(found, ast.Assign))]
    return any({last_name(n), getattr(n, "value", "")} & signs for part in parts for n in ast.walk(part))


def guard_of(store: Store) -> ast.If | None:
    """The `if` that lets the store run only while the slot is empty: around it, or leaving early above it."""
    source = store.routine.source
    for statement in (store.statement, *(n for n in source.ancestors(store.statement) if isinstance(n, ast.stmt))):
        if statement is store.routine.node:
            break
        block = source.block_of(statement)
        exits = [
            s for s in block[: block.index(statement)] if isinstance(s, ast.If) and isinstance(s.body[-1], ast.Return)
        ]
        for candidate in (statement, *exits):
            if isinstance(candidate, ast.If) and _tests(candidate, candidate.test, store):
                return candidate
    return None


def without_guard(project: Project, store: Store, guard: ast.If) -> Edits:
    routine, source = store.routine, store.routine.source
    in_body = any(store.statement in statements_in(inner) for inner in guard.body)
    # A condition that is not about the cache, and can keep the store from running, has to stay.
    if isinstance(guard.test, ast.BoolOp) and isinstance(guard.test.op, ast.And) == in_body:
        others = [part for part in guard.test.values if not _tests(guard, part, store)]
        if others:
            require_pure(project, routine, source.block_of(store.statement))
            texts = (f"({source.text(part)})" if isinstance(part, ast.BoolOp) else source.text(part) for part in others)
            return (edits.replace(source, guard.test, (" and " if in_body else " or ").join(texts)),)
    if guard not in source.ancestors(store.statement):
        block = source.block_of(guard)
        require_pure(project, routine, block[block.index(guard) + 1 :])
        return (edits.unwrap(source, guard, guard.orelse) if guard.orelse else edits.remove(source, guard),)
    kept = guard.body if in_body else guard.orelse
    require_pure(project, routine, kept)
    return _as_a_plain_function(project, store, guard, kept) or (edits.unwrap(source, guard, kept),)


def _as_a_plain_function(project: Project, store: Store, guard: ast.If, kept: list[ast.stmt]) -> Edits:
    """A getter that does nothing else returns the value, and the slot goes."""
    source, block = store.routine.source, store.routine.source.block_of(guard)
    match block[block.index(guard) + 1 :], store.statement:
        case [ast.Return(value=ast.expr() as result) as last], ast.Assign(targets=[slot]) if (
            kept[-1] is store.statement
        ):
            mentions = [(r, n) for r in project.routines() for n in r.nodes if getattr(n, "attr", "") == store.name]
            others = [(r, r.source.statement_of(n)) for r, n in mentions if r != store.routine]
            only_declared = all(r.name == "__init__" and isinstance(s, ast.Assign | ast.AnnAssign) for r, s in others)
            if isinstance(store.slot, ast.Name) or ast.unparse(result) != ast.unparse(slot) or not only_declared:
                return ()
            declarations = (edits.remove(routine.source, statement) for routine, statement in others)
            returning = edits.rewrite(source, last, f"return {source.text(store.value)}")
            return (edits.unwrap(source, guard, kept[:-1]), returning, *declarations)
    return ()


def into_the_loop(project: Project, seen: SecondBackward, turns: Sequence[Turn]) -> Iterator[Edits]:
    """Moves the statements that made the value from before the loop, or the closure, to where it is first used."""
    stale = project.sites(seen.stale)
    for turn in turns:
        source, inner = turn.source, turn.loops[0] if turn.loops else turn.routine.node
        scope = Routine(source, turn.routine.node if turn.loops else source.scope_of(inner))
        made = {s.statement for s in stale if s.routine == scope and s.statement.lineno < getattr(inner, "lineno", 0)}
        if made and isinstance(inner, ast.stmt):
            roots = _with_their_starts(Site(scope, inner), made)
            _require_movable(project, Site(scope, inner), roots)
            results = {name.id for root in roots for part in statements_in(root) for name in bound(part)}
            readers = (s for s in inner.body if any(getattr(n, "id", "") in results for n in ast.walk(s)))
            anchor = min([turn.start, *readers], key=lambda statement: statement.lineno)
            is_shared = _is_read_outside(Site(scope, inner), roots, results)
            yield tuple((edits.repeat if is_shared else edits.move)(source, root, anchor) for root in roots)


def _with_their_starts(loop: Site, made: set[ast.stmt]) -> list[ast.stmt]:
    """Whole blocks, with the statements that start a sum or a list for them, or only hand a value on."""
    source = loop.source
    roots = {next(iter(blocks_around(source, statement, but_not=loop.statement)), statement) for statement in made}
    parts = [part for root in roots for part in statements_in(root)]
    updated = {name.id for part in parts for name in bound(part)}
    updated |= {last_name(n.value) for p in parts for n in ast.walk(p) if getattr(n, "attr", "") == "append"}  # type: ignore[attr-defined]
    for part in parts:
        starts = (d for use in read(part) if use.id in updated for d in reaching(source, part, use.id))
        roots.update(start for start in starts if start not in parts)
    earlier = [n for n in loop.routine.nodes if isinstance(n, ast.Assign) and n.lineno < loop.statement.lineno]
    for statement in earlier:
        hands_on = isinstance(statement.value, ast.Name | ast.Tuple | ast.List | ast.Dict | ast.Subscript)
        if hands_on and any(roots.intersection(reaching(source, statement, use.id)) for use in read(statement)):
            roots.add(statement)
    return sorted(roots, key=lambda statement: statement.lineno)


def _require_movable(project: Project, loop: Site, roots: list[ast.stmt]) -> None:
    source, parts = loop.source, [part for root in roots for part in statements_in(root)]
    for part in parts:
        built = (project.resolve(source, n.func) for n in ast.walk(part) if isinstance(n, ast.Call))
        if isinstance(part, Function) or any(isinstance(cls, Class) and project.is_network(cls) for cls in built):
            raise Decline(f"{source.line_of(part)} makes the value once, and cannot run in each step")
        if makes_weights(part):
            raise Decline(f"{source.line_of(part)} creates the weights too. Give them a line of their own")
    require_pure(project, loop.routine, roots)
    inputs = {use.id for part in parts for use in read(part)} - {name.id for part in parts for name in bound(part)}
    own = {name.id for part in parts for name in bound(part)}
    later = [n for n in loop.routine.nodes if isinstance(n, ast.stmt) and n.lineno > roots[0].lineno and n not in parts]
    for other in (other for other in later if other.lineno <= (loop.statement.end_lineno or 0)):
        for name in (inputs | own).intersection(target.id for target in bound(other)):
            raise Decline(f"{source.line_of(other)} replaces `{name}`, so the value cannot be computed again as it was")


def _is_read_outside(loop: Site, roots: list[ast.stmt], results: set[str]) -> bool:
    """After a loop the variables are still there, but not after a closure."""
    inside = {node for statement in (*roots, loop.statement) for node in ast.walk(statement)}
    reads = (n for n in loop.routine.nodes if isinstance(n, ast.Name) and n.id in results and n not in inside)
    ends = loop.statement.lineno if isinstance(loop.statement, Loop) else len(loop.source.lines) + 1
    return any(roots[0].lineno < use.lineno < ends for use in reads)


def narrowed_contexts(project: Project, seen: SecondBackward) -> Iterator[Edits]:
    """`parametrize.cached()` and `autocast` keep what they derive from a weight for as long as their block lasts."""
    for site in project.sites(seen.failed):
        source, loop = site.source, None
        for outer in source.ancestors(site.statement):
            loop = loop or (outer if isinstance(outer, Loop) else None)
            for item in outer.items if isinstance(outer, ast.With) else ():
                call = item.context_expr
                if isinstance(call, ast.Call) and last_name(call) == "autocast" and seen.outdated_from:
                    yield (edits.set_argument(source, call, "cache_enabled", "False"),)
                elif loop and isinstance(outer, ast.With) and last_name(call) == "cached" and len(outer.items) == 1:
                    yield (
                        edits.wrap(source, loop.body, f"with {source.text(call)}"),
                        edits.unwrap(source, outer, outer.body),
                    )
