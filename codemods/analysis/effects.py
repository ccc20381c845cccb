"""Whether running a statement a second time would do more than compute its value again."""

import ast
from collections.abc import Iterable

from codemods.analysis import torch_facts as facts
from codemods.analysis.project import Project
from codemods.analysis.routines import Routine
from codemods.nodes import last_name, root_name

HELPER_DEPTH = 3
CONSUMES = {"next", "pop", "popleft"}
RECORDS = {"add_scalar", "append", "backward", "extend", "log_dict", "print", "step", "update", "zero_grad"}


def side_effect(
    project: Project, routine: Routine, nodes: Iterable[ast.AST], depth: int = HELPER_DEPTH, may_assign: bool = False
) -> str:
    """Describes the first side effect. A network's own, such as dropout, belong to its forward pass."""
    nodes = list(nodes)
    local = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for node in nodes:
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            counts = isinstance(routine.source.parents[node], ast.AugAssign)
            if root_name(node) not in local and (counts or not may_assign):
                return f"it writes to `{ast.unparse(node)}`"
        elif isinstance(node, ast.Global | ast.Nonlocal) and not may_assign:
            return f"it writes to `{node.names[0]}`"
        elif isinstance(node, ast.Call) and (effect := _of_call(project, routine, node, local, depth, may_assign)):
            return effect
    return ""


def _of_call(project: Project, routine: Routine, call: ast.Call, local: set[str], depth: int, may_assign: bool) -> str:
    name, imported, text = last_name(call), routine.source.imported_name(call.func), ast.unparse(call.func)
    if name in facts.RANDOM_DRAWS or imported.startswith(("random.", "numpy.random.")):
        return f"`{text}` draws new random numbers"
    if name in CONSUMES:
        return f"`{text}` takes new data"
    if (name in RECORDS or facts.is_in_place(name) or text == "self.log") and root_name(call.func) not in local:
        return f"`{text}` would take effect twice"
    for helper in project.possible_callees(routine, call) if depth and name != "forward" else ():
        if effect := side_effect(project, helper, helper.nodes, depth - 1, may_assign):
            return f"in `{helper.name}`, {effect}"
    return ""
