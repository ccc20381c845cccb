"""Finds existing code that resets or detaches a slot: a library's calls, a project's functions, a loop's lines."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from codemods.analysis.attribute_resets import RESETTING_METHODS, effect_on, reset_names
from codemods.analysis.naming import name_with_import
from codemods.locate.tensor_slots import CodeSnippet, TensorSlot, code_for_route, plain_text
from codemods.source.nodes import is_store, last_name, paths_in
from codemods.source.procedures import Procedure, procedures_in
from codemods.source.project import Project
from codemods.source.torch_facts import is_in_place
from codemods.torch_usage.backward_calls import calls_backward
from verifier.record import OldTensor

# By package and action: the function that takes a network, and one neuron's method for those that the function misses.
LIBRARIES = {
    "sinabs": {"reset": ("reset_states", "reset_states"), "detach": ("zero_grad", "zero_grad")},
    "snntorch": {"reset": ("reset_hidden", "reset_mem"), "detach": ("detach_hidden", "")},
    "spikingjelly": {"reset": ("reset_net", "reset"), "detach": ("detach_net", "detach")},
}


def is_a_neuron(old_tensor: OldTensor) -> bool:
    classes = (name for holder in old_tensor.holders for step in holder.route for name in step.classes)
    return any(name.split(".")[0] in LIBRARIES for name in classes)


def calls_for(
    action: str, project: Project, user: Procedure, slot: TensorSlot, only: set[str] | None = None
) -> Iterator[CodeSnippet]:
    """The calls that "reset" or "detach" the slot. With `only`, they must leave all other attributes alone."""
    yield from _of_a_library(action, user, slot)
    for function, index in functions_for(action, project, user, slot):
        parts = function, *project.helpers(function, function.node)
        changes_others = only is not None and not all(reset_names(part) <= only for part in parts)
        if (
            changes_others
            or resets_other_state(project, user, function, slot)
            or any(_calls_unknown_code(project, p) for p in parts)
        ):
            continue
        needed, route = function.required_parameters, slot.route[: index + 1]
        if function.owner and not needed:
            owner = code_for_route(user, route, marker=function.name)
            yield replace(owner, text=f"{owner.text}.{function.name}()")
        elif not function.owner and len(needed) == (len(slot.route) > 1) and plain_text(route):
            modules = (dotted.rpartition(".")[0] for step in slot.route for dotted in step.classes)
            stem = function.source.path.stem
            name, imports = name_with_import(
                user.source, next((m for m in modules if m.endswith(stem)), stem), function.name
            )
            yield CodeSnippet(f"{name}({plain_text(route) if needed else ''})", imports=imports)


def _of_a_library(action: str, user: Procedure, slot: TensorSlot) -> Iterator[CodeSnippet]:
    classes = (name.split(".") for index in slot.networks[-1:] for name in slot.route[index].classes)
    for package, *inner, neuron in [parts for parts in classes if parts[0] in LIBRARIES][:1]:
        function, method = LIBRARIES[package][action]
        if package == "snntorch":  # `utils.reset` misses nested neurons
            name, imports = name_with_import(user.source, package, neuron, whole_module=True)
            yield CodeSnippet(f"{name}.{function}()", imports=imports)
        elif network := plain_text(slot.route[: slot.networks[0] + 1]):
            module = f"{package}.{inner[0]}.functional" if package == "spikingjelly" else package
            name, imports = name_with_import(user.source, module, function, whole_module=True)
            yield CodeSnippet(f"{name}({network})", imports=imports)
        if method:
            layer = code_for_route(user, slot.route[: slot.networks[-1] + 1], marker=slot.name)
            yield replace(layer, text=f"{layer.text}.{method}()")


def functions_for(action: str, project: Project, user: Procedure, slot: TensorSlot) -> Iterator[tuple[Procedure, int]]:
    """The functions that do so, each with the index of the route's step that it takes. The widest comes first."""
    wanted = {slot.name, *(str(step.key) for step in slot.route[1:] if step.form == "object")}
    found = [
        (proc, min(slot.networks, default=0))
        for proc in _procedures_near(project, user, slot)
        if proc.name and not proc.owner
    ]
    for index, step in enumerate(slot.route[:-1]):
        cls = project.class_named(step.classes)
        found += [(method, index) for method in (project.methods(cls) if cls else ()) if method.name[:2] != "__"]
    for procedure, index in found:
        results = {ast.unparse(statement) for statement in procedure.statements if isinstance(statement, ast.Return)}
        if results <= {"return", "return self"} and not calls_backward(procedure.text):
            parts = (procedure, *project.helpers(procedure, procedure.node))
            if {effect_on(statement, wanted) for part in parts for statement in part.statements} - {""} == {action}:
                yield procedure, index


def _procedures_near(project: Project, user: Procedure, slot: TensorSlot) -> list[Procedure]:
    """The functions in the user's file and its imports, and in the files of the classes that hold the slot."""
    classes = filter(None, (project.class_named(step.classes) for step in slot.route))
    sources = dict.fromkeys([user.source, *(base.source for cls in classes for base in project.lineage(cls))])
    names = (ast.Name(name) for name in user.source.imports)
    imported = [found for name in names if isinstance(found := project.resolve(user.source, name), Procedure)]
    return list(dict.fromkeys([*(procedure for source in sources for procedure in procedures_in(source)), *imported]))


def _calls_unknown_code(project: Project, procedure: Procedure) -> bool:
    """Whether it may have a side effect that a run does not compare, such as saving a checkpoint."""
    calls = (s.value for s in procedure.statements if isinstance(s, ast.Expr) and isinstance(s.value, ast.Call))
    others = (call for call in calls if last_name(call) not in RESETTING_METHODS and not is_in_place(last_name(call)))
    return not all(project.possible_callees(procedure, call) for call in others)


def resets_other_state(project: Project, user: Procedure, function: Procedure, slot: TensorSlot) -> bool:
    """Whether the function also sets something that changes apart from the state, such as a schedule."""
    others = (
        reset_names(proc) for proc in _procedures_near(project, user, slot) if proc.name not in ("__init__", "forward")
    )
    return any(found & reset_names(function) and slot.name not in found for found in others)


def restarting_statements(project: Project, procedure: Procedure, slot: TensorSlot) -> list[ast.stmt]:
    """The function's statements that give the slot a value which does not depend on the old one."""
    texts = slot.paths(slot.levels)
    resets = {function.name for function, _ in functions_for("reset", project, procedure, slot)}

    def restarts(statement: ast.stmt) -> bool:
        parts = paths_in(statement)
        owners = {getattr(part, "value", None) for part in filter(is_store, parts)}
        own = {is_store(part) for part in parts if part not in owners and ast.unparse(part) in texts}
        is_a_call = isinstance(statement, ast.Expr) and last_name(statement.value) in resets
        return is_a_call or (isinstance(statement, ast.Assign | ast.AnnAssign) and own == {True})

    return list(filter(restarts, procedure.statements))
