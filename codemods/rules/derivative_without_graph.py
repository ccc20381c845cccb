"""A result of `autograd.grad` enters a loss without a graph. The call gets `create_graph=True`."""

import ast
from collections.abc import Iterator, Sequence

from codemods import edits
from codemods.analysis.passes import backward_calls
from codemods.analysis.project import Project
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
    at = Label(seen.graphless[0][0], "computed here, without a graph")
    labels = seen.needed if seen.failed != seen.graphless[0] else ()
    return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, labels, (Fix(tuple(_with_graphs(sites))),))


def _with_graphs(sites: Sequence[Site]) -> Iterator[Edit]:
    for site in dict.fromkeys(sites):
        for call in (call for call in backward_calls(site.statement) if last_name(call) == "grad"):
            if not is_constant(keyword(call, "create_graph"), True):
                # A created graph is kept by default, and `retain_graph=False` would free it.
                if isinstance(flag := keyword(call, "retain_graph"), ast.Constant):
                    yield edits.drop_argument(site.source, call, flag)
                yield edits.set_argument(site.source, call, "create_graph", "True")
