"""How a user switches a rule off: with a comment on a line, a comment for a file, or the settings."""

import ast
import re
from collections.abc import Iterator

from codemods.findings import Finding
from codemods.rules import all_rules
from codemods.source.file import Source
from codemods.source.magics import magic_of
from codemods.source.nodes import last_line
from codemods.source.project import Project, cached_per_project

IGNORE = re.compile(r"#\s*fixgraph:\s*ignore\b(?:\[([^\]]*)\])?")


def ignore_comment(finding: Finding) -> str:
    return f"# fixgraph: ignore[{finding.rule}]"


def _listed(text: str) -> list[str]:
    return [name.strip() for match in IGNORE.findall(text) for name in match.split(",")]


def _names(lines: list[str], finding: Finding) -> bool:
    return not {finding.rule, all_rules()[finding.rule].NAME}.isdisjoint(_listed("\n".join(lines)))


def on_its_line(project: Project, finding: Finding) -> str:
    place = finding.at.place
    source = project.sources.get(place.path)
    lines = source.lines[place.line - 1 : place.end_line or place.line] if source else []
    return f"the line is marked `{ignore_comment(finding)}`" * _names(lines, finding)


def for_the_whole_file(project: Project, finding: Finding) -> str:
    source = project.sources.get(finding.at.place.path)
    if source and _names(_header(project, source), finding):
        return f"the file is marked `{ignore_comment(finding)}`"
    return f"{finding.rule} is switched off by `select` or `ignore`" * (finding.rule in project.rules_off)


@cached_per_project
def _header(project: Project, source: Source) -> list[str]:
    """The comments with a line of their own, above all code but the docstring and the imports."""
    covered, end = set[int](), len(source.lines)
    for node in source.tree.body:
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not (is_text or isinstance(node, ast.Import | ast.ImportFrom | ast.Pass) or magic_of(node)):
            end = node.lineno - 1
            break
        covered.update(range(node.lineno, last_line(node) + 1))
    return [line for number, line in enumerate(source.lines[:end], 1) if number not in covered]


def unknown_rules(source: Source) -> Iterator[tuple[int, str]]:
    """The line of each comment that silences nothing, with what it names."""
    known = {name for rule in all_rules().values() for name in (rule.CODE, rule.NAME)}
    for number, line in enumerate(source.lines, 1) if b"fixgraph:" in source.data else ():
        yield from ((number, name) for name in _listed(line) if name not in known)
