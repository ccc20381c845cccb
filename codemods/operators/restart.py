"""Give a slot its first value again: state in each batch, loss terms for each update, a cache in each step."""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from codemods.analysis.def_use import bound
from codemods.analysis.naming import free_names, kept_as, means_the_same, mentions, substituted
from codemods.findings import Decline, Edit, Fix
from codemods.locate.batch_boundaries import Turn, turns_of
from codemods.locate.reset_methods import calls_that, functions_that, restarting_statements, undoes_more
from codemods.locate.tensor_slots import Code, Slot, address, inserted, reassigned, slots_of
from codemods.rewriting import edits
from codemods.source.nodes import is_constant, is_store, last_name, statements_in
from codemods.source.outline import header
from codemods.source.procedures import Procedure
from codemods.source.project import Project
from verifier.record import OldTensor, Role, SecondBackward

MOST_WAYS = 3


@dataclass(frozen=True)
class Way:
    code: Code  # to insert, unless there is a statement or an argument
    offered: bool  # by a method, a constructor or an optional argument, and not just by a first value
    statement: ast.stmt | None = None  # from before the loop, to run in each turn
    dropped: tuple[ast.Call, ast.expr] | None = None  # an argument to leave out


def of_state(project: Project, seen: SecondBackward, old_tensors: Sequence[OldTensor]) -> tuple[list[Fix], str]:
    """With the fresh start that the code offers, if any. A running statistic beside the state is no part of it."""
    state, found = [c for c in old_tensors if c.role is Role.STATE or not c.pooled], list[tuple[Turn, list[Way]]]()
    for turn in turns_of(project, seen, old_tensors):
        with contextlib.suppress(Decline):
            found += [(turn, ways) for ways in _restarts(project, turn, slots_of(project, turn, state), alone=False)]
    offered = [(turn, ways) for turn, ways in found if all(way.offered for way in ways)]
    fixes = (fix for turn, ways in (*offered, *found) for fix in _placed(turn, ways, turn.is_intermittent))
    return [replace(fix, meaning="restarted") for fix in fixes], offered[0][1][0].code.text if offered else ""


def of_terms(project: Project, turn: Turn, slots: Sequence[Slot]) -> Iterator[Fix]:
    is_filled_earlier = any(slot.route[-1].form == "list" for slot in slots) and turn.use not in turn.landmarks
    for ways in _restarts(project, turn, slots, alone=True):
        yield from _placed(turn, ways, turn.is_intermittent or is_filled_earlier)


def of_a_cache(project: Project, turn: Turn, old_tensor: OldTensor) -> Iterator[Fix]:
    for ways in _restarts(project, turn, slots_of(project, turn, [old_tensor]), alone=True):
        yield next(_placed(turn, ways, only_after=False))


def for_the_second_pass(project: Project, turn: Turn, slots: Sequence[Slot]) -> Iterator[Fix]:
    paths = {slot.path for slot in slots}
    starts = (start for slot in slots[:1] for start in restarting_statements(project, turn.procedure, slot))
    for start in [start for start in starts if start.lineno < turn.use.lineno][-1:]:
        codes = [way.code for way in _once_more(project, turn, start, paths, paths)]
        yield inserted(turn.procedure, codes, turn.start, after=False)


def _restarts(project: Project, turn: Turn, slots: Sequence[Slot], alone: bool) -> list[list[Way]]:
    """The best way for each slot, then the second best. With `alone`, no way may restart anything else."""
    ways = [sorted(_ways(project, turn, slot, slots, alone), key=lambda way: not way.offered) for slot in slots]
    ranks = range(min(MOST_WAYS, max(map(len, ways), default=0)) if all(ways) else 0)
    return [[own[min(rank, len(own) - 1)] for own in ways] for rank in ranks]


def _ways(project: Project, turn: Turn, slot: Slot, slots: Sequence[Slot], alone: bool) -> Iterator[Way]:
    procedure, levels = turn.procedure, slot.levels[-1:] if alone else slot.levels
    resets = [function for function, _ in functions_that("reset", project, procedure, slot)]
    statements = restarting_statements(project, procedure, slot) if turn.loops else []
    first = next((s for s in reversed(statements) if s.lineno < turn.loops[0].lineno), None)
    objects = slot.paths([level for level in levels if slot.route[level].form == "object"])
    for call in (node for node in header(turn.use) if isinstance(node, ast.Call)):
        for given in (given for given in call.keywords if ast.unparse(given.value) in objects):
            yield Way(Code(ast.unparse(given)), True, first, (call, given.value))
    resets_more = levels != slot.levels or any(undoes_more(project, procedure, function, slot) for function in resets)
    if first and not (isinstance(first, ast.Expr) and resets_more):
        together = {path for other in slots for path in other.paths(levels)}
        yield from _once_more(project, turn, first, slot.paths(levels), together)
    calls = calls_that("reset", project, procedure, slot, {other.name for other in slots} if alone else None)
    yield from (Way(code, True) for code in calls)
    for level in (level for level in levels if level and slot.route[level].how == "attribute"):
        yield from _as_first_assigned(project, procedure, slot, level, resets)
    if alone and slot.route[-1].form == "list":
        entries = address(procedure, slot.route)
        yield Way(replace(entries, text=f"{entries.text}.clear()"), False)


def _once_more(project: Project, turn: Turn, statement: ast.stmt, own: set[str], together: set[str]) -> Iterator[Way]:
    """The statement, or if it also starts other things than those `together`, its part for `own`."""
    source, whole, pairs = turn.source, getattr(statement, "value", None), list[tuple[ast.expr, ast.expr | None]]()
    for target in [statement.target] if isinstance(statement, ast.AnnAssign) else getattr(statement, "targets", ()):
        parts = whole.elts[: len(getattr(target, "elts", ()))] if isinstance(whole, ast.Tuple) else ()
        pairs += zip_longest(target.elts, parts) if isinstance(target, ast.Tuple) else [(target, whole)]
    if not pairs:  # a call of a reset method
        yield Way(Code(source.text(statement)), True, statement)
    for target, value in (pair for pair in pairs if ast.unparse(pair[0]) in own):
        is_optional = isinstance(target, ast.Name) and is_constant(value, None)
        offered = is_optional or _makes_state(project, turn.procedure, value or whole)
        if all(ast.unparse(other) in together for other, _ in pairs):
            yield Way(Code(source.text(statement)), offered, statement)
        elif value:
            yield Way(Code(f"{source.text(target)} = {source.text(value)}"), offered)


def _makes_state(project: Project, procedure: Procedure, value: ast.expr | None) -> bool:
    """A function or class that exists for that, unlike a tensor's method or a layer."""
    if not isinstance(value, ast.Call) or (imported := procedure.source.imported_name(value.func)).startswith("torch"):
        return False
    is_own = project.possible_callees(procedure, value) or project.resolve(procedure.source, value.func)
    is_a_class = imported and last_name(value)[:1].isupper()
    return bool(is_own or is_a_class) or last_name(value).startswith(("init_", "reset_"))


def _as_first_assigned(
    project: Project, user: Procedure, slot: Slot, level: int, resets: list[Procedure]
) -> Iterator[Way]:
    """By the constructor, or by a reset method that takes arguments which the loop does not have."""
    cls, key = project.class_named(slot.route[level - 1].classes), str(slot.route[level].key)
    for method, value in project.attributes(cls).get(key, ()) if cls else ():
        giver = method.source.parents[value]
        if (method.name != "__init__" and method not in resets) or last_name(giver) == "append":
            continue
        owner, offered = address(user, slot.route[:level], key), bool(resets) or _makes_state(project, method, value)
        kept = {name: f"{owner.text}.{copy}" for name in free_names(value) if (copy := kept_as(project, method, name))}
        is_spelled = all(means_the_same(name, method, user) for name in free_names(value) - {*kept, "self"})
        # A buffer moves to the GPU with its network, and a new tensor from the same line would not.
        if is_spelled and (isinstance(value, ast.Constant) or not isinstance(giver, ast.Call)):
            text = substituted(method.source, value, kept | {"self": owner.text})
            yield Way(Code(f"{owner.text}.{key} = {text}", owner.headers), offered)
        elif level == len(slot.route) - 1:  # the run shows whether it started at zero
            yield Way(reassigned(user, slot, _zeros(user, method, value)), offered)


def _zeros(user: Procedure, method: Procedure, start: ast.expr) -> str:
    """State that starts as one number fits a batch of any size, and zeros like the last batch's would not."""
    sizes = start.args if isinstance(start, ast.Call) and last_name(start) == "zeros" else []
    if sizes and not any(map(free_names, sizes)):
        return f"{{}}.new_zeros({', '.join(map(method.source.text, sizes))})"
    return "torch.zeros_like({})" if "torch" in user.source.imports else "{0}.new_zeros({0}.shape)"


def _placed(turn: Turn, ways: Sequence[Way], only_after: bool) -> Iterator[Fix]:
    """Before the batch first, as an evaluation may come in between. Else at its block's end, below the logs."""
    source = turn.source
    in_the_turn = {node for statement in source.block_of(turn.start) for node in ast.walk(statement)}
    before = [] if only_after and turn.rest else [(turn.start, False)]
    for anchor, after in before + [(last, True) for last in turn.rest[-1:]]:
        found = list[Edit]()
        for way in {(way.statement, way.dropped): way for way in ways}.values():
            reads = _reads(turn, way.statement) if way.statement else []
            if way.dropped:
                found.append(edits.drop_argument(source, *way.dropped))
                found += [edits.remove(source, way.statement)] if way.statement and reads == [way.dropped[1]] else []
            elif way.statement:
                stays = after or not in_the_turn.issuperset(reads) or len(source.block_of(way.statement)) == 1
                found.append((edits.repeat if stays else edits.move)(source, way.statement, anchor, after))
        codes = [way.code for way in ways if not (way.statement or way.dropped)]
        yield Fix((*found, *inserted(turn.procedure, codes, anchor, after).edits))


def _reads(turn: Turn, statement: ast.stmt) -> list[ast.Name]:
    """Of the variables that the statement binds."""
    wanted = {name.id for inner in statements_in(statement) for name in bound(inner)}
    names = (node for name in wanted for node in mentions(turn.procedure, name))
    return [name for name in names if not is_store(name) and name.lineno > statement.lineno]
