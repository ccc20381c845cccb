"""Change a flag such as `inplace` or `retain_graph` where its value comes from, so that other callers keep theirs."""

import ast
from collections.abc import Iterable, Sequence
from itertools import takewhile, zip_longest

from codemods.analysis.naming import mentions
from codemods.findings import Edit, Fix
from codemods.rewriting import edits
from codemods.source.nodes import is_constant, keyword, last_name
from codemods.source.procedures import Site
from codemods.source.project import Project
from codemods.torch_usage.backward_calls import backward_calls
from verifier.record import Stack


def flag_of(call: ast.Call, name: str) -> ast.expr | None:
    last = (given for given in call.args[-1:] if is_constant(given, True) or last_name(given) == name)
    return keyword(call, name) or next(last, None)


def set_flag(project: Project, stack: Stack, name: str, value: bool) -> list[Edit]:
    """Sets a flag, which is off by default, for the stack's innermost call into torch."""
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
        # A parameter that is also passed to other calls must keep its value for them.
        is_passed_down = (name := last_name(flag)) in site.procedure.parameters and not mentions(site.procedure, name)[
            1:
        ]
        if not (is_passed_down and caller and caller[0].procedure.name and caller[0].source.library == source.library):
            is_dropped = not (value or callee)
            return [edits.drop_argument(source, call, flag) if is_dropped else edits.replace(source, flag, str(value))]
        callee = site.procedure
    return []


NOTE = "`retain_graph=True` is gone: with the fix, no update needs the graph that it kept"


def without_retain_graph(project: Project, needless: Sequence[Stack], ran: Iterable[Stack]) -> Fix | None:
    """Removes `retain_graph=True` from the `needless` calls. `ran` has the stack of every backward of the run."""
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
    """Whether a backward that the run did not reach may follow, such as a penalty in every sixteenth step."""
    outer = takewhile(lambda node: node is not site.procedure.node, site.source.ancestors(site.statement))
    positions = (site.source.position_in_block(s) for s in (site.statement, *outer) if isinstance(s, ast.stmt))
    later = [(site.source, statement) for block, position in positions for statement in block[position + 1 :]]
    helpers = (helper for _, statement in later for helper in project.helpers(site.procedure, statement))
    later += [(helper.source, statement) for helper in helpers for statement in helper.node.body]
    return any(source.statement_of(call) not in reached for source, part in later for call in backward_calls(part))
