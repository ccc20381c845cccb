"""A result of `autograd.grad` enters a loss without a graph. The fix passes `create_graph=True`."""

import ast
from collections.abc import Iterator

from codemods.findings import Edit, Finding, Fix, observed
from codemods.rewriting import edits
from codemods.source.nodes import is_constant, keyword, last_name
from codemods.source.procedures import Site
from codemods.source.project import Project
from codemods.torch_usage.backward_calls import backward_calls
from verifier.record import InertDerivative, Label

CODE, NAME, FAULT, REMEDY = "FG206", "derivative-without-graph", InertDerivative, "pass `create_graph=True`"
MESSAGE = "this derivative is part of a loss, and has no graph to train through"


def diagnose(project: Project, seen: InertDerivative) -> Finding:
    sites = dict.fromkeys(project.sites(stack[0] for stack in seen.graphless))
    at = Label(seen.graphless[0][0], "computed here, without a graph")
    labels = seen.needed if seen.failed != seen.graphless[0] else ()
    return observed(CODE, MESSAGE, at, labels, [Fix(tuple(edit for site in sites for edit in _with_graphs(site)))])


def _with_graphs(site: Site) -> Iterator[Edit]:
    for call in backward_calls(site.statement):
        if last_name(call) == "grad" and not is_constant(keyword(call, "create_graph"), True):
            # A created graph is kept by default, and `retain_graph=False` would free it.
            if isinstance(flag := keyword(call, "retain_graph"), ast.Constant):
                yield edits.drop_argument(site.source, call, flag)
            yield edits.set_argument(site.source, call, "create_graph", "True")
