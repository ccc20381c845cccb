"""Finds the statements that may have the same fault as one that was repaired."""

import ast
from collections.abc import Iterator
from itertools import chain, islice

from codemods.harness_targets.trainable import definition_of
from codemods.source.nodes import last_name
from codemods.source.procedures import attribute_of_self, procedures_in
from codemods.source.project import Project
from verifier.record import Place

MOST_SIBLINGS, MOST_FILES = 12, 300


def siblings_of(project: Project, place: Place) -> list[Place]:
    """Copies of the statement, and those that differ only in their variables, in a function of the same name."""
    found: list[Place] = []
    for site in project.sites([place]):
        text, shape = ast.unparse(site.statement), [*_shape(site.statement)]
        words = (last_name(n) for n in ast.walk(site.statement) if isinstance(n, ast.Name | ast.Attribute))
        files = chain(
            project.sources.defining(site.procedure.name), project.sources.mentioning(max(words, key=len, default=""))
        )
        for procedure in (
            p for file in dict.fromkeys(islice(files, MOST_FILES)) for p in procedures_in(file) if definition_of(p)
        ):
            for other in (node for node in procedure.statements if type(node) is type(site.statement)):
                is_alike = procedure.name == site.procedure.name and [*_shape(other)] == shape
                if other is not site.statement and (is_alike or ast.unparse(other) == text):
                    found.append(procedure.source.place(other))
    return found[:MOST_SIBLINGS]


def _shape(statement: ast.stmt) -> Iterator[object]:
    """Its nodes, with each variable and attribute of `self` as the number of its first use."""
    numbers: dict[str, int] = {}
    for node in ast.walk(statement):
        is_variable = attribute_of_self(node) or isinstance(node, ast.Name)
        yield (
            type(node),
            numbers.setdefault(ast.unparse(node), len(numbers)) if is_variable else getattr(node, "attr", ""),
        )
