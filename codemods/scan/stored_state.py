"""Rates the fault of a graph that a method leaves in an attribute: is it still there in the next step?"""

import ast

from codemods.analysis.attribute_resets import is_detached_anywhere, is_reset_elsewhere
from codemods.findings import Confidence
from codemods.flow.flow_facts import Flow, FlowFault, FlowFaultKind
from codemods.flow.graph_nodes import is_pooled
from codemods.scan.flow_selection import confidence_in
from codemods.source.nodes import last_name
from codemods.source.project import Project


def confidence_of_stored(project: Project, flow: Flow, fault: FlowFault) -> Confidence | None:
    """Much code keeps state on purpose, and expects its users to reset it or to run without gradients."""
    # A plain accumulator may be a cache, such as one for decoding.
    is_a_cache = fault.kind is FlowFaultKind.ACCUMULATOR and not is_pooled(fault.grad_source)
    confidence = confidence_in(project, flow, fault._replace(is_sure=fault.is_sure and not is_a_cache))
    if confidence is not Confidence.LIKELY:
        return confidence
    is_meant = fault.kind is not FlowFaultKind.STATISTIC and (
        _is_optional(fault) or is_reset_elsewhere(project, *fault.location, fault.name)
    )
    return Confidence.POSSIBLE if is_meant or is_detached_anywhere(project, fault.name) else confidence


def _is_optional(fault: FlowFault) -> bool:
    tests = fault.location.procedure.source.tests_around(fault.location.node)
    return any({fault.name, "training"}.isdisjoint(map(last_name, ast.walk(test))) for test in tests)
