"""What scanning one file gave, in a form that can be stored and sent."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from codemods.engine import scan
from codemods.findings import Confidence, Finding, Fix
from codemods.source.file import Source, SourceError
from codemods.source.file_set import Dependencies, Sources
from codemods.source.project import Project
from codemods.suppression import unknown_rules
from fixgraph.errors import FixgraphError
from fixgraph.project.settings import rule_named
from verifier.record import Label, position


@dataclass(frozen=True)
class StoredFinding:
    """A finding without its edits, which point into syntax trees."""

    rule: str
    message: str
    confidence: Confidence
    at: Label
    labels: tuple[Label, ...]
    declined: str
    are_safe: tuple[bool, ...]  # its fixes

    @classmethod
    def of(cls, found: Finding) -> "StoredFinding":
        are_safe = tuple(fix.safe for fix in found.fixes)
        return cls(found.rule, found.message, found.confidence, found.at, found.labels, found.declined, are_safe)

    @property
    def finding(self) -> Finding:
        fixes = tuple(Fix((), safe) for safe in self.are_safe)
        return Finding(self.rule, self.message, self.confidence, self.at, self.labels, fixes, self.declined)


@dataclass(frozen=True)
class Entry:
    parses: bool
    errors: list[str]  # these and the notes go on from the file's name
    notes: list[str]
    findings: list[StoredFinding]
    read: list[str]  # the files and the words that it depends on
    words: list[str]


def left_alone(error: SourceError, what: str = "It") -> str:
    return f"{error.position}: {error}. {what} was left alone."


def entry_for(sources: Sources, include_possible: bool, path: Path) -> Entry:
    """It starts from a new project, so that each file and word that it depends on is noted."""
    needed = sources.dependencies = Dependencies()
    is_new = not sources.is_parsed(path)
    if not (source := sources.get(path)):
        return Entry(False, [left_alone(sources.errors[path])], [], [], [], [])
    findings = list(map(StoredFinding.of, scan(Project(sources), [path], include_possible)))
    errors = [left_alone(error, "The cell") for error in source.broken_cells.values()]
    read, words = sorted(map(str, needed.read - {path})), sorted(word.decode() for word in needed.words)
    if is_new:  # most files are needed by no other
        sources.release(path)
    return Entry(True, errors, list(_futile_comments(source)), findings, read, words)


def _futile_comments(source: Source) -> Iterator[str]:
    for line, name in unknown_rules(source):
        try:
            advice = f"write `{rule_named(name).CODE}`" if name else "name the rule, as in `ignore[FG301]`"
        except FixgraphError as error:
            advice = str(error)
        yield f":{position(line, source.cell_at(line))}: the comment silences nothing: {advice}"
