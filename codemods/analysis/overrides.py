"""Lines that did not run, and that give a value another content. Computing that value again would undo them."""

import ast
from collections.abc import Collection, Iterable, Iterator

from codemods.analysis import torch_facts as facts
from codemods.analysis.project import Project
from codemods.analysis.routines import Routine, routines_in
from codemods.nodes import last_name, root_name
from codemods.observations import Coverage
from codemods.outline import header

HELPER_DEPTH = 2


def _key(node: ast.expr) -> str:
    """`b` for `a.b` and `a["b"]`."""
    key = getattr(getattr(node, "slice", None), "value", None)
    return key if isinstance(key, str) else last_name(node)


def _written(statement: ast.stmt) -> Iterator[ast.expr]:
    """Emptying a cache is no new content."""
    value = getattr(statement, "value", None)
    if any(ast.unparse(part) in ("None", "[]", "{}") for part in getattr(value, "elts", None) or [value] if part):
        return
    for node in header(statement):
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield node
        elif isinstance(node, ast.Attribute) and facts.is_in_place(node.attr):
            yield node.value


def set_elsewhere(project: Project, coverage: Coverage, routine: Routine, targets: Collection[str]) -> str:
    """`targets` are the function's variables and attributes that an edit would set in each step."""
    paths = [ast.parse(target, mode="eval").body for target in targets]
    attributes = {last_name(path) for path in paths if "." in ast.unparse(path)}
    sources = dict.fromkeys(source for name in sorted(attributes) for source in project.sources.mentioning(name))
    for other in dict.fromkeys([routine, *(found for source in sources for found in routines_in(source))]):
        for statement in (
            s for s in other.statements if other.name != "__init__" and not coverage.runs(other.source, s)
        ):
            is_a_branch = other != routine or isinstance(other.source.parents[statement], ast.If)
            for node in _written(statement) if is_a_branch else ():
                is_an_attribute = "." in ast.unparse(node) and last_name(node) in attributes - _looked_up(other, node)
                if is_an_attribute or (other == routine and ast.unparse(node) in targets):
                    return f"{other.source.where(statement)} did not run, and sets `{last_name(node)}` to another value"
    return ""


def _looked_up(routine: Routine, node: ast.expr) -> set[str]:
    """A function that first asks a memo only fills in its own entries."""
    tests = (s.test for s in routine.statements if isinstance(s, ast.If) and isinstance(node, ast.Subscript))
    return {last_name(part) for test in tests for part in ast.walk(test)}


def changed_between(
    project: Project, coverage: Coverage, routine: Routine, statements: Iterable[ast.stmt], targets: Collection[str]
) -> str:
    """By one of the function's statements that did not run: in place, or in a function that it calls."""
    names = {_key(ast.parse(target, mode="eval").body) for target in targets}
    for statement in (statement for statement in statements if not coverage.runs(routine.source, statement)):
        if name := _changed(project, routine, statement, names, HELPER_DEPTH):
            return f"{routine.source.where(statement)} did not run, and may change `{name}` in later steps"
    return ""


def _changed(project: Project, routine: Routine, statement: ast.stmt, names: Collection[str], depth: int) -> str:
    is_own = depth == HELPER_DEPTH
    for node in _written(statement):
        is_rebound = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        if _key(node) in names and (is_own or not is_rebound or isinstance(statement, ast.AugAssign)):
            return _key(node)
    for call in (node for node in header(statement) if depth and isinstance(node, ast.Call)):
        for helper in project.possible_callees(routine, call):
            given = {name for name, value in helper.bind(call).items() if {_key(value), root_name(value)} & {*names}}
            found = (_changed(project, helper, inner, {*names, *given}, depth - 1) for inner in helper.statements)
            if name := next(filter(None, found), ""):
                return name
    return ""
