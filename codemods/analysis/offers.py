"""Finds the project's own functions that reset or detach a slot, and do nothing else."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from codemods.analysis.definitions import statements_in
from codemods.analysis.project import Project
from codemods.analysis.routines import Routine
from codemods.analysis.slots import Code, Slot, address, plain_text
from codemods.analysis.spelling import locals_of, spelled
from codemods.nodes import last_name
from codemods.outline import Function

HELPER_DEPTH = 3
CLEARS = {"clear", "detach_", "fill_", "zero_"}


def required_parameters(routine: Routine) -> list[str]:
    assert isinstance(routine.node, Function)
    arguments = routine.node.args
    positional = len(routine.parameters) - len(arguments.kwonlyargs)
    return routine.parameters[: max(0, positional - len(arguments.defaults))]


def _mentions(node: ast.AST, name: str) -> bool:
    return any(last_name(part) == name for part in ast.walk(node))


def _actions(project: Project, routine: Routine, name: str, depth: int = HELPER_DEPTH) -> set[str]:
    """What the function does to the slot: "reset" or "detach", and "other" for anything but tending state."""
    found: set[str] = set()
    for statement in (inner for outer in routine.node.body for inner in statements_in(outer)):
        match statement:
            case ast.Assign(targets=targets, value=value):
                if _mentions(value, "Parameter") or any(_mentions(target, "data") for target in targets):
                    found.add("other")
                elif any(_mentions(target, name) for target in targets):
                    found.add(_assignment(routine, statement, name))
            case ast.Delete(targets=targets) if any(_mentions(target, name) for target in targets):
                found.add("reset")
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=holder, attr=method))) if method in CLEARS:
                if last_name(holder) == name:  # `zero_` alone resets the values and keeps the graph
                    zeroes = method != "detach_" or _mentions(holder, "zero_") or _mentions(routine.node, "zero_")
                    found.add("reset" if zeroes else "detach")
            case ast.Expr(value=ast.Call() as call) if depth and (callees := project.possible_callees(routine, call)):
                for callee in (callee for callee in callees if callee != routine):
                    found |= _actions(project, callee, name, depth - 1)
            case ast.Expr(value=ast.Call()) | ast.AugAssign():
                found.add("other")
            case ast.Return(value=ast.expr() as value) if ast.unparse(value) not in ("self", "None"):
                found.add("other")
    return found - {""}


def _assignment(routine: Routine, statement: ast.Assign, name: str) -> str:
    target, value = statement.targets[0], statement.value
    if isinstance(target, ast.Name) and target.id in locals_of(routine) and not routine.declares(target.id):
        return ""
    if _mentions(value, "detach") and _mentions(value, name):
        return "detach"
    keeps = _mentions(value, name) and not any(_mentions(value, zeros) for zeros in ("zeros_like", "new_zeros"))
    return "other" if keeps or ast.unparse(value) in routine.parameters else "reset"


def tenders(project: Project, slot: Slot, action: str) -> Iterator[tuple[Routine, int]]:
    """Each function, with the step of the slot's route whose value it takes. The widest comes first."""
    wanted = {slot.name, *(str(step.key) for step in slot.route[1:] if step.form == "object")}
    networks = [index for index, step in enumerate(slot.route) if step.form == "network"]
    candidates = [(r, networks[0] if networks else 0) for r in project.routines() if r.name and not r.owner]
    for index, step in enumerate(slot.route[:-1]):
        cls = project.class_named(step.classes)
        methods = project.methods(cls) if cls else ()
        candidates += [(method, index) for method in methods if not method.name.startswith("__")]
    for routine, index in candidates:
        if any(_actions(project, routine, name) == {action} for name in wanted):
            yield routine, index


def undoes_more(project: Project, tender: Routine, slot: Slot) -> bool:
    """Whether it also sets something that the program changes apart from the state, such as a schedule."""

    def stored(routine: Routine) -> set[str]:
        return {n.attr for n in routine.nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}

    others = (stored(routine) for routine in project.routines() if routine.name not in ("__init__", "forward"))
    return any(found & stored(tender) and slot.name not in found for found in others)


def _tends_only(routine: Routine, names: set[str]) -> bool:
    touched = {node.attr for node in routine.nodes if isinstance(node, ast.Attribute)}
    return touched <= names | CLEARS


def own_calls(
    project: Project, routine: Routine, slot: Slot, action: str, allowed: set[str] | None = None
) -> Iterator[Code]:
    """With `allowed`, only of functions that leave all other attributes alone."""
    for tender, index in tenders(project, slot, action):
        if undoes_more(project, tender, slot) or (allowed is not None and not _tends_only(tender, allowed)):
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
