"""Several losses go through one graph, and all must train it. The fix adds them up, or retains the graph."""

import ast
from collections.abc import Iterator

from codemods.findings import Choice, Decline, Finding, Fix, StaticFinding, annotated, listed, observed
from codemods.flow.flow_facts import Flow, StaticReuse
from codemods.operators import merge
from codemods.operators.keyword_flags import set_flag
from codemods.rewriting import edits
from codemods.scan.backward_reuses import (
    computed_label,
    confidence_of_reuse,
    has_step_between,
    moves_weights_between,
    pass_labels,
)
from codemods.source.procedures import Site
from codemods.source.project import Project
from codemods.torch_usage.backward_calls import backward_calls
from verifier.record import OldTensor, Role, SecondBackward, label

CODE, NAME, FAULT, REMEDY = "FG205", "losses-share-graph", SecondBackward, "add up the losses"
MESSAGE = "this backward frees a graph that another one still has to go through"
UNUSED = "the gradients of that backward were cleared before any update, so it is gone"
ONCE = Choice("remove the first backward: the loss counts once, as a term of the second")
TWICE = Choice("pass `retain_graph=True` to it: the loss counts twice")
ALONE = Choice("detach the shared value in the first loss: that loss trains only the network that is updated after it")
BOTH = Choice("pass `retain_graph=True` to the first backward: both losses train the shared part")
OF_EARLIER_STEPS = Role.STATE, Role.RECORD, Role.MEAN, Role.STATISTIC, Role.LEAF, Role.REPLAYED


def diagnose(project: Project, seen: SecondBackward) -> Finding | None:
    is_one_update = seen.is_one_sequence or (seen.sound and not seen.of(*OF_EARLIER_STEPS))
    for old_tensor in seen.forks if is_one_update and not seen.of(Role.TERMS, Role.FIRST_LOSS) else ():
        for first in project.sites(old_tensor.freed_at if old_tensor.spent and old_tensor.learns_from_second else ()):
            if backward_calls(first.statement):
                labels = (*label(old_tensor.made, "both losses use this"), *seen.needed)
                fixes = _fixes(project, seen, old_tensor, first)
                return observed(CODE, MESSAGE, first.label("its graph is freed here"), labels, fixes)
    return None


def _fixes(project: Project, seen: SecondBackward, old_tensor: OldTensor, first: Site) -> Iterator[Fix]:
    kept = Fix(tuple(set_flag(project, old_tensor.freed_at, "retain_graph", True)))
    dropped = Fix((edits.remove(first.source, first.statement),))
    if seen.first_is_unused and isinstance(first.statement, ast.Expr):
        yield from (*annotated([dropped], UNUSED), kept)
    elif not old_tensor.same_step and not old_tensor.fed_weights:
        reason = f"the first loss has an update of its own, and uses a value from {listed(old_tensor.trained)}"
        raise Decline(f"{reason} as a target or a weight", ALONE, BOTH.made_by([kept]))
    elif seen.counts_twice:
        reason = "the first loss is a term of the second too, so its gradient would count twice"
        raise Decline(reason, ONCE.made_by([dropped]), TWICE.made_by([kept]))
    else:
        yield from (merge.after_the_loop if old_tensor.same_call else merge.in_one_call)(project, first)
        yield kept


def scan_flow(project: Project, flow: Flow) -> Iterator[StaticFinding]:
    for reuse in flow.reuses:
        if reuse.is_freed_in_this_iteration and _is_for_one_update(project, flow, reuse):
            confidence = confidence_of_reuse(project, flow, reuse)
            freed, needed = pass_labels(reuse)
            yield StaticFinding(Finding(CODE, MESSAGE, confidence, freed, (computed_label(flow, reuse), needed)))


def _is_for_one_update(project: Project, flow: Flow, reuse: StaticReuse) -> bool:
    return not (moves_weights_between(project, flow, reuse) or has_step_between(project, reuse))
