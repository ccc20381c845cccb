"""Recognises a generation cache that a training loop passes in, from a write inside one of its methods."""

import ast

from codemods import edits
from codemods.analysis.definitions import Loop, reaching
from codemods.analysis.project import Project
from codemods.analysis.spelling import mentions
from codemods.findings import Edit
from codemods.nodes import last_name
from codemods.observations import Stack
from codemods.outline import header


def cache_argument(project: Project, written: Stack) -> tuple[str, tuple[Edit, ...]] | None:
    """The variable, and the edits that leave it out."""
    sites = project.sites(written)
    owner = sites[0].routine.owner if project.sites(written[:1]) else None
    if owner is None or project.is_network(owner):
        return None
    for site in sites[1:]:
        source, calls = site.source, (node for node in header(site.statement) if isinstance(node, ast.Call))
        loops = [outer for outer in source.ancestors(site.statement) if isinstance(outer, Loop)]
        for call, given in [(each, word.value) for each in calls for word in each.keywords]:
            name = given.id if isinstance(given, ast.Name) and loops else ""
            match reaching(source, site.statement, name):
                case [ast.Assign(value=ast.Call() as built) as made] if last_name(built) == owner.node.name:
                    if loops[0] not in source.ancestors(made) and len(mentions(site.routine, name)) == 2:
                        return name, (edits.drop_argument(source, call, given), edits.remove(source, made))
    return None
