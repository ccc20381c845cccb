"""What one fix does to the files, in the forms that reports need."""

import ast
import contextlib
import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from codemods.findings import Decline, Fix
from codemods.source.file import Source, SourceError
from codemods.source.nodes import last_line
from codemods.source.project import Project
from fixgraph.patch.diffs import LineMap, unified_diff
from verifier.record import Place

LONGEST_QUOTE = 160  # characters


def rewritten(fix: Fix) -> dict[Path, bytes]:
    from codemods.rewriting.editor import rewrite  # LibCST is slow to import, and `check` has no use for it

    return rewrite(fix)


@dataclass(frozen=True)
class Row:
    sign: str  # "-", "+" or " "
    line: int  # after the edit, or before it if the line is gone
    text: str


@dataclass(frozen=True)
class Hunk:
    path: Path
    cell: int | None
    rows: tuple[Row, ...]


@dataclass(frozen=True)
class Rewrite:
    before: Project
    after: Project

    @classmethod
    def by(cls, fix: Fix) -> "Rewrite | None":
        """None if the edit cannot be made."""
        before = Project(edit.source for edit in fix.edits)
        with contextlib.suppress(Decline, SourceError):
            return cls(before, before.with_files(rewritten(fix)))
        return None

    @property
    def as_a_diff(self) -> str:
        """Its paths start from the current folder, or from the one in which a package is installed."""
        files = {new.path: new.stored for _, new in self.changed}
        folders = (
            Path.cwd(),
            *(folder for path in files for folder in path.parents if folder.name.endswith("-packages")),
        )
        fitting = (folder for folder in folders[::-1] if all(path.is_relative_to(folder) for path in files))
        return unified_diff(self.before, files, next(fitting, Path("/"))).decode(errors="surrogateescape")

    @property
    def changed(self) -> Iterator[tuple[Source, Source]]:
        old, new = self.before.sources, self.after.sources
        return ((old[path], new[path]) for path in new if old.stored[path] != new.stored[path])

    @property
    def new_lines(self) -> tuple[str, ...]:
        lines = (new.typed[n - 1] for old, new in self.changed for n in LineMap(old.typed, new.typed).changed)
        return tuple(line for line in lines if line.strip())

    @property
    def new_statements(self) -> list[str]:
        """The changed statements, whole: one line of a longer one, such as `).detach()`, would say nothing."""
        lines = ((new, line) for old, new in self.changed for line in LineMap(old.typed, new.typed).changed)
        return list(dict.fromkeys(statement_text(new, line) for new, line in lines if new.typed[line - 1].strip()))

    def hunks(self, context: int = 3) -> Iterator[Hunk]:
        for old, new in self.changed:
            edited = _parts(new)
            for cell, lines in _parts(old).items():
                yield from (Hunk(old.path, cell, rows) for rows in _hunks(lines, edited[cell], context))


def _parts(source: Source) -> dict[int | None, list[str]]:
    if source.notebook:
        return {number: [line.rstrip("\r\n") for line in cell.typed] for number, cell in source.notebook.cells.items()}
    return {None: source.lines if source.lines[-1] else source.lines[:-1]}


def _hunks(old: list[str], new: list[str], context: int) -> Iterator[tuple[Row, ...]]:
    for group in difflib.SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(context):
        rows: list[Row] = []
        for tag, old_start, old_end, start, end in group:
            rows += [Row("-", index + 1, old[index]) for index in range(old_start, old_end) if tag != "equal"]
            rows += [Row(" " if tag == "equal" else "+", index + 1, new[index]) for index in range(start, end)]
        yield tuple(rows)


def statement_text(source: Source, line: int) -> str:
    """The statement that has this line, on one line and without its block."""
    statement = source.statement_at(Place(source.path, line))
    _, first, last = header_span(source.path, statement) if statement else (None, line, line)
    if first == last or not first <= line <= last:
        return source.typed[line - 1].strip()
    assert statement
    text = ast.unparse(statement).splitlines()[0]
    return text if len(text) <= LONGEST_QUOTE else f"{text[: LONGEST_QUOTE // 2]} ... {text[-LONGEST_QUOTE // 2 :]}"


def header_span(path: Path, statement: ast.stmt) -> tuple[Path, int, int]:
    """The statement's lines, without its block."""
    body = getattr(statement, "body", None)
    return path, statement.lineno, max(statement.lineno, body[0].lineno - 1) if body else last_line(statement)
