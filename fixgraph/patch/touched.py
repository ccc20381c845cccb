"""Finds the code that a branch has touched, for `--changed-since`."""

import ast
import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path

from codemods.source.file import Source, SourceError
from codemods.source.nodes import last_line
from codemods.source.outline import Function
from codemods.source.project import Project
from fixgraph.patch.changed_statements import edits_between
from verifier.record import Place

WHOLE_FILE = range(1, sys.maxsize)


@dataclass(frozen=True)
class Touched:
    """The lines of each top-level class or function that has changed. A constant counts for the files that use it."""

    spans: dict[Path, set[range]]

    def has(self, place: Place) -> bool:
        return any(place.line in span for span in self.spans.get(place.path, ()))


def touched_by(project: Project, before: dict[Path, bytes | None]) -> Touched:
    spans: dict[Path, set[range]] = {}
    for path, data in ((path, data) for path, data in before.items() if path in project.sources):
        old, new = None, project.sources[path]
        with contextlib.suppress(SourceError):  # then all of it is new
            old = None if data is None else Source(path, data)
        for _, first, last in (span for edit in edits_between(old, new) for span in edit.statements):
            for node in (node for node in new.tree.body if node.lineno <= last and first <= last_line(node)):
                if isinstance(node, ast.ClassDef | Function | ast.Import | ast.ImportFrom):
                    spans.setdefault(path, set()).add(range(node.lineno, last_line(node) + 1))
                    continue
                names = {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
                for file in {path, *(file for name in names for file in project.sources.importing(path, name))}:
                    spans.setdefault(file, set()).add(WHOLE_FILE)
    return Touched(spans)
