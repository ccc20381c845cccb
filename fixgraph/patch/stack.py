"""A stack of edits on the project as it was read. Nothing here touches the disk."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import zip_longest
from pathlib import Path

from codemods.findings import Decline, Finding, Fix
from codemods.source.file import Source, SourceError
from codemods.source.project import Project
from fixgraph.patch.diffs import LineMap
from fixgraph.patch.rewrites import Rewrite, header_span, rewritten
from verifier.plan import EditedLines, OutOfPlace, Span
from verifier.record import Label, Place


@dataclass(frozen=True)
class Change:
    """Some neighbouring lines that an edit has replaced."""

    path: Path
    start: int  # of the new ones, from 0
    old: list[str]
    new: list[str]
    stored: list[bytes]  # the old ones, as the file had them


@dataclass(frozen=True)
class Patch:
    original: Project
    project: Project  # with the edits
    edits: tuple[EditedLines, ...] = ()  # in the lines of `project`
    permit: Callable[[Iterable[Path]], None] = lambda _: None  # may decline an edit to these files

    @classmethod
    def empty(cls, project: Project) -> "Patch":
        return cls(project, project)

    @cached_property
    def files(self) -> dict[Path, bytes]:
        """The edited files as a run sees them. For a notebook that is its script."""
        before = self.original.sources.code
        return {path: code for path, code in self.project.sources.code.items() if code != before[path]}

    @property
    def stored(self) -> dict[Path, bytes]:
        """The edited files as they are written to disk."""
        return {path: self.project.sources[path].stored for path in self.files}

    def with_fix(self, fix: Fix, joined: bool = False) -> "Patch":
        """With `joined`, it becomes a part of the last edit."""
        return self._with_files(rewritten(fix), fix, joined)

    def with_each(self, fixes: Sequence[Fix]) -> Iterator["Patch"]:
        """One after the other, although all are made for the present files."""
        patch = self
        for count, fix in enumerate(fixes, 1):
            if write := fix.rebinding:
                line = patch.span(Place(fix.edits[0].source.path, write.line), self)[1]
                fix = replace(fix, rebinding=replace(write, line=line))
            files = rewritten(Fix(tuple(edit for each in fixes[:count] for edit in each.edits)))
            yield (patch := patch._with_files(files, fix))

    def _with_files(self, files: Mapping[Path, bytes], fix: Fix | None, joined: bool = False) -> "Patch":
        files = {path: data for path, data in files.items() if data != self.project.sources[path].data}
        if not files:
            raise Decline("the edit changes nothing")
        self.permit(files)
        try:
            project = self.project.with_files(files)
        except SourceError as error:
            raise Decline(f"the edited file {error}") from error
        edits, statements = list(self.edits), list[Span]()
        for path in files:
            before, after = self.project.sources[path], project.sources[path]
            edits = [_moved(edit, path, LineMap(before.lines, after.lines)) for edit in edits]
            statements += _changed_statements(before, after)
        if joined:
            edits[-1] = replace(edits[-1], statements=(*edits[-1].statements, *statements))
        elif fix:
            write = OutOfPlace(fix.edits[0].source.path, **vars(fix.rebinding)) if fix.rebinding else None
            edits.append(
                EditedLines(tuple(statements), fix.repeats_forward, write, meaning=fix.meaning, is_chosen=fix.is_chosen)
            )
        return replace(self, project=project, edits=tuple(edits))

    def changes(self, earlier: "Patch") -> list[Change]:
        return [
            Change(
                new.path,
                start,
                old.lines[old_start:old_end],
                new.lines[start:end],
                old.data.splitlines(True)[old_start:old_end],
            )
            for old, new in self.since(earlier).changed
            for tag, old_start, old_end, start, end in LineMap(old.lines, new.lines).blocks
            if tag != "equal"
        ]

    def undoing(self, made: "Patch", changes: Sequence[Change]) -> "Patch | None":
        """The changes are in the lines of `made`. None if a later edit has touched one of them."""
        files = {change.path: self.project.sources[change.path].data.splitlines(True) for change in changes}
        for change in reversed(changes):
            lines = LineMap(made.project.sources[change.path].lines, self.project.sources[change.path].lines)
            if (span := lines.unchanged(change.start, change.start + len(change.new))) is None:
                return None
            files[change.path][slice(*span)] = change.stored
        return self._with_files({path: b"".join(lines) for path, lines in files.items()}, None)

    def since(self, earlier: "Patch") -> Rewrite:
        return Rewrite(earlier.project, self.project)

    def span(self, place: Place, earlier: "Patch | None" = None) -> Span:
        """Where a place of the original files, or of an earlier patch's, is now."""
        if place.path not in self.files:
            return place.path, place.line, place.end_line or place.line
        before = earlier.project if earlier else self.original
        lines = LineMap(before.sources[place.path].lines, self.project.sources[place.path].lines)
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

        reason = self.renumbered(finding.declined, self.original)
        return replace(finding, at=restored(finding.at), labels=tuple(map(restored, finding.labels)), declined=reason)

    def renumbered(self, text: str, earlier: Project) -> str:
        """With each `file:line` of this patch's files as it was in an earlier version."""

        def followed(lines: LineMap, found: re.Match[str]) -> str:
            return f"{found[1]}:{lines.follow(int(found[2]))[0]}"

        for old, new in Rewrite(earlier, self.project).changed:
            place = rf"(?<![\w.-])({re.escape(new.path.name)}):(\d+)"
            text = re.sub(place, partial(followed, LineMap(new.lines, old.lines)), text)
        return text


def _changed_statements(before: Source, after: Source) -> list[Span]:
    """A line that was only indented need not run. If lines were only removed, the one after them stands in."""
    old, new = ([line.strip() for line in source.lines] for source in (before, after))
    lines = [line for line in LineMap(old, new).changed if new[line - 1] and not new[line - 1].startswith("#")]
    first = next(index for index, pair in enumerate(zip_longest(before.lines, after.lines)) if pair[0] != pair[1])
    following = [index + 1 for index in range(first, len(new)) if new[index] and not new[index].startswith("#")]
    changed = (after.statement_at(Place(after.path, line)) for line in lines or following[:1])
    return list(dict.fromkeys(header_span(after.path, statement) for statement in changed if statement))


def _moved(edit: EditedLines, path: Path, lines: LineMap) -> EditedLines:
    def follow(file: Path, line: int) -> int:
        return lines.follow(line)[0] if file == path else line

    write = edit.out_of_place
    return replace(
        edit,
        statements=tuple((file, follow(file, first), follow(file, last)) for file, first, last in edit.statements),
        out_of_place=write and replace(write, line=follow(write.path, write.line)),
    )
