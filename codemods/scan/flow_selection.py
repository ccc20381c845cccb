"""Follows a file's suspect functions and their callers, and says how sure each hazard is."""

from collections.abc import Iterable, Iterator

from codemods.analysis.call_graph import (
    CALLER_DEPTH,
    MOST_IMPORTERS,
    MOST_SEARCHED,
    near_callers,
    runs_without_gradients,
)
from codemods.findings import Confidence
from codemods.flow.flow_facts import Backward, Flow, Harm, Hazard
from codemods.flow.graph_nodes import CERTAIN, POSSIBLE, USUAL, Argument
from codemods.flow.interpreter import flow_of
from codemods.scan.prefilter import SHORT, is_of_a_network, suspects_in
from codemods.source import torch_facts as facts
from codemods.source.file import Source
from codemods.source.procedures import Procedure
from codemods.source.project import Project
from codemods.torch_usage.backward_calls import calls_backward, is_evaluating_loop

KEEPING = (Harm.STATE, Harm.BLEND, Harm.STATISTIC, Harm.RECORD)


def flows_from(project: Project, source: Source, include_possible: bool) -> Iterator[Flow]:
    suspects = suspects_in(project, source)
    pending = [procedure for procedure in suspects if _is_near_a_network(project, procedure)]
    depths = dict.fromkeys(pending, 0)
    for procedure in pending:
        yield (flow := flow_of(project, procedure))
        if depths[procedure] < CALLER_DEPTH and procedure.name:
            for caller in _callers_that_matter(project, flow):
                is_recording = caller not in depths and caller.decorators.isdisjoint(facts.NO_GRAD)
                if is_recording and (flow.training or _is_near_a_network(project, caller)):
                    depths[caller] = depths[procedure] + 1
                    pending.append(caller)
    yield from (flow_of(project, procedure) for procedure in suspects if include_possible and procedure not in depths)


def _is_near_a_network(project: Project, procedure: Procedure) -> bool:
    """A method of a processor, a scheduler or an optimizer has no sure gradient, and there are many."""
    if procedure.owner is None or procedure.name == facts.TRAINING_STEP:
        return True
    text = procedure.text
    return (
        calls_backward(text)
        or is_evaluating_loop(text)
        or "requires_grad" in text
        or is_of_a_network(project, procedure)
    )


def _callers_that_matter(project: Project, flow: Flow) -> Iterable[Procedure]:
    """If what they pass decides whether there is a fault."""
    procedure = flow.procedure
    harms = {h.harm for h in flow.hazards if h.is_sure and h.needs.need and not _is_likely_in(project, procedure, h)}
    writes = (write for origin, write in flow.outer_writes if isinstance(origin, Argument) and write.is_sure)
    is_writing = any(write.is_to_a_tensor for write in writes)
    is_a_setter = len(procedure.statements) < SHORT and procedure.name not in ("__init__", "forward")
    is_a_setter &= procedure.mentions("register_buffer") or procedure.mentions("setattr(")
    is_a_setter &= any(value.graph and isinstance(value.graph.origin, Argument) for value in flow.stored.values())
    trains = any(isinstance(event, Backward) for event in flow.training)
    if not (harms or is_writing or is_a_setter or trains):
        return ()
    is_for_others = harms - {Harm.LEAF} or procedure.name == "forward"
    return near_callers(project, procedure, MOST_SEARCHED if trains else MOST_IMPORTERS if is_for_others else 0)


def _is_likely_in(project: Project, procedure: Procedure, hazard: Hazard) -> bool:
    need, is_entry = hazard.needs.need, procedure.name == "forward" and procedure.owner is not None
    if hazard.harm is Harm.LEAF:  # it fails at once, so code that is in use has its `no_grad` further out
        return need == CERTAIN and (is_entry or procedure.name in ("", "__init__") or calls_backward(procedure.text))
    if hazard.harm in KEEPING and not is_entry:
        return need == CERTAIN and calls_backward(procedure.text)
    if hazard.harm is Harm.SAVED and is_entry and hazard.needs.operation in facts.SAVE_INPUT | facts.SAVE_OUTPUT:
        return need >= POSSIBLE
    if hazard.harm is Harm.SAVED and hazard.needs.operation in facts.ACTIVATIONS and not hazard.is_to_argument:
        is_entry = procedure.owner is None or project.is_network(procedure.owner)  # as a loss function is
    return need == CERTAIN or (need == USUAL and is_entry)


def confidence_in(project: Project, flow: Flow, hazard: Hazard) -> Confidence | None:
    """None if no gradient is in sight."""
    procedure, need = flow.procedure, hazard.needs.need
    if hazard.is_sure and _is_likely_in(project, procedure, hazard) and not runs_without_gradients(project, procedure):
        return Confidence.LIKELY
    # Most methods that keep an argument are given no tensor.
    return Confidence.POSSIBLE if need >= (USUAL if hazard.harm in KEEPING else POSSIBLE) else None
