"""An update or an initialisation writes to a leaf while autograd is on. The fix puts it under `torch.no_grad()`."""

import ast
from collections.abc import Iterator
from functools import partial
from itertools import takewhile

from codemods.analysis.naming import name_with_import
from codemods.findings import Choice, Decline, Finding, Fix, StaticFinding, observed
from codemods.flow.flow_facts import Flow, FlowFaultKind
from codemods.locate.in_place_writes import changes_the_weights, continues_the_update
from codemods.rewriting import edits
from codemods.scan.backward_reuses import statement_label
from codemods.scan.flow_selection import confidence_in
from codemods.source.procedures import Site
from codemods.source.project import Project
from verifier.record import HarmfulWrite

CODE, NAME, FAULT, REMEDY = "FG302", "weights-written-with-graph", HarmfulWrite, "switch autograd off"
MESSAGE = "this writes to a leaf that needs a gradient, while autograd is recording"
# These are idempotent, so it does no harm that they change the weights in each step.
PROJECTIONS = {"abs_", "clamp_", "clamp_max_", "clamp_min_", "clip_", "fill_diagonal_", "relu_", "renorm_"}
UNDER_NO_GRAD = Choice("put it under `torch.no_grad()`: the weights themselves change, again in each step")
OUT_OF_PLACE = Choice(
    "compute a new tensor and use that: the weights stay, and the gradient goes through the operation"
)


def diagnose(project: Project, seen: HarmfulWrite) -> Finding | None:
    for site in (site for site in project.sites(seen.written[:1]) if changes_the_weights(site, seen)):
        return observed(CODE, MESSAGE, site.label("written here"), (), _fixes(site, seen))
    return None


def _fixes(site: Site, seen: HarmfulWrite) -> Iterator[Fix]:
    context, imports = name_with_import(site.source, "torch", "no_grad", whole_module=True)
    block = _block(site) if seen.is_an_update else [site.statement]
    fix = Fix((*imports, edits.wrap(site.source, block, f"with {context}()")))
    if not (seen.is_an_update or seen.is_made_once or seen.operation in PROJECTIONS):
        raise Decline(
            "each step changes the weights on the way to its loss", UNDER_NO_GRAD.made_by([fix]), OUT_OF_PLACE
        )
    yield fix


def _block(site: Site) -> list[ast.stmt]:
    """The write with those that follow it, or the loop over the weights that holds nothing else."""
    (block, position), outer = site.source.position_in_block(site.statement), site.source.parents[site.statement]
    writes = [site.statement, *takewhile(partial(continues_the_update, site.statement), block[position + 1 :])]
    return [outer] if isinstance(outer, ast.For) and writes == block else writes


def scan_flow(project: Project, flow: Flow) -> Iterator[StaticFinding]:
    for fault in flow.faults:
        if fault.kind is FlowFaultKind.LEAF_WRITE and (confidence := confidence_in(project, flow, fault)):
            yield StaticFinding(Finding(CODE, MESSAGE, confidence, statement_label(fault.location, "written here")))
