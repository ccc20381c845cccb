"""A running statistic, a total or a memory bank keeps graphs alive. The fix detaches what is stored in it."""

from collections.abc import Iterator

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
from codemods.flow.flow_facts import Flow, FlowFault, FlowFaultKind
from codemods.locate.tensor_uses import passed_to_calls, stored_as, stores_of, updates_of
from codemods.operators import detach, totals, truncate
from codemods.scan.backward_reuses import statement_label
from codemods.scan.flow_selection import confidence_in
from codemods.scan.stored_state import confidence_of_stored
from codemods.source.project import Project
from codemods.vetoes.loss_reach import needed_by_a_later_loss
from codemods.vetoes.trained_later import may_be_trained
from verifier.record import Label, OldGraph, OldTensor, Role, SecondBackward, label

CODE, NAME, FAULT, REMEDY = "FG104", "record-keeps-graph", OldGraph, "detach what is stored"
LEAKS = "{} keeps the graph of every step alive"
REUSED = "{} keeps the graph of an earlier step, and a later loss uses it"

ONLY_THE_OLD_VALUE = (
    "only the old value is detached. This batch's share keeps its gradient, as it did in the first step"
)
STORE_INPUTS = Choice("store the inputs, and compute the results again from what is sampled: all of it trains")
AS_DATA = Choice("detach the old results: they are plain data, and nothing learns through them")
WHOLLY = Choice("detach the whole statistic: it is a plain number, and no gradient goes through it")
OLD_VALUE = Choice("detach only its old value: this batch's share in it gets a gradient")


def diagnose(project: Project, seen: OldGraph) -> Finding | None:
    if not isinstance(seen, SecondBackward):
        return _leak(project, seen)
    records = [] if seen.of(Role.STATE, Role.TERMS) else seen.of(Role.RECORD, Role.MEAN, Role.STATISTIC)
    for old_tensor in seen.of(Role.REPLAYED) or records:
        message, fixes = REUSED.format(stored_as(project, old_tensor)), _for_a_later_loss(project, seen, old_tensor)
        return observed(CODE, message, _stored_at(project, old_tensor), seen.story(old_tensor), fixes)
    return None


def _for_a_later_loss(project: Project, seen: SecondBackward, old_tensor: OldTensor) -> Iterator[Fix]:
    wholly, old_value = _at_the_store(project, old_tensor), truncate.between_batches(project, seen, [old_tensor])
    if old_tensor.role is Role.REPLAYED:
        reason = f"the loss replays stored results, and {listed(old_tensor.trained)} would learn only from this batch's"
        raise Decline(reason, STORE_INPUTS, AS_DATA.made_by(old_value))
    if old_tensor.is_in_doubt:
        reason = "the loss uses the statistic that its own batch has just updated"
        raise Decline(reason, WHOLLY.made_by(wholly), OLD_VALUE.made_by(old_value))
    is_data = old_tensor.feeds_weights and not old_tensor.trained
    veto = (
        may_be_trained(project, seen, [old_tensor], "Store the inputs, and compute it in each step") if is_data else ""
    )
    is_a_mean = old_tensor.role is Role.MEAN
    yield from (
        annotated(old_value, ONLY_THE_OLD_VALUE) if is_a_mean else annotated(chain_fixes(wholly, old_value), veto=veto)
    )


def _leak(project: Project, seen: OldGraph) -> Finding | None:
    """A total is tried first, since its fix also fixes a mean that is derived from it."""
    finders = updates_of, stores_of, passed_to_calls
    for old_tensor in (old_tensor for find in finders for old_tensor in seen.old_tensors if find(project, old_tensor)):
        at = _stored_at(project, old_tensor)
        labels = (
            label(old_tensor.made, "computed here")
            if old_tensor.made and old_tensor.made[0].line != at.place.line
            else ()
        )
        alternatives = totals.detach_old_total(project, old_tensor), _at_the_store(project, old_tensor)
        fixes = chain_fixes(*alternatives, detach.as_arguments(project, old_tensor))
        veto = needed_by_a_later_loss(project, old_tensor)
        return observed(CODE, LEAKS.format(stored_as(project, old_tensor)), at, labels, annotated(fixes, veto=veto))
    return None


def _at_the_store(project: Project, old_tensor: OldTensor) -> Fixes:
    return chain_fixes(totals.detach_added_terms(project, old_tensor), detach.at_the_stores(project, [old_tensor]))


def _stored_at(project: Project, old_tensor: OldTensor) -> Label:
    sites = (
        updates_of(project, old_tensor) or stores_of(project, old_tensor) or list(passed_to_calls(project, old_tensor))
    )
    return sites[0].label("kept here") if sites else Label(project.own_place(old_tensor.made), "kept here")


def scan_flow(project: Project, flow: Flow) -> Iterator[StaticFinding]:
    for fault in flow.faults:
        if fault.kind is FlowFaultKind.LEAK:
            is_harmless = _is_bounded(fault) or flow.procedure.source.is_test_or_setup
            confidence = None if is_harmless else confidence_in(project, flow, fault)
        else:
            is_a_record = fault.kind in (FlowFaultKind.STATISTIC, FlowFaultKind.ACCUMULATOR)
            confidence = confidence_of_stored(project, flow, fault) if is_a_record else None
        if confidence:
            at = statement_label(fault.location, "kept here")
            yield StaticFinding(Finding(CODE, LEAKS.format(f"`{fault.name}`"), confidence, at))


def _is_bounded(fault: FlowFault) -> bool:
    """Whether the holder seems to be a deque with a `maxlen`."""
    name = fault.name.rpartition(".")[2]
    return any(name in line.partition("=")[0] for line in fault.location.procedure.source.lines if "maxlen" in line)
