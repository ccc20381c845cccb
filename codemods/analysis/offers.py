"""Finds the project's own functions that reset or detach a slot."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from codemods.analysis.passes import calls_backward
from codemods.analysis.project import Project
from codemods.analysis.routines import Routine, routines_in
from codemods.analysis.slots import Code, Slot, address, plain_text
from codemods.analysis.spelling import spelled
from codemods.nodes import last_name
from codemods.outline import Function

HELPER_DEPTH = 2
CLEARS = {"clear", "detach_", "fill_", "zero_"}


def required_parameters(routine: Routine) -> list[str]:
    assert isinstance(routine.node, Function)
    arguments = routine.node.args
    positional = len(routine.parameters) - len(arguments.kwonlyargs)
    return routine.parameters[: max(0, positional - len(arguments.defaults))]


def _tends(project: Project, routine: Routine, names: set[str], depth: int = HELPER_DEPTH) -> set[str]:
    """Whether the function would "reset", "detach" or "update" one of them, itself or by a helper."""
    found = set()
    for statement in (s for s in routine.statements if isinstance(s, ast.Assign | ast.Delete | ast.Expr)):
        words = set(map(last_name, ast.walk(statement)))
        changed = {last_name(n) for n in ast.walk(statement) if not isinstance(getattr(n, "ctx", ast.Load()), ast.Load)}
        if names & (words if words & CLEARS else changed):
            value = set(map(last_name, ast.walk(statement.value))) if isinstance(statement, ast.Assign) else set()
            goes_on = value & names and not value & {"new_zeros", "zeros_like"}
            is_a_detach = words & {"detach", "detach_"} and "zero_" not in words
            found.add("detach" if is_a_detach else "update" if goes_on else "reset")
        call = statement.value if isinstance(statement, ast.Expr) else None
        for helper in project.possible_callees(routine, call) if depth and isinstance(call, ast.Call) else ():
            found |= _tends(project, helper, names, depth - 1)
    return found


def _routines_near(project: Project, user: Routine, slot: Slot) -> list[Routine]:
    """Those in the user's file, and in the files of the classes that hold the slot."""
    classes = filter(None, (project.class_named(step.classes) for step in slot.route))
    sources = dict.fromkeys([user.source, *(base.source for cls in classes for base in project.lineage(cls))])
    names = (ast.Name(name) for name in user.source.imports)
    imported = [found for name in names if isinstance(found := project.resolve(user.source, name), Routine)]
    return list(dict.fromkeys([*(routine for source in sources for routine in routines_in(source)), *imported]))


def tenders(project: Project, user: Routine, slot: Slot, action: str) -> Iterator[tuple[Routine, int]]:
    """Each function, with the step of the slot's route whose value it takes. The widest comes first."""
    wanted = {slot.name, *(str(step.key) for step in slot.route[1:] if step.form == "object")}
    networks = [index for index, step in enumerate(slot.route) if step.form == "network"]
    candidates = [
        (r, networks[0] if networks else 0) for r in _routines_near(project, user, slot) if r.name and not r.owner
    ]
    for index, step in enumerate(slot.route[:-1]):
        cls = project.class_named(step.classes)
        methods = project.methods(cls) if cls else ()
        candidates += [(method, index) for method in methods if not method.name.startswith("__")]
    for routine, index in candidates:
        gives_nothing = all(
            ast.unparse(n) in ("return", "return self") for n in routine.nodes if isinstance(n, ast.Return)
        )
        if gives_nothing and not calls_backward(routine.text) and _tends(project, routine, wanted) == {action}:
            yield routine, index


def undoes_more(project: Project, user: Routine, tender: Routine, slot: Slot) -> bool:
    """Whether it also sets something that the program changes apart from the state, such as a schedule."""

    def stored(routine: Routine) -> set[str]:
        return {n.attr for n in routine.nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}

    others = (
        stored(routine)
        for routine in _routines_near(project, user, slot)
        if routine.name not in ("__init__", "forward")
    )
    return any(found & stored(tender) and slot.name not in found for found in others)


def _tends_only(routine: Routine, names: set[str]) -> bool:
    touched = {node.attr for node in routine.nodes if isinstance(node, ast.Attribute)}
    return touched <= names | CLEARS


def own_calls(
    project: Project, routine: Routine, slot: Slot, action: str, allowed: set[str] | None = None
) -> Iterator[Code]:
    """With `allowed`, only of functions that leave all other attributes alone."""
    for tender, index in tenders(project, routine, slot, action):
        if undoes_more(project, routine, tender, slot) or (allowed is not None and not _tends_only(tender, allowed)):
            continue
        needed, route = required_parameters(tender), slot.route[: index + 1]
        if tender.owner and not needed:
            owner = address(routine, route, marker=tender.name)
            yield replace(owner, text=f"{owner.text}.{tender.name}()")
        elif not tender.owner and len(needed) == (len(slot.route) > 1) and plain_text(route):
            modules = (dotted.rpartition(".")[0] for step in slot.route for dotted in step.classes)
            stem = tender.source.path.stem
            name, imports = spelled(routine.source, next((m for m in modules if m.endswith(stem)), stem), tender.name)
            yield Code(f"{name}({plain_text(route) if needed else ''})", imports=imports)
