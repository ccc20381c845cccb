"""A value is computed once from trained parameters, and used in every step. The fix computes it in each step."""

from collections.abc import Iterator

from codemods.analysis.attribute_resets import is_detached_anywhere, is_reset_elsewhere
from codemods.findings import Choice, Confidence, Decline, Finding, Fix, StaticFinding, chain_fixes, listed, observed
from codemods.flow.flow_facts import Flow, FlowFault, FlowFaultKind
from codemods.locate.tensor_slots import slot_name_of
from codemods.operators import detach, recomputation, to_property, uncache
from codemods.scan.backward_reuses import computed_label, confidence_of_reuse, pass_labels, statement_label
from codemods.source.procedures import attribute_of_self
from codemods.source.project import Project
from verifier.record import Label, OldTensor, Role, SecondBackward

CODE, NAME, FAULT, REMEDY = "FG103", "value-made-once", SecondBackward, "compute the value in each step"
DETACH = Choice("detach it: it stays as it was first computed, like a fixed target or a data-dependent initialisation")


def diagnose(project: Project, seen: SecondBackward) -> Finding | None:
    if not (old_tensors := seen.of(Role.MADE_ONCE)) or not (old_tensor := old_tensors[0]).made:
        return None
    at = Label(project.own_place(old_tensor.made), "computed here")
    name, weights = slot_name_of(old_tensors), listed(old_tensor.trained)
    message = f"{name} is computed once from the trained {weights}, and used in every step"
    return observed(CODE, message, at, seen.story(old_tensor), _fixes(project, seen, old_tensors))


def _fixes(project: Project, seen: SecondBackward, old_tensors: list[OldTensor]) -> Iterator[Fix]:
    recomputed = chain_fixes(
        uncache.without_the_cache(project, seen, old_tensors[0]),
        to_property.from_the_constructor(project, seen, old_tensors[0]),
        recomputation.in_each_iteration(project, seen, old_tensors),
    )
    if doubt := _doubt(project, old_tensors[0]):
        detached = DETACH.made_by(detach.where_made(project, old_tensors[:1]))
        raise Decline(doubt, detached, recomputation.IN_EACH_STEP.made_by(recomputed))
    yield from recomputed


def _doubt(project: Project, old_tensor: OldTensor) -> str:
    """Why the value may be meant to stay as it was first computed. Empty if there is no sign of that."""
    if old_tensor.pooled and any(guard.fills_from_arguments for guard in uncache.guards_of(project, old_tensor)[:1]):
        return "it is a statistic of the first batch"
    if not old_tensor.is_in_doubt:
        return ""
    if not old_tensor.learns_from_second:
        return "no update uses the gradient that goes through it"
    if old_tensor.is_target:
        return "the loss holds the same weights against it, as against a target"
    return "the loss also computes it anew, so this may be meant as its first value"


def scan_flow(project: Project, flow: Flow) -> Iterator[StaticFinding]:
    for reuse in flow.reuses:
        if reuse.is_from_before_the_loop:
            confidence = confidence_of_reuse(project, flow, reuse)
            message = "this is computed once, before the loop, and each step's backward goes through its graph"
            yield StaticFinding(Finding(CODE, message, confidence, computed_label(flow, reuse), pass_labels(reuse)[1:]))
    for fault in flow.faults:
        if fault.kind is FlowFaultKind.COMPUTED_ONCE and (found := _confidence_of_attribute(project, fault)):
            message = f"`{fault.name}` is computed once from trained weights, and used in every step"
            yield StaticFinding(Finding(CODE, message, found, statement_label(fault.location, "computed here")))


def _confidence_of_attribute(project: Project, fault: FlowFault) -> Confidence | None:
    """None if no method reads the attribute."""
    owner = fault.location.procedure.owner
    methods = [method for method in project.methods(owner) if method.name != "__init__"] if owner else []
    if not any(fault.name == attribute_of_self(node) for method in methods for node in method.nodes):
        return None
    is_renewed = is_reset_elsewhere(project, *fault.location, fault.name) or is_detached_anywhere(project, fault.name)
    return Confidence.POSSIBLE if is_renewed else Confidence.LIKELY
