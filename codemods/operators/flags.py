"""Change a flag such as `inplace` or `retain_graph` where its value comes from, so that other callers keep theirs."""

import ast
from itertools import zip_longest

from codemods import edits
from codemods.analysis.passes import backward_calls
from codemods.analysis.project import Project
from codemods.analysis.routines import Site
from codemods.analysis.spelling import mentions
from codemods.findings import Edit
from codemods.nodes import is_constant, keyword, last_name
from verifier.record import Stack


def flag_of(call: ast.Call, name: str) -> ast.expr | None:
    last = (given for given in call.args[-1:] if is_constant(given, True) or last_name(given) == name)
    return keyword(call, name) or next(last, None)


def set_flag(project: Project, stack: Stack, name: str, value: bool) -> list[Edit]:
    """For the stack's innermost call into torch, where the flag is off by default."""
    calls, callee = list[tuple[Site, ast.Call]](), None
    for place, site in ((frame, site) for frame in stack for site in project.sites([frame])):
        # An old Python gives only the line.
        found = [node for node in site.source.expression_at(place) if isinstance(node, ast.Call)]
        likely = [call for call in found if flag_of(call, name) or call in backward_calls(site.statement)]
        calls += [(site, call) for call in (likely or found)[:1]]
    for (site, call), caller in zip_longest(calls, calls[1:]):
        source, flag = site.source, callee.bind(call).get(name) if callee else flag_of(call, name)
        if not flag:
            return [edits.set_argument(source, call, name, str(value))]
        # A parameter that other calls get too stays as it is for them.
        is_handed_down = (name := last_name(flag)) in site.routine.parameters and not mentions(site.routine, name)[1:]
        if not (is_handed_down and caller and caller[0].routine.name and caller[0].source.library == source.library):
            is_dropped = not (value or callee)
            return [edits.drop_argument(source, call, flag) if is_dropped else edits.replace(source, flag, str(value))]
        callee = site.routine
    return []
