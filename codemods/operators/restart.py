"""Give a slot its first value again in each batch."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from codemods import edits
from codemods.analysis.definitions import bound, statements_in
from codemods.analysis.libraries import library_calls
from codemods.analysis.offers import own_calls, tenders, undoes_more
from codemods.analysis.project import Project
from codemods.analysis.routines import Routine
from codemods.analysis.slots import Code, Slot, address, inserted, plain_text, reassigned
from codemods.analysis.spelling import free_names, kept_as, means_the_same, mentions, substituted
from codemods.analysis.turns import Turn
from codemods.findings import Edit
from codemods.nodes import is_constant, last_name
from codemods.outline import header

MOST_WAYS = 3


@dataclass(frozen=True)
class Way:
    text: str  # for the user
    offered: bool  # by a method, a constructor or an optional argument, and not just by a first value
    code: Code | None = None  # to insert
    statement: ast.stmt | None = None  # from before the loop, to run in each turn
    dropped: tuple[ast.Call, ast.expr] | None = None  # an argument to leave out


def restarts(project: Project, turn: Turn, slots: Sequence[Slot], only_these: bool = False) -> list[list[Way]]:
    """The best way for each slot, then the second best, and so on.

    No check sees what else a restart throws away. With `only_these`, ways that may do so are left out.
    """
    ways = [_ways(project, turn, slot, slots, only_these) for slot in slots]
    ranks = range(min(MOST_WAYS, max(map(len, ways), default=0)) if all(ways) else 0)
    return [[own[min(rank, len(own) - 1)] for own in ways] for rank in ranks]


def _ways(project: Project, turn: Turn, slot: Slot, slots: Sequence[Slot], only_these: bool) -> list[Way]:
    routine, allowed = turn.routine, {other.name for other in slots} if only_these else None
    calls = [*library_calls(routine, slot, "reset"), *own_calls(project, routine, slot, "reset", allowed)]
    levels = _holders(slot)[-1:] if only_these else _holders(slot)
    ways = [*_from_the_loop(project, turn, slot, slots, levels), *(Way(code.text, True, code) for code in calls)]
    ways += _from_the_constructor(project, routine, slot, levels)
    if only_these and slot.route[-1].form == "list" and not ways:
        entries = address(routine, slot.route)
        ways.append(Way(f"{entries.text}.clear()", False, replace(entries, text=f"{entries.text}.clear()")))
    return sorted(ways, key=lambda way: not way.offered)


def _holders(slot: Slot) -> list[int]:
    """The steps of the route whose value is nothing but state: the slot, and a cache or state object around it."""
    networks = [index for index, step in enumerate(slot.route) if step.form == "network"]
    return list(range(networks[-1] + 1 if networks else 0, len(slot.route)))


def _is_an_offer(project: Project, routine: Routine, value: ast.expr | None) -> bool:
    """A function or class that exists to make the state, unlike a tensor's method or a layer."""
    if not isinstance(value, ast.Call) or routine.source.imported_name(value.func).startswith("torch"):
        return False
    is_own = project.possible_callees(routine, value) or project.resolve(routine.source, value.func)
    name = last_name(value)
    is_imported_class = routine.source.imported_name(value.func) and name[:1].isupper()
    return bool(is_own or is_imported_class) or name.startswith(("init_", "reset_"))


def restarting_statements(project: Project, turn: Turn, slot: Slot) -> list[ast.stmt]:
    """Those of the turn's function that give the slot a value which owes nothing to the old one."""
    texts = {plain_text(slot.route[: i + 1]) for i in _holders(slot)} - {""}
    resets = {tender.name for tender, _ in tenders(project, turn.routine, slot, "reset")}
    found: list[ast.stmt] = []
    for statement in (node for node in turn.routine.nodes if isinstance(node, ast.stmt)):
        parts = [node for node in header(statement) if isinstance(node, ast.Name | ast.Attribute | ast.Subscript)]
        holders = {part.value for part in parts if not isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
        own = {type(part.ctx) for part in parts if part not in holders and ast.unparse(part).replace("'", '"') in texts}
        assigns = isinstance(statement, ast.Assign | ast.AnnAssign) and own == {ast.Store}
        calls = isinstance(statement, ast.Expr) and last_name(statement.value) in resets
        found += [statement] * (assigns or calls)
    return found


def _from_the_loop(project: Project, turn: Turn, slot: Slot, slots: Sequence[Slot], levels: list[int]) -> Iterator[Way]:
    statements = restarting_statements(project, turn, slot) if turn.loops else []
    first = next((s for s in reversed(statements) if s.lineno < turn.loops[0].lineno), None)
    objects = {plain_text(slot.route[: i + 1]) for i in levels if slot.route[i].form == "object"}
    for call in (node for node in header(turn.use) if isinstance(node, ast.Call)):
        for given in (given for given in call.keywords if ast.unparse(given.value) in objects):
            yield Way(
                f"{given.arg}={turn.source.text(given.value)}", True, statement=first, dropped=(call, given.value)
            )
    resets_more = levels != _holders(slot) or any(
        undoes_more(project, turn.routine, t, slot) for t, _ in tenders(project, turn.routine, slot, "reset")
    )
    if first and not (isinstance(first, ast.Expr) and resets_more):
        own, others = ({plain_text(s.route[: i + 1]) for s in some for i in levels} for some in ([slot], slots))
        yield from once_more(project, turn, first, own, others)


def once_more(project: Project, turn: Turn, statement: ast.stmt, own: set[str], together: set[str]) -> Iterator[Way]:
    """The statement, or if it also starts other things than those `together`, its part for `own`."""
    source, pairs = turn.source, list(_assigned(statement))
    is_whole = all(ast.unparse(target).replace("'", '"') in together for target, _ in pairs)
    if not pairs:  # a call of a reset method
        yield Way(source.text(statement), True, statement=statement)
    for target, value in pairs:
        if ast.unparse(target).replace("'", '"') in own:
            is_optional = isinstance(target, ast.Name) and is_constant(value, None)
            offered = is_optional or _is_an_offer(project, turn.routine, value or getattr(statement, "value", None))
            if is_whole:
                yield Way(source.text(statement), offered, statement=statement)
            elif value:
                text = f"{source.text(target)} = {source.text(value)}"
                yield Way(text, offered, Code(text))


def _assigned(statement: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr | None]]:
    """Each target, with its value if that is an expression of its own."""
    value = getattr(statement, "value", None)
    for target in [statement.target] if isinstance(statement, ast.AnnAssign) else getattr(statement, "targets", ()):
        if isinstance(target, ast.Tuple):
            yield from zip_longest(target.elts, value.elts[: len(target.elts)] if isinstance(value, ast.Tuple) else ())
        else:
            yield target, value


def _from_the_constructor(project: Project, routine: Routine, slot: Slot, levels: list[int]) -> Iterator[Way]:
    """Or from a reset method that takes arguments, which the loop does not have."""
    resetters = {tender for tender, _ in tenders(project, routine, slot, "reset")}
    for index in (i for i in levels if i and slot.route[i].how == "attribute"):
        cls, key = project.class_named(slot.route[index - 1].classes), str(slot.route[index].key)
        values = project.attributes(cls).get(key, ()) if cls else ()
        for method, value in values:
            if (method.name != "__init__" and method not in resetters) or _is_appended(method, value):
                continue
            code = _assigned_again(project, routine, address(routine, slot.route[:index], key), key, method, value)
            if not code and index == len(slot.route) - 1:  # the run shows whether it started at zero
                has_torch = "torch" in routine.source.imports
                zeros = "torch.zeros_like({})" if has_torch else "{0}.new_zeros({0}.shape)"
                code = reassigned(routine, slot, _zeros_of_fixed_size(method, value) or zeros)
            if code:
                yield Way(code.text, bool(resetters) or _is_an_offer(project, method, value), code)


def _zeros_of_fixed_size(method: Routine, value: ast.expr) -> str:
    """State that starts as one number fits a batch of any size, and zeros like the last batch's would not."""
    if not isinstance(value, ast.Call) or last_name(value) != "zeros" or any(map(free_names, value.args)):
        return ""
    return f"{{}}.new_zeros({', '.join(map(method.source.text, value.args))})" if value.args else ""


def _assigned_again(
    project: Project, routine: Routine, owner: Code, key: str, method: Routine, value: ast.expr
) -> Code | None:
    # A buffer moves to the GPU with its network, and a new tensor from the same line would not.
    if isinstance(method.source.parents[value], ast.Call) and not isinstance(value, ast.Constant):
        return None
    names = {name: f"{owner.text}.{kept}" for name in free_names(value) if (kept := kept_as(project, method, name))}
    names["self"] = owner.text
    if not all(means_the_same(name, method, routine) for name in free_names(value) - set(names)):
        return None
    return Code(f"{owner.text}.{key} = {substituted(method.source, value, names)}", owner.headers)


def _is_appended(method: Routine, value: ast.expr) -> bool:
    return last_name(method.source.parents[value]) == "append"


def restart_edits(turn: Turn, ways: Sequence[Way], after: bool) -> tuple[Edit, ...]:
    """After the batch means at the end of its block, since the lines up to there may log the old value."""
    source, found = turn.source, list[Edit]()
    anchor = turn.rest[-1] if after and turn.rest else turn.start
    after = after and bool(turn.rest)
    for way in {(way.statement, way.dropped): way for way in ways}.values():
        if way.dropped:
            found.append(edits.drop_argument(source, *way.dropped))
            if way.statement and _reads(turn, way.statement) == [way.dropped[1]]:
                found.append(edits.remove(source, way.statement))
        elif way.statement:
            in_turn = {node for statement in source.block_of(turn.start) for node in ast.walk(statement)}
            needed_before = after or any(read not in in_turn for read in _reads(turn, way.statement))
            alone = len(source.block_of(way.statement)) == 1
            found.append((edits.repeat if needed_before or alone else edits.move)(source, way.statement, anchor, after))
    codes = [way.code for way in ways if way.code]
    return (*found, *(inserted(turn.routine, codes, anchor, after) if codes else ()))


def _reads(turn: Turn, statement: ast.stmt) -> list[ast.expr]:
    """Of the variables that the statement binds."""
    wanted = {name.id for inner in statements_in(statement) for name in bound(inner)}
    names = (node for name in wanted for node in mentions(turn.routine, name))
    return [name for name in names if isinstance(name.ctx, ast.Load) and name.lineno > statement.lineno]
