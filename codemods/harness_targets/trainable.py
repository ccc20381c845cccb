"""What a harness could be built around: the project's modules, and whatever holds or calls a line."""

import ast
from collections.abc import Iterator
from pathlib import Path

from codemods.analysis.attribute_resets import reset_names
from codemods.analysis.call_graph import CALLER_DEPTH, calls_to
from codemods.analysis.stores import stores_in
from codemods.analysis.training_scripts import trains_when_imported
from codemods.source.file import Source
from codemods.source.nodes import is_constant, keyword, last_line, last_name
from codemods.source.outline import Function
from codemods.source.procedures import Class, Procedure
from codemods.source.project import Project, cached_per_project
from codemods.source.torch_facts import is_in_place
from verifier.record import Place

Definition = Class | Procedure
FunctionName = tuple[Path, str, str]  # file, class and function: unlike a line, it survives edits


def name_of(definition: Definition) -> str:
    return definition.node.name if isinstance(definition, Class) else definition.name


def _is_importable(source: Source, node: ast.AST) -> bool:
    nested = any(isinstance(outer, Function | ast.ClassDef) for outer in source.ancestors(node))
    return not nested and not source.notebook and not source.is_test_or_setup


def _is_layer(project: Project, cls: Class) -> bool:
    bases = (known.source.imported_name(base) for known in project.lineage(cls) for base in known.node.bases)
    return bool(cls.node.bases) and (project.is_network(cls) or any(base.startswith("torch.nn.") for base in bases))


def _is_function(project: Project, cls: Class) -> bool:
    return any(last_name(base) == "Function" for known in project.lineage(cls) for base in known.node.bases)


@cached_per_project
def modules(project: Project) -> list[Class]:
    """The project's importable `nn.Module` classes, in source order, so that a part comes before its users."""
    nodes = ((source, node) for source in project.sources.values() for node in source.nodes_in(source.tree))
    classes = (Class(s, node) for s, node in nodes if isinstance(node, ast.ClassDef) and _is_importable(s, node))
    return [cls for cls in classes if _is_layer(project, cls) and not _is_function(project, cls)]


@cached_per_project
def _functions_by_line(project: Project, source: Source) -> dict[int, Procedure]:
    """The outermost function at each line, since a closure cannot be called alone."""
    functions = (scope for scope in reversed(source.scopes) if isinstance(scope, Function))
    return {line: Procedure(source, node) for node in functions for line in range(node.lineno, last_line(node) + 1)}


def procedure_at(project: Project, path: Path, line: int) -> Procedure | None:
    return _functions_by_line(project, project.sources[path]).get(line) if path in project.sources else None


def function_at(project: Project, path: Path, line: int) -> FunctionName | None:
    procedure = procedure_at(project, path, line)
    return (path, procedure.owner.node.name if procedure.owner else "", procedure.name) if procedure else None


def definition_of(procedure: Procedure) -> Definition | None:
    found = procedure.owner or procedure
    return found if procedure.name and _is_importable(found.source, found.node) else None


def users(project: Project, definition: Definition) -> list[Definition]:
    """The modules that build, extend or call the definition, directly or not. The nearest come first."""
    found, newest = {definition: None}, [definition]
    for _ in range(CALLER_DEPTH):
        named = (user for known in newest for user in _direct_users(project, name_of(known)))
        newest = [user for user in dict.fromkeys(named) if user not in found]
        found |= dict.fromkeys(newest)
    layers = set(modules(project))
    return [user for user in [*found][1:] if user in layers]


@cached_per_project
def _direct_users(project: Project, name: str) -> list[Definition]:
    bases = ((cls, base) for cls in modules(project) for base in cls.node.bases)
    subclasses = (cls for cls, base in bases if isinstance(base, ast.Name | ast.Attribute) and last_name(base) == name)
    readers = (definition_of(procedure) for procedure, _ in project.nodes_named(name, (ast.Name, ast.Attribute)))
    return [*subclasses, *filter(None, readers)]


def is_for_outside_use(project: Project, procedure: Procedure) -> bool:
    """Whether it is a public function that nothing in the project calls, so that no module's harness runs it."""
    callers = (caller for caller, _ in calls_to(project, procedure) if not caller.source.is_test_or_setup)
    return not procedure.owner and not procedure.name.startswith("_") and not any(callers)


def writing_lines(project: Project, cls: Class) -> list[Place]:
    """The statements of the class that write in place, store a value, or build an in-place layer."""
    found = []
    for method in project.methods(cls):
        nodes: list[ast.AST] = [node for node in method.nodes if isinstance(node, ast.Call) and _has_the_flag(node)]
        if method.name != "__init__":
            nodes += [*(store.statement for store in stores_in(project, method)), *filter(_writes, method.nodes)]
        found += [method.source.place(method.source.statement_of(node)) for node in nodes]
    return found


def _has_the_flag(call: ast.Call) -> bool:
    return is_constant(keyword(call, "inplace"), True)


def _writes(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return is_in_place(last_name(node)) or keyword(node, "out") is not None
    return isinstance(node, ast.AugAssign) or (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))


def resetting_functions(project: Project) -> Iterator[tuple[Procedure, set[str]]]:
    """The functions of one argument that set or clear attributes and do not train, each with those attributes."""
    for procedure in (
        proc for proc in project.procedures() if definition_of(proc) == proc and len(proc.required_parameters) == 1
    ):
        trains = any(getattr(node, "attr", "") == "backward" for node in procedure.nodes)
        if (names := reset_names(procedure)) and not trains and not trains_when_imported(project, procedure.source):
            yield procedure, names
