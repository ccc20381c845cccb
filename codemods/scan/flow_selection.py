"""Runs the flow analysis on a file's candidate functions and their callers, and rates the faults it finds."""

from collections.abc import Iterable, Iterator

from codemods.analysis.call_graph import (
    CALLER_DEPTH,
    MOST_IMPORTERS,
    MOST_SEARCHED,
    nearby_callers,
    runs_without_gradients,
)
from codemods.findings import Confidence
from codemods.flow.flow_facts import Flow, FlowFault, FlowFaultKind, StaticBackward
from codemods.flow.graph_nodes import CERTAIN_GRAD, LIKELY_GRAD, POSSIBLE_GRAD, ArgumentOrigin
from codemods.flow.interpreter import flow_of
from codemods.scan.prefilter import SHORT, belongs_to_a_network, candidates_in
from codemods.source import torch_facts as facts
from codemods.source.file import Source
from codemods.source.procedures import Procedure
from codemods.source.project import Project
from codemods.torch_usage.backward_calls import calls_backward, is_evaluating_loop

STORED_GRAPHS = (FlowFaultKind.STATE, FlowFaultKind.MOVING_AVERAGE, FlowFaultKind.STATISTIC, FlowFaultKind.ACCUMULATOR)


def flows_from(project: Project, source: Source, include_possible: bool) -> Iterator[Flow]:
    """With `include_possible`, also the flows of methods that belong to no network."""
    candidates = candidates_in(project, source)
    pending = [procedure for procedure in candidates if _is_near_a_network(project, procedure)]
    depths = dict.fromkeys(pending, 0)
    for procedure in pending:
        yield (flow := flow_of(project, procedure))
        if depths[procedure] < CALLER_DEPTH and procedure.name:
            for caller in _callers_that_matter(project, flow):
                is_recording = caller not in depths and caller.decorators.isdisjoint(facts.NO_GRAD)
                if is_recording and (flow.training or _is_near_a_network(project, caller)):
                    depths[caller] = depths[procedure] + 1
                    pending.append(caller)
    yield from (flow_of(project, procedure) for procedure in candidates if include_possible and procedure not in depths)


def _is_near_a_network(project: Project, procedure: Procedure) -> bool:
    """Leaves out the methods of processors, schedulers and optimizers: there are many, with no sure gradient."""
    if procedure.owner is None or procedure.name == facts.TRAINING_STEP:
        return True
    text = procedure.text
    return (
        calls_backward(text)
        or is_evaluating_loop(text)
        or "requires_grad" in text
        or belongs_to_a_network(project, procedure)
    )


def _callers_that_matter(project: Project, flow: Flow) -> Iterable[Procedure]:
    """The function's callers, if what they pass decides whether there is a fault."""
    procedure = flow.procedure
    sure = (fault for fault in flow.faults if fault.is_sure and fault.grad_source.grad_level)
    kinds = {fault.kind for fault in sure if not _is_likely_in(project, procedure, fault)}
    writes = (write for origin, write in flow.external_writes if isinstance(origin, ArgumentOrigin) and write.is_sure)
    is_writing = any(write.is_to_a_tensor for write in writes)
    is_a_setter = len(procedure.statements) < SHORT and procedure.name not in ("__init__", "forward")
    is_a_setter &= procedure.mentions("register_buffer") or procedure.mentions("setattr(")
    is_a_setter &= any(value.graph and isinstance(value.graph.origin, ArgumentOrigin) for value in flow.stored.values())
    trains = any(isinstance(event, StaticBackward) for event in flow.training)
    if not (kinds or is_writing or is_a_setter or trains):
        return ()
    is_for_others = kinds - {FlowFaultKind.LEAF_WRITE} or procedure.name == "forward"
    return nearby_callers(project, procedure, MOST_SEARCHED if trains else MOST_IMPORTERS if is_for_others else 0)


def _is_likely_in(project: Project, procedure: Procedure, fault: FlowFault) -> bool:
    """Whether the tensor likely needs a gradient, judging by this function alone."""
    level, operation = fault.grad_source.grad_level, fault.grad_source.operation
    is_entry = procedure.name == "forward" and procedure.owner is not None
    if fault.kind is FlowFaultKind.LEAF_WRITE:  # it raises at once, so working code has a `no_grad` further out
        is_outermost = is_entry or procedure.name in ("", "__init__")
        return level == CERTAIN_GRAD and (is_outermost or calls_backward(procedure.text))
    if fault.kind in STORED_GRAPHS and not is_entry:
        return level == CERTAIN_GRAD and calls_backward(procedure.text)
    if fault.kind is FlowFaultKind.SAVED_WRITE:
        if is_entry and operation in facts.SAVE_INPUT | facts.SAVE_OUTPUT:
            return level >= POSSIBLE_GRAD
        if operation in facts.ACTIVATIONS and not fault.is_to_argument:
            is_entry = procedure.owner is None or project.is_network(procedure.owner)  # also a loss function
    return level == CERTAIN_GRAD or (level == LIKELY_GRAD and is_entry)


def confidence_in(project: Project, flow: Flow, fault: FlowFault) -> Confidence | None:
    """How confident a finding for the fault is. None if nothing suggests that a gradient is needed."""
    procedure, grad_level = flow.procedure, fault.grad_source.grad_level
    if fault.is_sure and _is_likely_in(project, procedure, fault) and not runs_without_gradients(project, procedure):
        return Confidence.LIKELY
    # Most methods that store an argument are not given a tensor.
    least = LIKELY_GRAD if fault.kind in STORED_GRAPHS else POSSIBLE_GRAD
    return Confidence.POSSIBLE if grad_level >= least else None
