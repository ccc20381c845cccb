"""The ways to give a slot its first value again in each batch."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from codemods import edits
from codemods.analysis.definitions import bound, header, statements_in
from codemods.analysis.libraries import library_calls
from codemods.analysis.offers import own_calls, tenders
from codemods.analysis.project import Project, Routine
from codemods.analysis.slots import Code, Slot, address, inserted, plain_text, reassigned
from codemods.analysis.spelling import free_names, means_the_same, substituted
from codemods.analysis.turns import Turn
from codemods.findings import Edit
from codemods.source import last_name

ZEROS = {"new_zeros", "zeros", "zeros_like"}
WRAPPERS = {"Variable", "cuda", "double", "float", "to", "tuple"}


@dataclass(frozen=True)
class Way:
    text: str  # for the user
    offered: bool  # by a method, a constructor or an optional argument, and not just by a first value
    code: Code | None = None  # to insert
    statement: ast.stmt | None = None  # from before the loop, to run in each turn
    dropped: tuple[ast.Call, ast.expr] | None = None  # an argument to leave out

    @property
    def is_in_use(self) -> bool:
        """The program does start afresh this way, only less often than in each batch."""
        return self.statement is not None


def ways_to_restart(project: Project, turn: Turn, slot: Slot) -> list[Way]:
    calls = [*library_calls(turn.routine, slot, "reset"), *own_calls(project, turn.routine, slot, "reset")]
    ways = [*_from_the_loop(project, turn, slot), *(Way(code.text, True, code) for code in calls)]
    return sorted([*ways, *_from_the_constructor(project, turn.routine, slot)], key=lambda way: not way.offered)


def _holders(slot: Slot) -> list[int]:
    """The steps of the route whose value is nothing but state: the slot, and a cache or state object around it."""
    networks = [index for index, step in enumerate(slot.route) if step.form == "network"]
    return list(range(networks[-1] + 1 if networks else 0, len(slot.route)))


def _is_an_offer(routine: Routine, value: ast.expr) -> bool:
    return isinstance(value, ast.Call) and not (
        routine.source.imported_name(value.func).startswith("torch") or last_name(value) in ZEROS | WRAPPERS
    )


def _is_only_state(project: Project, slot: Slot, index: int) -> bool:
    """A trainer or an agent also holds state, but building it again would throw its networks away."""
    cls = project.class_named(slot.route[index].classes)
    values = [(m, value) for pairs in project.attributes(cls).values() for m, value in pairs] if cls else []
    names = (m.source.imported_name(node) for m, value in values for node in ast.walk(value))
    return not any(name.startswith(("torch.nn.", "torch.optim")) for name in names)


def restarting_statements(project: Project, turn: Turn, slot: Slot) -> list[ast.stmt]:
    """Those of the turn's function that give the slot a value which owes nothing to the old one."""
    texts = {plain_text(slot.route[: i + 1]) for i in _holders(slot) if _is_only_state(project, slot, i)} - {""}
    resets = {tender.name for tender, _ in tenders(project, slot, "reset")}
    found: list[ast.stmt] = []
    for statement in (node for node in turn.routine.nodes if isinstance(node, ast.stmt)):
        parts = [node for node in header(statement) if isinstance(node, ast.Name | ast.Attribute | ast.Subscript)]
        own = {type(part.ctx) for part in parts if ast.unparse(part).replace("'", '"') in texts}
        assigns = isinstance(statement, ast.Assign | ast.AnnAssign) and own == {ast.Store}
        calls = isinstance(statement, ast.Expr) and last_name(statement.value) in resets
        found += [statement] * (assigns or calls)
    return found


def _from_the_loop(project: Project, turn: Turn, slot: Slot) -> Iterator[Way]:
    source = turn.source
    statements = restarting_statements(project, turn, slot) if turn.loops else []
    first = next((s for s in reversed(statements) if s.lineno < turn.loops[0].lineno), None)
    objects = {plain_text(slot.route[: i + 1]) for i in _holders(slot) if slot.route[i].form == "object"}
    for call in (node for node in header(turn.use) if isinstance(node, ast.Call)):
        for given in (given for given in call.keywords if ast.unparse(given.value) in objects):
            yield Way(f"{given.arg}={source.text(given.value)}", True, statement=first, dropped=(call, given.value))
    if first:
        value = first.value  # type: ignore[attr-defined]
        offered = _is_an_offer(turn.routine, value) or (len(slot.route) == 1 and ast.unparse(value) == "None")
        yield Way(source.text(first), offered, statement=first)


def _is_zero(project: Project, routine: Routine, value: ast.expr) -> bool:
    match value:
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            return bool(parts) and all(_is_zero(project, routine, part) for part in parts)
        case ast.ListComp(elt=part) | ast.GeneratorExp(elt=part):
            return _is_zero(project, routine, part)
        case ast.Call(func=function, args=arguments) if last_name(value) in WRAPPERS:
            inner = [function.value] if isinstance(function, ast.Attribute) else arguments[:1]
            return any(_is_zero(project, routine, part) for part in inner)
        case ast.Call() if (callee := project.callee(routine, value)) and callee != routine:
            results = [node.value for node in callee.nodes if isinstance(node, ast.Return) and node.value]
            return bool(results) and all(_is_zero(project, callee, result) for result in results)
    return isinstance(value, ast.Call) and last_name(value) in ZEROS


def _from_the_constructor(project: Project, routine: Routine, slot: Slot) -> Iterator[Way]:
    has_method = any(tenders(project, slot, "reset"))  # one that takes arguments
    for index in (i for i in _holders(slot) if i and slot.route[i].how == "attribute"):
        cls, key = project.class_named(slot.route[index - 1].classes), str(slot.route[index].key)
        for method, value in project.attributes(cls).get(key, ()) if cls else ():
            is_first = method.name == "__init__" or any(
                method == tender for tender, _ in tenders(project, slot, "reset")
            )
            if not is_first or not _is_only_state(project, slot, index) or _is_appended(method, value):
                continue
            owner, offered = address(routine, slot.route[:index], key), has_method or _is_an_offer(method, value)
            # A buffer moves to the GPU with its network, and a new tensor from the same line would not.
            is_buffer = isinstance(method.source.parents[value], ast.Call) and not isinstance(value, ast.Constant)
            if not is_buffer and all(means_the_same(name, method, routine) for name in free_names(value) - {"self"}):
                text = f"{owner.text}.{key} = {substituted(method.source, value, {'self': owner.text})}"
                yield Way(text, offered, Code(text, owner.headers))
            elif index == len(slot.route) - 1 and _is_zero(project, method, value):
                code = reassigned(
                    routine,
                    slot,
                    "{0}.new_zeros({0}.shape)" if "torch" not in routine.source.imports else "torch.zeros_like({})",
                )
                yield Way(code.text, offered, code)


def _is_appended(method: Routine, value: ast.expr) -> bool:
    return last_name(method.source.parents[value]) == "append"


def restart_edits(turn: Turn, ways: Sequence[Way], after: bool) -> tuple[Edit, ...]:
    """After the batch means at the end of its block, since the lines up to there may log the old value."""
    source, found = turn.source, list[Edit]()
    anchor = turn.rest[-1] if after and turn.rest else turn.start
    after = after and bool(turn.rest)
    for way in dict.fromkeys(ways):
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
    names = (node for node in ast.walk(turn.routine.node) if isinstance(node, ast.Name) and node.id in wanted)
    return [name for name in names if isinstance(name.ctx, ast.Load) and name.lineno > statement.lineno]


def combinations(ways: Sequence[Sequence[Way]], most: int = 3) -> Iterator[list[Way]]:
    """For several slots: the best way of each, then the second best, and so on."""
    for rank in range(min(most, max(map(len, ways), default=0)) if all(ways) else 0):
        yield [own[min(rank, len(own) - 1)] for own in ways]
