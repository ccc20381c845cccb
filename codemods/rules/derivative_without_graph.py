"""A result of `autograd.grad` enters a loss without a graph. The call gets `create_graph=True`."""

import ast
from collections.abc import Iterator, Sequence

from codemods import edits
from codemods.analysis.definitions import bound, read
from codemods.analysis.passes import backward_calls
from codemods.analysis.project import Project
from codemods.analysis.reach import loss_reached_from
from codemods.analysis.routines import Site
from codemods.findings import Confidence, Edit, Finding, Fix, Label
from codemods.nodes import is_constant, keyword, last_name
from codemods.observations import InertDerivative, Observation, SecondBackward

CODE, NAME = "FG206", "derivative-without-graph"
MESSAGE = "this derivative is part of a loss, and has no graph to train through"


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward | InertDerivative):
        return None
    sites = list(dict.fromkeys(site for stack in seen.graphless for site in project.sites(stack[:1])))
    if not sites or not any(_with_graphs(sites)):
        return None
    # The run ends at the first of several derivatives, or names only the last.
    others = [other for site in sites for other in _other_derivatives(project, site) if other not in sites]
    fixes = (Fix(tuple(_with_graphs(found))) for found in ([[*sites, *others]] * bool(others) + [sites]))
    at = Label(seen.graphless[0][0], "computed here, without a graph")
    labels = seen.needed if seen.failed != seen.graphless[0] else ()
    return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, labels, tuple(fixes))


def _other_derivatives(project: Project, site: Site) -> Iterator[Site]:
    """Those in the same function that are of the same result, or of this derivative, and that reach a loss."""
    related = {name.id for name in bound(site.statement)} | _differentiated(site.statement)
    for statement in (node for node in site.routine.nodes if isinstance(node, ast.Assign)):
        results = {name.id for name in bound(statement)}
        is_derivative = bool(related & _differentiated(statement))
        if is_derivative and any(loss_reached_from(project, site.routine, name) for name in results):
            yield Site(site.routine, statement)
        if statement.lineno > site.statement.lineno and any(use.id in related for use in read(statement)):
            related |= results if is_derivative or isinstance(statement.value, ast.Subscript) else set()


def _differentiated(statement: ast.stmt) -> set[str]:
    outputs = (keyword(call, "outputs", 0) for call in backward_calls(statement))
    variables = (n for part in outputs if part for n in ast.walk(part) if isinstance(n, ast.Name))
    return {name.id for name in list(variables)[:1]}


def _with_graphs(sites: Sequence[Site]) -> Iterator[Edit]:
    for site in dict.fromkeys(sites):
        for call in (call for call in backward_calls(site.statement) if last_name(call) == "grad"):
            if not is_constant(keyword(call, "create_graph"), True):
                # A created graph is kept by default, and `retain_graph=False` would free it.
                if isinstance(flag := keyword(call, "retain_graph"), ast.Constant):
                    yield edits.drop_argument(site.source, call, flag)
                yield edits.set_argument(site.source, call, "create_graph", "True")
