"""Whether a graph that a method leaves in an attribute is still there in the next step."""

import ast
import re
from itertools import islice

from codemods.analysis.flow.graphs import is_pooled
from codemods.analysis.flow.records import Flow, Harm, Hazard
from codemods.analysis.project import Project, Routine, attribute_of_self, routines_in
from codemods.analysis.suspects import confidence_in
from codemods.findings import Confidence
from codemods.source import last_name

CLEARING = ("clear", "fill_", "zero_")


def confidence_of_kept(project: Project, flow: Flow, hazard: Hazard) -> Confidence | None:
    """Much code keeps state on purpose, and leaves it to its users to start afresh or to run without gradients."""
    confidence = confidence_in(project, flow, hazard)
    if confidence is not Confidence.LIKELY:
        return confidence
    is_meant = hazard.harm is not Harm.STATISTIC and (_is_optional(hazard) or _is_started_afresh(project, hazard))
    is_a_cache = hazard.harm is Harm.RECORD and not is_pooled(hazard.needs)
    return Confidence.POSSIBLE if is_meant or is_a_cache or _is_detached(project, hazard.name) else confidence


def confidence_of_derived(project: Project, hazard: Hazard) -> Confidence | None:
    """None if no method reads it."""
    owner = hazard.spot.routine.owner
    methods = [method for method in project.methods(owner) if method.name != "__init__"] if owner else []
    if not any(hazard.name == attribute_of_self(node) for method in methods for node in method.nodes):
        return None
    is_renewed = _is_started_afresh(project, hazard) or _is_detached(project, hazard.name)
    return Confidence.POSSIBLE if is_renewed else Confidence.LIKELY


def _is_optional(hazard: Hazard) -> bool:
    routine, node = hazard.spot
    tests = (outer.test for outer in routine.source.ancestors(node) if isinstance(outer, ast.If))
    return any({hazard.name, "training"}.isdisjoint(map(last_name, ast.walk(test))) for test in tests)


def _is_detached(project: Project, name: str) -> bool:
    held = rf"\.{re.escape(name)}\b"
    cut = re.compile(rf"{held}\.detach_\(|{held}.*=.*({held}.*\.detach\(|{held}\.data\b)")
    sources = project.sources.mentioning(name, f".{name}")
    return any(cut.search(line) for source in sources for line in source.lines if name in line)


def is_bounded(hazard: Hazard) -> bool:
    """As a deque with a `maxlen` is."""
    name = hazard.name.rpartition(".")[2]
    return any(name in line.partition("=")[0] for line in hazard.spot.routine.source.lines if "maxlen" in line)


def _is_started_afresh(project: Project, hazard: Hazard) -> bool:
    """By any line but a constructor's, or one that only makes a missing value."""
    name, keeper = hazard.name, hazard.spot.routine
    lineage = project.lineage(keeper.owner) if keeper.owner else []
    if any("setattr(" in method.text and method != keeper for cls in lineage[:1] for method in project.methods(cls)):
        return True
    for source in project.sources.mentioning(name, f".{name}"):
        for routine in (r for r in routines_in(source) if r.name != "__init__" and r.mentions(f".{name}")):
            if routine != keeper and _is_left_unused(project, routine, keeper):
                continue
            owner = routine.owner
            is_related = owner is not None and (owner in lineage or keeper.owner in project.lineage(owner))
            for node in (node for node in routine.nodes if isinstance(node, ast.Attribute) and node.attr == name):
                is_set = not isinstance(node.ctx, ast.Load) or last_name(source.parents[node]) in CLEARING
                if is_set and (is_related or not attribute_of_self(node)):
                    statement = source.statement_of(node)
                    tests = [outer.test for outer in source.ancestors(node) if isinstance(outer, ast.If)]
                    is_lazy = any(_is_missing(test, name) for test in tests[:1])
                    if statement is not hazard.spot.node and not (routine == keeper and (is_lazy or not tests)):
                        return True
    return False


def _is_left_unused(project: Project, reset: Routine, keeper: Routine) -> bool:
    """The project trains the layer, and never takes the fresh start. A library leaves that to its users."""
    if not reset.owner or reset.owner != keeper.owner or reset.name == "forward":
        return False
    users = project.sources.mentioning(reset.owner.node.name, ".backward(")
    mentions = (source.data.count(reset.name.encode()) for source in project.sources.mentioning(reset.name))
    return any(users) and sum(islice(mentions, 2)) == 1


def _is_missing(test: ast.expr, name: str) -> bool:
    parts = test.values if isinstance(test, ast.BoolOp) else [test]
    return all(any(name in (last_name(n), getattr(n, "value", None)) for n in ast.walk(part)) for part in parts)
