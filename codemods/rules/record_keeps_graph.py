"""A running statistic, a total or a bank holds graphs. What it stores is detached, and only that."""

from collections.abc import Iterator

from codemods.findings import Choice, Decline, Finding, Fix, Fixes, Suspicion, amended, in_turn, listed, observed
from codemods.flow.flow_facts import Flow, Harm, Hazard
from codemods.locate.tensor_uses import handed_to_calls, stored_as, stores_of, updates_of
from codemods.operators import detach, totals, truncate
from codemods.scan.flow_selection import confidence_in
from codemods.scan.lifetimes import confidence_of_kept
from codemods.scan.reused_graphs import statement_label
from codemods.source.project import Project
from codemods.vetoes.loss_reach import needed_by_a_later_loss
from codemods.vetoes.trained_later import may_be_trained
from verifier.record import Label, OldGraph, OldTensor, Role, SecondBackward, label

CODE, NAME, FAULT, REMEDY = "FG104", "record-keeps-graph", OldGraph, "detach what is stored"
LEAKS = "{} keeps the graph of every step alive"
REUSED = "{} keeps the graph of an earlier step, and a later loss uses it"

ONLY_THE_PAST = "only the old value is detached. This batch's share keeps its gradient, as it did in the first step"
STORE_INPUTS = Choice("store the inputs, and compute the results again from what is sampled: all of it trains")
AS_DATA = Choice("detach the old results: they are plain data, and nothing learns through them")
WHOLLY = Choice("detach the whole statistic: it is a plain number, and no gradient goes through it")
THE_PAST = Choice("detach only its old value: this batch's share in it gets a gradient")


def diagnose(project: Project, seen: OldGraph) -> Finding | None:
    if not isinstance(seen, SecondBackward):
        return _leak(project, seen)
    records = [] if seen.of(Role.STATE, Role.TERMS) else seen.of(Role.RECORD, Role.MEAN, Role.STATISTIC)
    for old_tensor in seen.of(Role.REPLAYED) or records:
        message, fixes = REUSED.format(stored_as(project, old_tensor)), _for_a_later_loss(project, seen, old_tensor)
        return observed(CODE, message, _kept_at(project, old_tensor), seen.story(old_tensor), fixes)
    return None


def _for_a_later_loss(project: Project, seen: SecondBackward, old_tensor: OldTensor) -> Iterator[Fix]:
    wholly, the_past = _at_the_store(project, old_tensor), truncate.between_batches(project, seen, [old_tensor])
    if old_tensor.role is Role.REPLAYED:
        reason = f"the loss replays stored results, and {listed(old_tensor.trained)} would learn only from this batch's"
        raise Decline(reason, STORE_INPUTS, AS_DATA.made_by(the_past))
    if old_tensor.is_in_doubt:
        reason = "the loss uses the statistic that its own batch has just updated"
        raise Decline(reason, WHOLLY.made_by(wholly), THE_PAST.made_by(the_past))
    is_data = old_tensor.feeds_weights and not old_tensor.trained
    veto = (
        may_be_trained(project, seen, [old_tensor], "Store the inputs, and compute it in each step") if is_data else ""
    )
    is_a_mean = old_tensor.role is Role.MEAN
    yield from amended(the_past, ONLY_THE_PAST) if is_a_mean else amended(in_turn(wholly, the_past), veto=veto)


def _leak(project: Project, seen: OldGraph) -> Finding | None:
    """A total comes first, as a mean that is derived from it is mended with it."""
    finders = updates_of, stores_of, handed_to_calls
    for old_tensor in (old_tensor for find in finders for old_tensor in seen.old_tensors if find(project, old_tensor)):
        at = _kept_at(project, old_tensor)
        labels = (
            label(old_tensor.made, "computed here")
            if old_tensor.made and old_tensor.made[0].line != at.place.line
            else ()
        )
        ways = totals.only_the_past(project, old_tensor), _at_the_store(project, old_tensor)
        fixes = in_turn(*ways, detach.as_arguments(project, old_tensor))
        veto = needed_by_a_later_loss(project, old_tensor)
        return observed(CODE, LEAKS.format(stored_as(project, old_tensor)), at, labels, amended(fixes, veto=veto))
    return None


def _at_the_store(project: Project, old_tensor: OldTensor) -> Fixes:
    return in_turn(totals.what_is_added(project, old_tensor), detach.at_the_stores(project, [old_tensor]))


def _kept_at(project: Project, old_tensor: OldTensor) -> Label:
    sites = (
        updates_of(project, old_tensor) or stores_of(project, old_tensor) or list(handed_to_calls(project, old_tensor))
    )
    return sites[0].label("kept here") if sites else Label(project.own_place(old_tensor.made), "kept here")


def scan_flow(project: Project, flow: Flow) -> Iterator[Suspicion]:
    for hazard in flow.hazards:
        if hazard.harm is Harm.LEAK:
            is_harmless = _is_bounded(hazard) or flow.procedure.source.is_test_or_setup
            confidence = None if is_harmless else confidence_in(project, flow, hazard)
        else:
            is_a_record = hazard.harm in (Harm.STATISTIC, Harm.RECORD)
            confidence = confidence_of_kept(project, flow, hazard) if is_a_record else None
        if confidence:
            at = statement_label(hazard.spot, "kept here")
            yield Suspicion(Finding(CODE, LEAKS.format(f"`{hazard.name}`"), confidence, at))


def _is_bounded(hazard: Hazard) -> bool:
    """As a deque with a `maxlen` is."""
    name = hazard.name.rpartition(".")[2]
    return any(name in line.partition("=")[0] for line in hazard.spot.procedure.source.lines if "maxlen" in line)
