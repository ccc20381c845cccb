"""An input has a graph that one of two losses must not train. The fix detaches the input for that loss."""

from collections.abc import Iterator
from enum import Enum

from codemods.findings import (
    Choice,
    Decline,
    Finding,
    Fix,
    Fixes,
    StaticFinding,
    annotated,
    chain_fixes,
    listed,
    observed,
)
from codemods.flow.abstract_values import CodeLocation
from codemods.flow.flow_facts import Flow, StaticBackward, StaticReuse
from codemods.flow.graph_nodes import nearest_upstream
from codemods.locate.tensor_uses import tensors_at
from codemods.operators import detach
from codemods.operators.recomputation import IN_EACH_STEP
from codemods.scan.backward_reuses import (
    computed_label,
    confidence_of_reuse,
    has_step_between,
    is_input_of_a_new_forward,
    moves_weights_between,
    pass_labels,
)
from codemods.source.project import Project
from codemods.vetoes.trained_later import as_untrained
from verifier.record import Label, OldTensor, Role, SecondBackward, Stack, label

CODE, NAME, FAULT, REMEDY = "FG202", "input-carries-graph", SecondBackward, "detach the input for this loss alone"
MESSAGE = "an input carries a graph that an earlier backward has freed"
ADVICE = "Run that part of the forward again, or add the losses and call backward once"

CONSTANT = "the loss holds {} against a value that it gave earlier, so that value is a constant"
NEW_LEAF = "the program reads this copy's own gradient, so it is a new leaf. Its losses no longer reach {}"
IDLE = "the term that uses it reaches only {}, whose gradient from this loss is thrown away, so it trains nothing"
DETACH = Choice("detach it: it is a fixed value that the weights are held against")
MEANT_ANOTHER = Choice("use a value that is computed from the network which this loss is to train")
ONLY_A_NUMBER = Choice("detach it: the term changes the loss's value, and no weight")


class Case(Enum):
    """Which losses train the weights behind the input, with the note for the user."""

    UNTRAINED = ""
    ONLY_THE_FIRST = "no update used the gradient that this loss gave {}"
    ONLY_THE_SECOND = "only the later loss trains {}; this one is for the network that is updated after it"


def diagnose(project: Project, seen: SecondBackward) -> Finding | None:
    if seen.of(Role.TERMS, Role.FIRST_LOSS, Role.MEAN):
        return None
    if old_tensors := seen.of(Role.IDLE) or seen.of(Role.LEAF) or seen.of(Role.ANSWER, Role.SNAPSHOT):
        return _finding(project, seen, old_tensors[0], old_tensors[0].used, _for_all_losses(project, old_tensors))
    if any(old_tensor.trained for old_tensor in seen.of(Role.STATE, Role.RECORD, Role.STATISTIC, Role.REPLAYED)):
        return None
    cases = {old_tensor: case for old_tensor in seen.forks if old_tensor.used and (case := _case(seen, old_tensor))}
    for old_tensor in sorted(cases, key=lambda old_tensor: bool(old_tensor.trained)):
        uses = old_tensor.first_used if cases[old_tensor] is Case.ONLY_THE_SECOND else old_tensor.used
        if any(map(project.sites, uses)):
            alike = [other for other in cases if cases[other] is cases[old_tensor]]
            return _finding(project, seen, old_tensor, uses, _for_one_loss(project, seen, alike, cases[old_tensor]))
    return None


def _finding(
    project: Project, seen: SecondBackward, old_tensor: OldTensor, uses: tuple[Stack, ...], fixes: Fixes
) -> Finding:
    sites = [site for stack in uses for site in project.sites(stack)]
    reading = [site for site in sites if tensors_at(project, site, [old_tensor])][-1:] or sites
    at = reading[0].label("used here") if reading else Label(project.own_place(seen.failed), "used here")
    return observed(
        CODE, MESSAGE, at, (*label(old_tensor.made, "computed here"), *old_tensor.freed, *seen.needed), fixes
    )


def _for_all_losses(project: Project, old_tensors: list[OldTensor]) -> Iterator[Fix]:
    behind = listed([name for old_tensor in old_tensors for name in old_tensor.trained] or ["its network"])
    if old_tensors[0].role is Role.LEAF:
        yield from annotated(detach.where_made(project, old_tensors, detach.NEW_LEAF), NEW_LEAF.format(behind))
        return
    at_uses = detach.where_used(project, old_tensors)
    if old_tensors[0].role is Role.IDLE:
        raise Decline(IDLE.format(behind), MEANT_ANOTHER, ONLY_A_NUMBER.made_by(at_uses))
    fixes = annotated(chain_fixes(detach.where_made(project, old_tensors), at_uses), CONSTANT.format(behind))
    if any(old_tensor.is_in_doubt for old_tensor in old_tensors):
        reason = f"the loss goes through an earlier result of {behind}, and through the present weights"
        raise Decline(reason, DETACH.made_by(fixes), IN_EACH_STEP)
    yield from fixes


def _case(seen: SecondBackward, old_tensor: OldTensor) -> Case | None:
    """None if both losses train something behind the value."""
    if not old_tensor.learns_from_second:
        return Case.ONLY_THE_FIRST if old_tensor.trained else Case.UNTRAINED
    learns_from_first = seen.first_is_unused or any(weight.learns_from_first for weight in old_tensor.weights)
    return Case.ONLY_THE_SECOND if seen.networks_alternate or not learns_from_first else None


def _for_one_loss(project: Project, seen: SecondBackward, old_tensors: list[OldTensor], case: Case) -> Fixes:
    at_uses = list(detach.where_used(project, old_tensors, by_the_first=case is Case.ONLY_THE_SECOND))
    at_source = () if case is Case.ONLY_THE_SECOND else detach.where_made(project, old_tensors)
    # One edit at the source reads better than several at the uses, and serves every loss that comes to use it.
    is_reused = old_tensors[0].same_call or any(fix.edits[len(old_tensors) :] for fix in at_uses)
    is_source_better = is_reused and (case is Case.UNTRAINED or seen.of(Role.TARGET))
    fixes = chain_fixes(at_source, at_uses) if is_source_better else chain_fixes(at_uses, at_source)
    if case is Case.UNTRAINED:
        return as_untrained(project, seen, old_tensors, fixes, ADVICE)
    return annotated(
        fixes, case.value.format(listed([name for old_tensor in old_tensors for name in old_tensor.trained]))
    )


def scan_flow(project: Project, flow: Flow) -> Iterator[StaticFinding]:
    for reuse in flow.reuses:
        if reuse.is_freed_in_this_iteration and _is_an_input(project, flow, reuse):
            confidence = confidence_of_reuse(project, flow, reuse)
            labels = (computed_label(flow, reuse), *pass_labels(reuse))
            yield StaticFinding(Finding(CODE, MESSAGE, confidence, _first_use(flow, reuse), labels))


def _first_use(flow: Flow, reuse: StaticReuse) -> Label:
    """Where the first loss reads the value that the second one needs too."""
    assert isinstance(reuse.earlier, StaticBackward)
    shared = set(nearest_upstream(reuse.later.root))
    users = [node for node in nearest_upstream(reuse.earlier.root) if node not in shared and node.at]
    at = next((node.at for node in users if any(g in shared and g.time >= reuse.node.time for g in node.inputs)), None)
    return Label(CodeLocation(flow.procedure, at or reuse.earlier.location.node).place, "used here")


def _is_an_input(project: Project, flow: Flow, reuse: StaticReuse) -> bool:
    """Whether the reused value only feeds the second loss, which has an update or a forward pass of its own."""
    if moves_weights_between(project, flow, reuse):
        return is_input_of_a_new_forward(flow, reuse)
    return has_step_between(project, reuse)
