"""Detach a slot between two batches, which leaves the graph within a batch whole."""

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from codemods import edits
from codemods.analysis.definitions import Loop
from codemods.analysis.libraries import library_calls
from codemods.analysis.offers import own_calls
from codemods.analysis.project import Project
from codemods.analysis.routines import Routine, Site
from codemods.analysis.slots import Code, Slot, inserted, reassigned, slot_in, slots_of
from codemods.analysis.turns import Turn, first_use, turns_of
from codemods.findings import Edit, Edits
from codemods.nodes import last_name
from codemods.observations import Carrier, Role, SecondBackward
from codemods.operators.detach import DETACH, where_used


def futile_detaches(project: Project, seen: SecondBackward, carriers: Sequence[Carrier]) -> list[Site]:
    """Statements on the batch's way that detach the state, and drop the result."""
    held = {name for carrier in carriers for holder in carrier.holders for name in holder.names}
    owners = {project.class_named(step.classes) for c in carriers for holder in c.holders for step in holder.route}
    routines = [site.routine for site in first_use(project, seen, carriers)]
    routines += [method for owner in owners if owner for method in project.methods(owner)]
    found = []
    for routine in dict.fromkeys(routines):
        for statement in routine.nodes:
            match statement:
                case ast.Expr(value=ast.Call(func=ast.Attribute(value=tensor, attr="detach"))):
                    if last_name(tensor) in held or _is_member(routine, statement, tensor):
                        found.append(Site(routine, statement))
    return found


def _is_member(routine: Routine, statement: ast.stmt, tensor: ast.expr) -> bool:
    loop = routine.source.parents[statement]
    return isinstance(loop, ast.For) and ast.unparse(loop.target) == ast.unparse(tensor)


def _mended(site: Site) -> Edit:
    call = site.statement.value  # type: ignore[attr-defined]
    tensor = call.func.value
    if isinstance(tensor, ast.Subscript) or _is_member(site.routine, site.statement, tensor):
        return edits.rename_method(site.source, call, "detach_")
    assert isinstance(site.statement, ast.Expr)
    return edits.assign(site.source, site.statement, site.source.text(tensor))


def forgotten_detaches(project: Project, seen: SecondBackward, carriers: Sequence[Carrier]) -> Iterator[Edits]:
    """Where the program detaches another attribute of the same object between the batches, this one joins it."""
    slots = [slot_in(holder.route) for carrier in carriers for holder in carrier.holders]
    names = dict.fromkeys(slot.name for slot in slots if slot.route[-1].how == "attribute")
    owners = filter(None, (project.class_named(slot.route[-2].classes) for slot in slots if slot.route[1:]))
    forward = {site.routine for carrier in carriers for site in project.sites(carrier.made)}
    for method in dict.fromkeys(method for owner in owners for method in project.methods(owner)):
        for statement in (
            s for s in method.statements if method not in forward and seen.coverage.runs(method.source, s)
        ):
            match statement:
                case ast.Expr(value=call) | ast.Assign(value=call) if last_name(call) in ("detach", "detach_"):
                    other = last_name(getattr(getattr(call, "func", None), "value", call))
                    lines = [re.sub(rf"\.{other}\b", f".{name}", method.source.text(statement)) for name in names]
                    if lines and other not in names:
                        yield (edits.insert(method.source, statement, "\n".join(lines), after=True),)


def cuts(project: Project, seen: SecondBackward, carriers: Sequence[Carrier]) -> Iterator[Edits]:
    """The best first: at the author's own attempt, then after the batch, then where the next batch takes it up."""
    yield from filter(None, [tuple(map(_mended, futile_detaches(project, seen, carriers)))])
    yield from forgotten_detaches(project, seen, carriers)
    turns, after_the_batch = turns_of(project, seen, carriers), list[tuple[bool, Edits]]()
    for turn in turns:
        slots = slots_of(project, turn.routine, turn.use, carriers)
        if (end := turn.end({str(slot.route[0].key) for slot in slots})) is not None:
            for codes in _statements(project, turn, slots):
                has_loops = any(code.headers for code in codes)
                after_the_batch.append((has_loops, inserted(turn.routine, codes, end, after=True)))
    # One line in a layer serves all its instances, unless it is called for each time step.
    is_a_reset = all(carrier.is_overwritten for carrier in carriers)
    repeats = not is_a_reset and any(
        isinstance(n, Loop | ast.comprehension) for t in turns[:1] for n in ast.walk(t.start)
    )
    at_the_use = [] if repeats else list(_at_the_first_use(project, carriers))
    is_the_layers_job = is_a_reset or not any(carrier.role is Role.STATE for carrier in carriers)
    yield from at_the_use if is_the_layers_job else ()
    yield from (found for has_loops, found in after_the_batch if not has_loops)
    yield from () if is_the_layers_job else at_the_use
    yield from (found for has_loops, found in after_the_batch if has_loops)
    for turn in turns[:1]:  # the function may return before the slot gets its new value
        if slots := slots_of(project, turn.routine, turn.use, carriers):
            codes = [_guarded(reassigned(turn.routine, slot, DETACH)) for slot in slots]
            yield inserted(turn.routine, codes, turn.start, after=False)


def _at_the_first_use(project: Project, carriers: Sequence[Carrier]) -> Iterator[Edits]:
    """The first batch may find no tensor there."""
    for is_guarded in (False, True):
        parts = [where_used(project, c, c.used, innermost=True, is_guarded=is_guarded) for c in carriers]
        yield from [tuple({id(edit): edit for part in parts for edit in part}.values())] * all(parts)


def _statements(project: Project, turn: Turn, slots: list[Slot]) -> Iterator[list[Code]]:
    """The calls that a library or the project has for it, and then plain assignments."""
    routine = turn.routine
    calls = [[*library_calls(routine, slot, "detach"), *own_calls(project, routine, slot, "detach")] for slot in slots]
    for codes in zip_longest(*calls):
        yield [code or reassigned(routine, slot, DETACH) for code, slot in zip(codes, slots, strict=True)]
    if slots:
        yield [reassigned(routine, slot, DETACH) for slot in slots]


def _guarded(code: Code) -> Code:
    return Code(code.text, (*code.headers, f"if {code.text.split(' = ')[0]} is not None"), code.imports)
