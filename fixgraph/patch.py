"""A stack of edits on the project as it was read. Nothing here touches the disk."""

import ast
from dataclasses import dataclass, replace
from pathlib import Path

from codemods.analysis.project import Project
from codemods.findings import Decline, Finding, Fix, Label
from codemods.source import Place, SourceError, last_line
from fixgraph.diffs import LineMap
from verifier.plan import Edit, OutOfPlace, Span


@dataclass(frozen=True)
class Patch:
    original: Project
    project: Project  # with the edits
    edits: tuple[Edit, ...] = ()  # in the lines of `project`
    summary: tuple[str, ...] = ()  # the lines that the last edit wrote

    @classmethod
    def empty(cls, project: Project) -> "Patch":
        return cls(project, project)

    @property
    def files(self) -> dict[Path, bytes]:
        sources = self.project.sources.items()
        return {path: source.data for path, source in sources if source.data != self.original.sources[path].data}

    def with_fix(self, fix: Fix) -> "Patch":
        from codemods.editor import rewrite  # LibCST is slow to import, and `check` has no use for it

        before = self.project.sources[fix.path]
        try:
            project = self.project.with_file(fix.path, rewrite(before, fix))
        except SourceError as error:
            raise Decline(f"the edited file would not parse: {error}") from error
        after = project.sources[fix.path]
        lines = LineMap(before.lines, after.lines)
        changed = (after.statement_at(Place(fix.path, n)) for n in lines.changed if after.lines[n - 1].strip())
        statements = tuple(dict.fromkeys(header_span(fix.path, s) for s in changed if s))
        if not statements:
            raise Decline("the edit changes nothing")
        write = OutOfPlace(fix.path, **vars(fix.rebinding)) if fix.rebinding else None
        earlier = (_moved(edit, fix.path, lines) for edit in self.edits)
        summary = tuple(after.lines[line - 1] for line in lines.changed)
        return Patch(self.original, project, (*earlier, Edit(statements, fix.repeats_forward, write)), summary)

    def span(self, place: Place) -> Span:
        """Where a place of the original files is now."""
        if place.path not in self.files:
            return place.path, place.line, place.end_line or place.line
        lines = LineMap(self.original.sources[place.path].lines, self.project.sources[place.path].lines)
        return place.path, lines.follow(place.line)[0], lines.follow(place.end_line or place.line)[0]

    def in_original(self, finding: Finding) -> Finding:
        """The finding with its places in the files as the user knows them."""

        def restored(label: Label) -> Label:
            path = label.place.path
            if path not in self.files:
                return label
            lines = LineMap(self.project.sources[path].lines, self.original.sources[path].lines)
            (line, same), (end_line, _) = map(lines.follow, (label.place.line, label.place.end_line or 0))
            place = replace(label.place, line=line, end_line=max(line, end_line)) if same else Place(path, line)
            return replace(label, place=place)

        return replace(finding, at=restored(finding.at), labels=tuple(map(restored, finding.labels)))


def header_span(path: Path, statement: ast.stmt) -> Span:
    """The statement's lines, without its block."""
    body = getattr(statement, "body", None)
    return path, statement.lineno, max(statement.lineno, body[0].lineno - 1) if body else last_line(statement)


def _moved(edit: Edit, path: Path, lines: LineMap) -> Edit:
    def follow(file: Path, line: int) -> int:
        return lines.follow(line)[0] if file == path else line

    write = edit.out_of_place
    return replace(
        edit,
        statements=tuple((file, follow(file, first), follow(file, last)) for file, first, last in edit.statements),
        out_of_place=write and replace(write, line=follow(write.path, write.line)),
    )
