"""How one file can name something that is defined elsewhere."""

import ast
import builtins
import itertools

from codemods.findings import Decline, Edit
from codemods.rewriting import edits
from codemods.source.file import Source
from codemods.source.outline import Function
from codemods.source.procedures import Procedure
from codemods.source.project import Project

NameWithImport = tuple[str, tuple[Edit, ...]]  # the name, and the edit that imports it


def known_as(source: Source, module: str, name: str) -> str:
    """The name by which the file already knows `module.name`. Empty if it would need a new import."""
    if any(isinstance(node, Function | ast.ClassDef) and node.name == name for node in source.tree.body):
        return name
    package, stem = module.split(".")[0], module.split(".")[-1]
    for alias, dotted in source.imports.items():
        *modules, last = dotted.split(".")
        if last == name and {package, stem} & set(modules):
            return alias
    for node in source.parents:
        if isinstance(node, ast.Attribute) and node.attr == name and source.imported_name(node).startswith(package):
            return source.text(node)
    return next((f"{alias}.{name}" for alias, dotted in source.imports.items() if dotted in (module, stem)), "")


def name_with_import(source: Source, module: str, name: str, whole_module: bool = False) -> NameWithImport:
    """How the file can refer to `module.name`. With `whole_module`, a new import is of the module, not the name."""
    if known := known_as(source, module, name):
        return known, ()
    imports = [node for node in source.tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    package, _, stem = module.rpartition(".")
    bound = stem if whole_module else name
    if not imports or module == "__main__" or any(getattr(node, "id", "") == bound for node in source.parents):
        raise Decline(f"{source.path.name} cannot import `{name}`")
    line = f"from {module} import {name}"
    if whole_module:
        line = f"from {package} import {stem}" if package else f"import {module}"
    top = module.split(".")[0]
    relatives = [node for node in imports if top in ast.unparse(node).replace(".", " ").split()]
    edit = edits.insert(source, (relatives or imports[-1:])[0], line, after=not relatives)
    return f"{stem}.{name}" if whole_module else name, (edit,)


def unused_name(procedure: Procedure, wanted: str) -> str:
    taken = {node.id for node in procedure.nodes if isinstance(node, ast.Name)}
    taken |= {*procedure.parameters, *procedure.source.imports}
    names = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def free_names(node: ast.AST) -> set[str]:
    names = [name for name in ast.walk(node) if isinstance(name, ast.Name)]
    own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return {name.id for name in names} - own - {a.arg for a in ast.walk(node) if isinstance(a, ast.arg)}


def locals_of(procedure: Procedure) -> set[str]:
    stored = (node.id for node in procedure.nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return set() if isinstance(procedure.node, ast.Module) else {*stored, *procedure.parameters}


def mentions(procedure: Procedure, name: str) -> list[ast.Name]:
    """Every use of the function's variable, also in nested functions that do not shadow it."""
    source = procedure.source
    inner = (Procedure(source, scope) for scope in source.scopes if procedure.node in source.ancestors(scope))
    scopes = [procedure, *(other for other in inner if name not in locals_of(other) or other.declares(name))]
    return [node for scope in scopes for node in scope.nodes if isinstance(node, ast.Name) and node.id == name]


def resolves_alike(name: str, here: Procedure, there: Procedure) -> bool:
    """Whether the name refers to the same thing in both functions, so that code can move between them."""
    if name in locals_of(here) | locals_of(there):
        return False
    imported = here.source.imports.get(name)
    if here.source is there.source or hasattr(builtins, name):
        return True
    return there.source.imports.get(name) in {imported or "", f"{here.source.path.stem}.{name}"}


def attribute_holding(project: Project, method: Procedure, variable: str) -> str:
    """The attribute that is only ever assigned this variable of the method. Empty if there is none."""
    attributes = project.attributes(method.owner).items() if method.owner else ()
    texts = ((key, [(where, ast.unparse(value)) for where, value in values]) for key, values in attributes)
    return next((key for key, values in texts if values == [(method, variable)]), "")


def substituted(source: Source, node: ast.expr, names: dict[str, str]) -> str:
    """The expression's text, with other texts in place of some variables."""
    tree = ast.parse(text := source.text(node), mode="eval")
    found = sorted((n.col_offset, n.id) for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id in names)
    data = text.encode()
    for column, name in reversed(found):
        data = data[:column] + names[name].encode() + data[column + len(name.encode()) :]
    return data.decode()


def is_tensor_test(source: Source) -> str:
    """The code that tests for a tensor in this file, with `{}` for the value."""
    function = known_as(source, "torch", "is_tensor")
    return f"{function}({{}})" if function else 'hasattr({}, "detach")'
