"""An update or an initialisation writes to a leaf while autograd is on. It goes under `torch.no_grad()`."""

import ast
from collections.abc import Iterator

from codemods import edits
from codemods.analysis.flow.records import Flow, Harm
from codemods.analysis.project import Project
from codemods.analysis.reuses import statement_label
from codemods.analysis.routines import Site
from codemods.analysis.spelling import spelled
from codemods.analysis.suspects import confidence_in
from codemods.analysis.updates import continues_the_update, is_an_update, writes_the_weight_itself
from codemods.findings import Choice, Confidence, Decline, Finding, Fix, Label, Suspicion, fixes_or_reason
from codemods.observations import HarmfulWrite, Observation

CODE, NAME = "FG302", "weights-written-with-graph"
MESSAGE = "this writes to a leaf that needs a gradient, while autograd is recording"
# Doing these again changes nothing, so it does not matter that they last.
PROJECTIONS = {"abs_", "clamp_", "clamp_max_", "clamp_min_", "clip_", "fill_diagonal_", "relu_", "renorm_"}
LASTING = Choice("put it under `torch.no_grad()`: the weights themselves change, again in each forward pass")
PASSING = Choice("compute a new tensor and use that: the weights stay, and the gradient goes through the operation")


def scan(project: Project, flow: Flow) -> Iterator[Suspicion]:
    for hazard in flow.hazards:
        if hazard.harm is Harm.LEAF and (confidence := confidence_in(project, flow, hazard)):
            yield Suspicion(Finding(CODE, MESSAGE, confidence, statement_label(hazard.spot, "written here")))


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, HarmfulWrite) or not seen.to_weights or not project.sites(seen.written[:1]):
        return None
    site = project.sites(seen.written)[0]
    is_update = is_an_update(project, seen)
    if not is_update and not writes_the_weight_itself(site, seen):
        return None

    def unrecorded() -> list[Fix]:
        context, imports = spelled(site.source, "torch", "no_grad", whole_module=True)
        block = _block(site) if is_update else [site.statement]
        return [Fix((*imports, edits.wrap(site.source, block, f"with {context}()")))]

    def propose() -> list[Fix]:
        if not is_update and seen.operation not in PROJECTIONS:
            raise Decline("the forward pass changes its own weights", (LASTING.made_by(unrecorded), PASSING))
        return unrecorded()

    at = Label(site.source.place(site.statement), "written here")
    return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, (), *fixes_or_reason(propose))


def _block(site: Site) -> list[ast.stmt]:
    """The write with those that follow it, or the loop over the weights that holds nothing else."""
    block, outer = site.source.block_of(site.statement), site.source.parents[site.statement]
    writes = [site.statement]
    for statement in block[block.index(site.statement) + 1 :]:
        if not continues_the_update(site.statement, statement):
            break
        writes.append(statement)
    return [outer] if isinstance(outer, ast.For) and writes == block else writes
