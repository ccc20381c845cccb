"""Finds the code that resets or detaches an attribute. Scans, edits and harnesses all ask here."""

import ast
import re
from collections.abc import Collection, Iterator

from codemods.analysis.call_graph import MOST_SEARCHED, importers
from codemods.source.nodes import is_store, last_name
from codemods.source.procedures import Procedure, attribute_of_self, procedures_in
from codemods.source.project import Project, cached_across_files

EMPTYING_METHODS = frozenset({"clear", "fill_", "zero_"})
RESETTING_METHODS = EMPTYING_METHODS | {"detach_"}


def reset_targets(
    procedure: Procedure, methods: Collection[str] = RESETTING_METHODS, with_arguments: bool = False
) -> Iterator[ast.expr]:
    """The attributes that the function assigns or deletes, and whatever it calls one of the methods on.

    With `with_arguments`, the arguments of such a call count too, as in `torch.zero_(self.state)`.
    """
    for node in procedure.nodes:
        if isinstance(node, ast.Attribute):
            if is_store(node):
                yield node
            if node.attr in methods:
                yield node.value
        elif with_arguments and isinstance(node, ast.Call) and last_name(node) in methods:
            yield from node.args


def reset_names(procedure: Procedure) -> set[str]:
    return set(map(last_name, reset_targets(procedure)))


def effect_on(statement: ast.stmt, names: set[str]) -> str:
    """Whether the statement would "reset", "detach" or "update" one of these attributes. Empty if it does none."""
    nodes = list(ast.walk(statement)) if isinstance(statement, ast.Assign | ast.Delete | ast.Expr) else []
    words = set(map(last_name, nodes))
    if names.isdisjoint(words if words & RESETTING_METHODS else map(last_name, filter(is_store, nodes))):
        return ""
    if words & {"detach", "detach_"} and "zero_" not in words:
        return "detach"
    value = set(map(last_name, ast.walk(statement.value))) if isinstance(statement, ast.Assign) else set()
    return "update" if value & names and not value & {"new_zeros", "zeros_like"} else "reset"


@cached_across_files
def is_detached_anywhere(project: Project, name: str) -> bool:
    """Goes by the text of each line, because a scan cannot afford to walk every file."""
    held = rf"\.{re.escape(name)}\b"
    detach = re.compile(rf"{held}\.detach_\(|{held}.*=.*({held}.*\.detach\(|{held}\.data\b)")
    sources = project.sources.mentioning(name, f".{name}")
    return any(detach.search(line) for source in sources for line in source.lines if name in line)


def is_reset_elsewhere(project: Project, storer: Procedure, store: ast.AST, name: str) -> bool:
    """Whether another line than `store` resets `self.name`. Constructors and lazy initialisation do not count."""
    if not (owner := storer.owner):
        return False
    if any("setattr(" in method.text and method != storer for method in project.methods(owner)):
        return True
    files = [owner.source, *importers(project, owner.source, owner.node.name, MOST_SEARCHED)]
    procedures = (procedure for file in files for procedure in procedures_in(file) if procedure.mentions(f".{name}"))
    in_subclasses = (other for other in procedures if other.owner and owner in project.lineage(other.owner))
    for procedure in dict.fromkeys([*project.methods(owner), *in_subclasses]):
        for node in _resets_of(procedure, name):
            if procedure == storer:
                tests = procedure.source.tests_around(node)
                if tests and not _only_asks_about(tests[0], name) and procedure.source.statement_of(node) is not store:
                    return True
            elif not _is_unused_reset(project, procedure):
                return True
    return _is_reset_from_outside(project, name)


def _resets_of(procedure: Procedure, name: str) -> list[ast.Attribute]:
    if procedure.name == "__init__" or not procedure.mentions(f".{name}"):
        return []
    targets = reset_targets(procedure, EMPTYING_METHODS, with_arguments=True)
    return [node for node in targets if isinstance(node, ast.Attribute) and node.attr == name]


@cached_across_files
def _is_reset_from_outside(project: Project, name: str) -> bool:
    procedures = (found for source in project.sources.mentioning(name, f".{name}") for found in procedures_in(source))
    return any(not attribute_of_self(node) for procedure in procedures for node in _resets_of(procedure, name))


def _is_unused_reset(project: Project, reset: Procedure) -> bool:
    """Whether the project trains the layer and never calls this method. A library leaves that call to its users."""
    owner = reset.owner
    if owner is None or reset.name == "forward":
        return False
    is_called = _some_file_has(project, reset.name, f".{reset.name}")
    return not is_called and _some_file_has(project, owner.node.name, ".backward(")


@cached_across_files
def _some_file_has(project: Project, name: str, text: str) -> bool:
    return any(project.sources.mentioning(name, text))


def _only_asks_about(test: ast.expr, name: str) -> bool:
    """Whether each part of the test is about the attribute, as in `if self.state is None`."""
    parts = test.values if isinstance(test, ast.BoolOp) else [test]
    return all(any(name in (last_name(n), getattr(n, "value", None)) for n in ast.walk(part)) for part in parts)
