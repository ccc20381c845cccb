"""Whether a graph that a method leaves in an attribute is still there in the next step."""

import ast

from codemods.analysis.attribute_resets import is_detached_anywhere, is_reset_elsewhere
from codemods.findings import Confidence
from codemods.flow.flow_facts import Flow, Harm, Hazard
from codemods.flow.graph_nodes import is_pooled
from codemods.scan.flow_selection import confidence_in
from codemods.source.nodes import last_name
from codemods.source.project import Project


def confidence_of_kept(project: Project, flow: Flow, hazard: Hazard) -> Confidence | None:
    """Much code keeps state on purpose, and leaves it to its users to start afresh or to run without gradients."""
    is_a_cache = hazard.harm is Harm.RECORD and not is_pooled(hazard.needs)  # such as one for decoding
    confidence = confidence_in(project, flow, hazard._replace(is_sure=hazard.is_sure and not is_a_cache))
    if confidence is not Confidence.LIKELY:
        return confidence
    is_meant = hazard.harm is not Harm.STATISTIC and (
        _is_optional(hazard) or is_reset_elsewhere(project, *hazard.spot, hazard.name)
    )
    return Confidence.POSSIBLE if is_meant or is_detached_anywhere(project, hazard.name) else confidence


def _is_optional(hazard: Hazard) -> bool:
    tests = hazard.spot.procedure.source.tests_around(hazard.spot.node)
    return any({hazard.name, "training"}.isdisjoint(map(last_name, ast.walk(test))) for test in tests)
