"""Takes `retain_graph=True` from the calls that a run has shown to need none."""

import ast
from collections.abc import Iterable, Sequence

from codemods import edits
from codemods.analysis.passes import backward_calls
from codemods.analysis.project import Project
from codemods.analysis.routines import Routine, Site
from codemods.findings import Fix
from codemods.nodes import is_constant, keyword
from codemods.observations import Stack

NOTE = "`retain_graph=True` is gone: with the fix, no update needs the graph that it kept"
HELPER_DEPTH = 2


def without_retention(project: Project, needless: Sequence[Stack], ran: Iterable[Stack]) -> Fix | None:
    """`ran` holds the stack of every backward of the run."""
    reached = {site.statement for stack in ran for site in project.sites(stack)}
    found = {}
    for sites in map(project.sites, needless):
        if not any(_may_be_followed(project, site, reached) for site in sites):
            for site, call in [(frame, node) for frame in sites for node in ast.walk(frame.statement)]:
                flag = keyword(call, "retain_graph") if isinstance(call, ast.Call) else None
                if isinstance(call, ast.Call) and flag and is_constant(flag, True):
                    found[call] = edits.drop_argument(site.source, call, flag)
    return Fix(tuple(found.values()), notes=(NOTE,)) if found else None


def _may_be_followed(project: Project, site: Site, reached: set[ast.stmt]) -> bool:
    """By a backward that the run did not reach, such as a penalty in every sixteenth step."""
    statement: ast.AST = site.statement
    while isinstance(statement, ast.stmt) and statement is not site.routine.node:
        block = site.source.block_of(statement)
        if any(_has_unreached(project, site.routine, later, reached) for later in block[block.index(statement) + 1 :]):
            return True
        statement = site.source.parents[statement]
    return False


def _has_unreached(
    project: Project, routine: Routine, node: ast.AST, reached: set[ast.stmt], depth: int = HELPER_DEPTH
) -> bool:
    own = backward_calls(node) if isinstance(node, ast.stmt) else []
    if any(routine.source.statement_of(call) not in reached for call in own):
        return True
    calls = (call for call in ast.walk(node) if isinstance(call, ast.Call) and call not in own) if depth else ()
    helpers = (helper for call in calls for helper in project.possible_callees(routine, call))
    return any(_has_unreached(project, helper, helper.node, reached, depth - 1) for helper in helpers)
