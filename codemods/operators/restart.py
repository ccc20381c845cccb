"""Give a slot its first value again: state in each batch, loss terms for each update, a cache in each step."""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from codemods.analysis.def_use import bound
from codemods.analysis.naming import attribute_holding, free_names, mentions, resolves_alike, substituted
from codemods.findings import Decline, Edit, Fix
from codemods.locate.batch_boundaries import BatchSpan, batch_spans
from codemods.locate.reset_methods import calls_for, functions_for, resets_other_state, restarting_statements
from codemods.locate.tensor_slots import CodeSnippet, TensorSlot, code_for_route, inserted, reassigned, slots_of
from codemods.rewriting import edits
from codemods.source.nodes import is_constant, is_store, last_name, statements_in
from codemods.source.outline import header
from codemods.source.procedures import Procedure
from codemods.source.project import Project
from verifier.record import OldTensor, Role, SecondBackward

MOST_OPTIONS = 3


class RestartOption(NamedTuple):
    code: CodeSnippet  # to insert, unless there is a statement or an argument
    is_provided: bool  # by a method, constructor or optional argument; not just an initial value
    statement: ast.stmt | None = None  # from before the loop, to run in each iteration
    dropped: tuple[ast.Call, ast.expr] | None = None  # an argument to leave out


def of_state(project: Project, seen: SecondBackward, old_tensors: Sequence[OldTensor]) -> tuple[list[Fix], str]:
    """The fixes that reset the state, and the program's own initializer, if any. Running statistics are left alone."""
    state, found = (
        [old for old in old_tensors if old.role is Role.STATE or not old.pooled],
        list[tuple[BatchSpan, list[RestartOption]]](),
    )
    for span in batch_spans(project, seen, old_tensors):
        with contextlib.suppress(Decline):
            found += [
                (span, options) for options in _restarts(project, span, slots_of(project, span, state), alone=False)
            ]
    provided = [(span, options) for span, options in found if all(option.is_provided for option in options)]
    fixes = (
        fix for span, options in (*provided, *found) for fix in _with_placements(span, options, span.is_intermittent)
    )
    return [replace(fix, meaning="restarted") for fix in fixes], provided[0][1][0].code.text if provided else ""


def of_terms(project: Project, span: BatchSpan, slots: Sequence[TensorSlot]) -> Iterator[Fix]:
    is_filled_earlier = any(slot.route[-1].form == "list" for slot in slots) and span.use not in span.key_statements
    for options in _restarts(project, span, slots, alone=True):
        yield from _with_placements(span, options, span.is_intermittent or is_filled_earlier)


def of_a_cache(project: Project, span: BatchSpan, old_tensor: OldTensor) -> Iterator[Fix]:
    for options in _restarts(project, span, slots_of(project, span, [old_tensor]), alone=True):
        yield next(_with_placements(span, options, only_after=False))


def for_the_second_pass(project: Project, span: BatchSpan, slots: Sequence[TensorSlot]) -> Iterator[Fix]:
    paths = {slot.path for slot in slots}
    starts = (start for slot in slots[:1] for start in restarting_statements(project, span.procedure, slot))
    for start in [start for start in starts if start.lineno < span.use.lineno][-1:]:
        codes = [option.code for option in _repeated(project, span, start, paths, paths)]
        yield inserted(span.procedure, codes, span.start, after=False)


def _restarts(project: Project, span: BatchSpan, slots: Sequence[TensorSlot], alone: bool) -> list[list[RestartOption]]:
    """The best option for each slot, then the second best. With `alone`, no option may restart anything else."""
    options = [
        sorted(_options(project, span, slot, slots, alone), key=lambda option: not option.is_provided) for slot in slots
    ]
    ranks = range(min(MOST_OPTIONS, max(map(len, options), default=0)) if all(options) else 0)
    return [[own[min(rank, len(own) - 1)] for own in options] for rank in ranks]


def _options(
    project: Project, span: BatchSpan, slot: TensorSlot, slots: Sequence[TensorSlot], alone: bool
) -> Iterator[RestartOption]:
    procedure, levels = span.procedure, slot.levels[-1:] if alone else slot.levels
    resets = [function for function, _ in functions_for("reset", project, procedure, slot)]
    statements = restarting_statements(project, procedure, slot) if span.loops else []
    first = next((s for s in reversed(statements) if s.lineno < span.loops[0].lineno), None)
    objects = slot.paths([level for level in levels if slot.route[level].form == "object"])
    for call in (node for node in header(span.use) if isinstance(node, ast.Call)):
        for given in (given for given in call.keywords if ast.unparse(given.value) in objects):
            yield RestartOption(CodeSnippet(ast.unparse(given)), True, first, (call, given.value))
    resets_more = levels != slot.levels or any(
        resets_other_state(project, procedure, function, slot) for function in resets
    )
    if first and not (isinstance(first, ast.Expr) and resets_more):
        together = {path for other in slots for path in other.paths(levels)}
        yield from _repeated(project, span, first, slot.paths(levels), together)
    calls = calls_for("reset", project, procedure, slot, {other.name for other in slots} if alone else None)
    yield from (RestartOption(code, True) for code in calls)
    for level in (level for level in levels if level and slot.route[level].how == "attribute"):
        yield from _as_first_assigned(project, procedure, slot, level, resets)
    if alone and slot.route[-1].form == "list":
        entries = code_for_route(procedure, slot.route)
        yield RestartOption(replace(entries, text=f"{entries.text}.clear()"), False)


def _repeated(
    project: Project, span: BatchSpan, statement: ast.stmt, own: set[str], together: set[str]
) -> Iterator[RestartOption]:
    """Repeats the statement, or only its part for `own` if it also assigns more than those `together`."""
    source, whole, pairs = span.source, getattr(statement, "value", None), list[tuple[ast.expr, ast.expr | None]]()
    for target in [statement.target] if isinstance(statement, ast.AnnAssign) else getattr(statement, "targets", ()):
        parts = whole.elts[: len(getattr(target, "elts", ()))] if isinstance(whole, ast.Tuple) else ()
        pairs += zip_longest(target.elts, parts) if isinstance(target, ast.Tuple) else [(target, whole)]
    if not pairs:  # a call of a reset method
        yield RestartOption(CodeSnippet(source.text(statement)), True, statement)
    for target, value in (pair for pair in pairs if ast.unparse(pair[0]) in own):
        is_optional = isinstance(target, ast.Name) and is_constant(value, None)
        is_provided = is_optional or _makes_state(project, span.procedure, value or whole)
        if all(ast.unparse(other) in together for other, _ in pairs):
            yield RestartOption(CodeSnippet(source.text(statement)), is_provided, statement)
        elif value:
            yield RestartOption(CodeSnippet(f"{source.text(target)} = {source.text(value)}"), is_provided)


def _makes_state(project: Project, procedure: Procedure, value: ast.expr | None) -> bool:
    """Whether the value is a call of a function or class that builds state, and not of torch or a layer."""
    if not isinstance(value, ast.Call) or (imported := procedure.source.imported_name(value.func)).startswith("torch"):
        return False
    is_own = project.possible_callees(procedure, value) or project.resolve(procedure.source, value.func)
    is_a_class = imported and last_name(value)[:1].isupper()
    return bool(is_own or is_a_class) or last_name(value).startswith(("init_", "reset_"))


def _as_first_assigned(
    project: Project, user: Procedure, slot: TensorSlot, level: int, resets: list[Procedure]
) -> Iterator[RestartOption]:
    """Assigns what the constructor does, or a reset method that the loop lacks the arguments to call."""
    cls, key = project.class_named(slot.route[level - 1].classes), str(slot.route[level].key)
    for method, value in project.attributes(cls).get(key, ()) if cls else ():
        giver = method.source.parents[value]
        if (method.name != "__init__" and method not in resets) or last_name(giver) == "append":
            continue
        owner, is_provided = (
            code_for_route(user, slot.route[:level], key),
            bool(resets) or _makes_state(project, method, value),
        )
        kept = {
            name: f"{owner.text}.{copy}"
            for name in free_names(value)
            if (copy := attribute_holding(project, method, name))
        }
        is_spelled = all(resolves_alike(name, method, user) for name in free_names(value) - {*kept, "self"})
        # A buffer moves to the GPU with its network, and a new tensor from the same line would not.
        if is_spelled and (isinstance(value, ast.Constant) or not isinstance(giver, ast.Call)):
            text = substituted(method.source, value, kept | {"self": owner.text})
            yield RestartOption(CodeSnippet(f"{owner.text}.{key} = {text}", owner.headers), is_provided)
        elif level == len(slot.route) - 1:  # the run shows whether it started at zero
            yield RestartOption(reassigned(user, slot, _zeros(user, method, value)), is_provided)


def _zeros(user: Procedure, method: Procedure, start: ast.expr) -> str:
    """The code for zero state. A start of fixed size broadcasts to any batch, and `zeros_like` would not."""
    sizes = start.args if isinstance(start, ast.Call) and last_name(start) == "zeros" else []
    if sizes and not any(map(free_names, sizes)):
        return f"{{}}.new_zeros({', '.join(map(method.source.text, sizes))})"
    return "torch.zeros_like({})" if "torch" in user.source.imports else "{0}.new_zeros({0}.shape)"


def _with_placements(span: BatchSpan, options: Sequence[RestartOption], only_after: bool) -> Iterator[Fix]:
    """Tries before the batch first, since an evaluation may come in between. Then at the block's end, below logs."""
    source = span.source
    in_the_batch = {node for statement in source.block_of(span.start) for node in ast.walk(statement)}
    before = [] if only_after and span.rest else [(span.start, False)]
    for anchor, after in before + [(last, True) for last in span.rest[-1:]]:
        found = list[Edit]()
        for option in {(option.statement, option.dropped): option for option in options}.values():
            reads = _reads(span, option.statement) if option.statement else []
            if option.dropped:
                found.append(edits.drop_argument(source, *option.dropped))
                found += (
                    [edits.remove(source, option.statement)]
                    if option.statement and reads == [option.dropped[1]]
                    else []
                )
            elif option.statement:
                stays = after or not in_the_batch.issuperset(reads) or len(source.block_of(option.statement)) == 1
                found.append((edits.repeat if stays else edits.move)(source, option.statement, anchor, after))
        codes = [option.code for option in options if not (option.statement or option.dropped)]
        yield Fix((*found, *inserted(span.procedure, codes, anchor, after).edits))


def _reads(span: BatchSpan, statement: ast.stmt) -> list[ast.Name]:
    """The later reads of the variables that the statement binds."""
    wanted = {name.id for inner in statements_in(statement) for name in bound(inner)}
    names = (node for name in wanted for node in mentions(span.procedure, name))
    return [name for name in names if not is_store(name) and name.lineno > statement.lineno]
