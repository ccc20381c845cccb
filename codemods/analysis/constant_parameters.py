"""What the source shows about parameters that are declared constant."""

import ast
from collections.abc import Iterator

from codemods.analysis.def_use import reaching
from codemods.analysis.stores import conditions_of
from codemods.source import torch_facts as facts
from codemods.source.file import Source
from codemods.source.nodes import is_constant, keyword, last_name
from codemods.source.procedures import Class, Site, attribute_of_self
from codemods.source.project import Project, cached_across_files
from codemods.torch_usage.layer_types import parameter_declaration


def _switches(project: Project) -> Iterator[tuple[Source, ast.Attribute]]:
    """Each `x.requires_grad = ...` and `x.requires_grad_(...)`."""
    for name in ("requires_grad", "requires_grad_"):
        for procedure, node in project.nodes_named(name, ast.Attribute):
            if name.endswith("_") or isinstance(node.ctx, ast.Store):
                yield procedure.source, node


@cached_across_files
def _switched_names(project: Project) -> set[str]:
    return {last_name(switch.value) for _, switch in _switches(project)}


def is_declared_constant(project: Project, owner: Class, name: str, store: Site) -> bool:
    """Whether `requires_grad` is False, or a flag that is false at the store, and no line changes it later."""
    flag = _flag(project, owner, name)
    return flag is not None and name not in _switched_names(project) and _is_false_at(project, owner, flag, store)


def setting_that_trains(project: Project, name: str, store: Site) -> str:
    """The constructor setting that makes the parameter trainable, if the store also runs when that is on."""
    owner = store.procedure.owner
    flag = owner and _flag(project, owner, name)
    if not (owner and flag) or isinstance(flag, ast.Constant) or _is_false_at(project, owner, flag, store):
        return ""
    return ast.unparse(flag)


def _flag(project: Project, owner: Class, name: str) -> ast.expr | None:
    declaration = parameter_declaration(project, owner, name)
    return declaration and keyword(declaration, "requires_grad", 1)


def _is_false_at(project: Project, owner: Class, flag: ast.expr, store: Site) -> bool:
    attributes = project.attributes(owner).items()
    copies = {key for key, values in attributes if any(ast.dump(value) == ast.dump(flag) for _, value in values)}
    return is_constant(flag, False) or any(f"not {copy}" in conditions_of(store) for copy in {last_name(flag), *copies})


@cached_across_files
def unfreezes_selectively(project: Project) -> bool:
    """Whether some line unfreezes one layer or some parameters, and so may mean to train a constant."""
    for source, switch in _switches(project):
        statement = source.statement_of(switch)
        if any(is_constant(node, False) for node in ast.walk(statement)):
            continue
        if not isinstance(switch.value, ast.Name):
            return True
        parent = source.parents[statement]
        over_a_part = isinstance(parent, ast.For) and ast.unparse(parent.iter).count(".") != 1
        if over_a_part or (isinstance(parent, ast.If) and isinstance(source.parents[parent], ast.For)):
            return True
    return False


def is_made_only_of(source: Source, node: ast.AST, constants: list[str], seen: tuple[ast.stmt, ...] = ()) -> bool:
    """Whether nothing but these attributes of `self`, literals and new tensors goes into the expression."""
    parts = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr | ast.keyword)]
    match node:
        case ast.Attribute() | ast.Call() if last_name(node) in facts.METADATA | facts.WITHOUT_GRAPH:
            return True
        case ast.Attribute():
            return attribute_of_self(node) in constants
        case ast.Name(id=name):
            definitions = reaching(source, source.statement_of(node), name)
            return bool(definitions) and all(
                isinstance(d, ast.Assign) and d not in seen and is_made_only_of(source, d.value, constants, (*seen, d))
                for d in definitions
            )
        case ast.Call(func=function) if source.imported_name(function).startswith(("torch.", "einops.")):
            parts.remove(function)
        case ast.Call(func=ast.Attribute(value=receiver) as function):
            parts[parts.index(function)] = receiver
    return all(is_made_only_of(source, part, constants, seen) for part in parts)
