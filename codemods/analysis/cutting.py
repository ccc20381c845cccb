"""The ways to detach a slot between two batches, which leaves the graph within a batch whole."""

import ast
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from codemods import edits
from codemods.analysis.definitions import Loop
from codemods.analysis.keeping import detached_at, stores_of
from codemods.analysis.libraries import library_calls
from codemods.analysis.offers import own_calls
from codemods.analysis.project import Project
from codemods.analysis.routines import Routine, Site
from codemods.analysis.slots import Code, Slot, inserted, plain_text, reassigned, slots_of
from codemods.analysis.turns import Turn, first_use, turns_of
from codemods.findings import Edit
from codemods.nodes import last_name
from codemods.observations import Carrier, SecondBackward
from codemods.outline import Function

DETACH = "{}.detach()"
Edits = tuple[Edit, ...]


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


def cuts(project: Project, seen: SecondBackward, carriers: Sequence[Carrier]) -> Iterator[Edits]:
    """The best first."""
    if futile := futile_detaches(project, seen, carriers):
        yield tuple(map(_mended, futile))
    turns = turns_of(project, seen, carriers)
    with_loops: list[Edits] = []
    for turn in turns:
        slots = slots_of(project, turn.routine, turn.use, carriers)
        for codes in _statements(project, turn, slots):
            if (end := turn.end({str(slot.route[0].key) for slot in slots})) is not None:
                found = inserted(turn.routine, codes, end, after=True)
                if any(code.headers for code in codes):
                    with_loops.append(found)
                else:
                    yield found
    if turns and not _repeats_within(turns[0]):
        yield from _on_entry(project, seen, carriers)
    yield from with_loops
    for turn in turns[:1]:  # the function may return before the slot gets its new value
        if slots := slots_of(project, turn.routine, turn.use, carriers):
            codes = [_guarded(reassigned(turn.routine, slot, DETACH), slot) for slot in slots]
            yield inserted(turn.routine, codes, turn.start, after=False)
    if turns and not _repeats_within(turns[0]):
        yield from _at_the_stores(project, carriers)


def _at_the_stores(project: Project, carriers: Sequence[Carrier]) -> Iterator[Edits]:
    """For a slot that the loop cannot reach, such as another module's global, and that is filled once a batch."""
    stores = {store: carrier for carrier in carriers for store in stores_of(project, carrier)[:1]}
    around = (outer for store in stores for outer in store.routine.source.ancestors(store.statement))
    if stores and not any(isinstance(outer, Loop) for outer in around):
        yield tuple(edit for store, carrier in stores.items() for edit in detached_at(store, carrier))


def _statements(project: Project, turn: Turn, slots: list[Slot]) -> Iterator[list[Code]]:
    """The calls that a library or the project has for it, and then plain assignments."""
    routine = turn.routine
    calls = [[*library_calls(routine, slot, "detach"), *own_calls(project, routine, slot, "detach")] for slot in slots]
    for codes in zip_longest(*calls):
        yield [code or reassigned(routine, slot, DETACH) for code, slot in zip(codes, slots, strict=True)]
    if slots:
        yield [reassigned(routine, slot, DETACH) for slot in slots]


def _repeats_within(turn: Turn) -> bool:
    """Whether the network is called once for each time step, so that a cut inside it would end each sequence early."""
    repeating = Loop | ast.comprehension
    return any(isinstance(node, repeating) for node in ast.walk(turn.start))


def _guarded(code: Code, slot: Slot) -> Code:
    return Code(code.text, (*code.headers, f"if {code.text.split(' = ')[0]} is not None"), code.imports)


def _on_entry(project: Project, seen: SecondBackward, carriers: Sequence[Carrier]) -> Iterator[Edits]:
    """At the top of the layer's own method: one line then serves all its instances."""
    for site in first_use(project, seen, carriers)[-1:]:
        routine, owner = site.routine, site.routine.owner
        slots = slots_of(project, routine, site.statement, carriers)
        if not (owner and isinstance(routine.node, Function) and slots):
            return
        if not all(plain_text(slot.route).startswith("self.") for slot in slots):
            return
        codes = []
        for slot in slots:
            code, values = reassigned(routine, slot, DETACH), project.attributes(owner).get(slot.name, ())
            codes.append(_guarded(code, slot) if any(ast.unparse(value) == "None" for _, value in values) else code)
        yield inserted(routine, codes, routine.node.body[bool(ast.get_docstring(routine.node))], after=False)
