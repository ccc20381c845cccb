"""Finds the code that a branch has touched, for `--changed-since`."""

import ast
import contextlib
from dataclasses import dataclass
from pathlib import Path

from codemods.source.file import Source, SourceError
from codemods.source.nodes import last_line
from codemods.source.outline import Function
from codemods.source.project import Project
from fixgraph.patch.changed_statements import edits_between
from verifier.record import Place


@dataclass(frozen=True)
class Touched:
    """The lines of each top-level class or function that has changed. Any other change counts for its whole file."""

    spans: dict[Path, set[range]]

    def has(self, place: Place) -> bool:
        return any(place.line in span for span in self.spans.get(place.path, ()))


def touched_by(project: Project, before: dict[Path, bytes | None]) -> Touched:
    spans: dict[Path, set[range]] = {}
    for path, data in ((path, data) for path, data in before.items() if path in project.sources):
        old, new = None, project.sources[path]
        with contextlib.suppress(SourceError):  # then all of it is new
            old = None if data is None else Source(path, data)
        whole = range(1, len(new.lines) + 1)
        for _, first, last in (span for edit in edits_between(old, new) for span in edit.statements):
            for node in (node for node in new.tree.body if node.lineno <= last and first <= last_line(node)):
                is_apart = isinstance(node, ast.ClassDef | Function | ast.Import | ast.ImportFrom)
                spans.setdefault(path, set()).add(range(node.lineno, last_line(node) + 1) if is_apart else whole)
    return Touched(spans)
