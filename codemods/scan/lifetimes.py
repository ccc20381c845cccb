"""Whether a graph that a method leaves in an attribute is still there in the next step."""

import ast
import re
from collections.abc import Iterator
from itertools import islice

from codemods.analysis.call_graph import MOST_SEARCHED
from codemods.findings import Confidence
from codemods.flow.flow_facts import Flow, Harm, Hazard
from codemods.flow.graph_nodes import is_pooled
from codemods.scan.flow_selection import confidence_in
from codemods.source.nodes import last_name
from codemods.source.procedures import Procedure, attribute_of_self, procedures_in
from codemods.source.project import Project, of_all_files

CLEARING = ("clear", "fill_", "zero_")


def confidence_of_kept(project: Project, flow: Flow, hazard: Hazard) -> Confidence | None:
    """Much code keeps state on purpose, and leaves it to its users to start afresh or to run without gradients."""
    is_a_cache = hazard.harm is Harm.RECORD and not is_pooled(hazard.needs)  # such as one for decoding
    confidence = confidence_in(project, flow, hazard._replace(is_sure=hazard.is_sure and not is_a_cache))
    if confidence is not Confidence.LIKELY:
        return confidence
    is_meant = hazard.harm is not Harm.STATISTIC and (_is_optional(hazard) or _is_started_afresh(project, hazard))
    return Confidence.POSSIBLE if is_meant or _is_detached(project, hazard.name) else confidence


def confidence_of_derived(project: Project, hazard: Hazard) -> Confidence | None:
    """None if no method reads it."""
    owner = hazard.spot.procedure.owner
    methods = [method for method in project.methods(owner) if method.name != "__init__"] if owner else []
    if not any(hazard.name == attribute_of_self(node) for method in methods for node in method.nodes):
        return None
    is_renewed = _is_started_afresh(project, hazard) or _is_detached(project, hazard.name)
    return Confidence.POSSIBLE if is_renewed else Confidence.LIKELY


def _tests_around(procedure: Procedure, node: ast.AST) -> list[ast.expr]:
    """The innermost first."""
    return [outer.test for outer in procedure.source.ancestors(node) if isinstance(outer, ast.If)]


def _is_optional(hazard: Hazard) -> bool:
    tests = _tests_around(*hazard.spot)
    return any({hazard.name, "training"}.isdisjoint(map(last_name, ast.walk(test))) for test in tests)


@of_all_files
def _is_detached(project: Project, name: str) -> bool:
    held = rf"\.{re.escape(name)}\b"
    cut = re.compile(rf"{held}\.detach_\(|{held}.*=.*({held}.*\.detach\(|{held}\.data\b)")
    sources = project.sources.mentioning(name, f".{name}")
    return any(cut.search(line) for source in sources for line in source.lines if name in line)


def is_bounded(hazard: Hazard) -> bool:
    """As a deque with a `maxlen` is."""
    name = hazard.name.rpartition(".")[2]
    return any(name in line.partition("=")[0] for line in hazard.spot.procedure.source.lines if "maxlen" in line)


def _is_started_afresh(project: Project, hazard: Hazard) -> bool:
    """By any line but a constructor's, or one that only makes a missing value."""
    name, (keeper, keeping) = hazard.name, hazard.spot
    if not (owner := keeper.owner):
        return False
    if any("setattr(" in method.text and method != keeper for method in project.methods(owner)):
        return True
    paths = islice(project.sources.importing(owner.source.path, owner.node.name), MOST_SEARCHED)
    files = [owner.source, *filter(None, map(project.sources.get, paths))]
    procedures = (
        procedure for source in files for procedure in procedures_in(source) if procedure.mentions(f".{name}")
    )
    heirs = (procedure for procedure in procedures if procedure.owner and owner in project.lineage(procedure.owner))
    for procedure in dict.fromkeys([*project.methods(owner), *heirs]):
        for node in _settings(procedure, name):
            if procedure == keeper:
                tests = _tests_around(procedure, node)
                if tests and not _is_missing(tests[0], name) and procedure.source.statement_of(node) is not keeping:
                    return True
            elif not _is_left_unused(project, procedure):
                return True
    return _is_set_from_outside(project, name)


def _settings(procedure: Procedure, name: str) -> Iterator[ast.Attribute]:
    for node in procedure.nodes if procedure.name != "__init__" and procedure.mentions(f".{name}") else ():
        if isinstance(node, ast.Attribute) and node.attr == name:
            is_cleared = last_name(procedure.source.parents[node]) in CLEARING
            yield from [node] if is_cleared or not isinstance(node.ctx, ast.Load) else ()


@of_all_files
def _is_set_from_outside(project: Project, name: str) -> bool:
    procedures = (
        procedure for source in project.sources.mentioning(name, f".{name}") for procedure in procedures_in(source)
    )
    return any(not attribute_of_self(node) for procedure in procedures for node in _settings(procedure, name))


def _is_left_unused(project: Project, reset: Procedure) -> bool:
    """The project trains the layer, and never takes the fresh start. A library leaves that to its users."""
    owner = reset.owner
    if owner is None or reset.name == "forward":
        return False
    return _is_never_called(project, reset.name) and _trains(project, owner.node.name)


@of_all_files
def _is_never_called(project: Project, method: str) -> bool:
    return not any(project.sources.mentioning(method, f".{method}"))


@of_all_files
def _trains(project: Project, network: str) -> bool:
    return any(project.sources.mentioning(network, ".backward("))


def _is_missing(test: ast.expr, name: str) -> bool:
    parts = test.values if isinstance(test, ast.BoolOp) else [test]
    return all(any(name in (last_name(n), getattr(n, "value", None)) for n in ast.walk(part)) for part in parts)
