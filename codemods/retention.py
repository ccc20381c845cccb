"""Takes `retain_graph=True` from the calls that a run has shown to need none."""

import ast
from collections.abc import Iterable, Sequence
from itertools import takewhile

from codemods import edits
from codemods.analysis.passes import backward_calls
from codemods.analysis.project import Project
from codemods.analysis.routines import Site
from codemods.findings import Fix
from codemods.nodes import is_constant, keyword
from verifier.record import Stack

NOTE = "`retain_graph=True` is gone: with the fix, no update needs the graph that it kept"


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
    outer = takewhile(lambda node: node is not site.routine.node, site.source.ancestors(site.statement))
    positions = (site.source.position_in_block(s) for s in (site.statement, *outer) if isinstance(s, ast.stmt))
    later = [(site.source, statement) for block, position in positions for statement in block[position + 1 :]]
    helpers = (helper for _, statement in later for helper in project.helpers(site.routine, statement))
    later += [(helper.source, statement) for helper in helpers for statement in helper.node.body]
    return any(source.statement_of(call) not in reached for source, part in later for call in backward_calls(part))
