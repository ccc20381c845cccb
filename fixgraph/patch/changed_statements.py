"""Tells the verifier what somebody else's patch does. Comments and layout are no part of that."""

import ast
import difflib
from collections.abc import Iterator
from dataclasses import dataclass

from codemods.source.file import Source
from fixgraph.patch.rewrites import header_span
from verifier.plan import EditedLines, OutOfPlace

# Python reports no line for these.
NEVER_RUN = (ast.Global, ast.Nonlocal)


@dataclass(frozen=True)
class Statement:
    node: ast.stmt
    form: str  # without its blocks, but with the kinds of those that it stands in


def _statements(source: Source | None) -> list[Statement]:
    found = []
    for node in source.parents if source else ():
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        is_declaration = isinstance(node, NEVER_RUN) or (isinstance(node, ast.AnnAssign) and node.value is None)
        if source and isinstance(node, ast.stmt) and not is_text and not is_declaration:
            own = [value for name, value in ast.iter_fields(node) if name not in ("body", "orelse", "finalbody")]
            parts = [part for value in own for part in (value if isinstance(value, list) else [value])]
            texts = [ast.dump(p) if isinstance(p, ast.AST) else repr(p) for p in parts if not hasattr(p, "orelse")]
            nesting = [type(outer).__name__ for outer in (node, *source.ancestors(node))]
            found.append(Statement(node, repr([nesting, texts])))
    return sorted(found, key=lambda statement: (statement.node.lineno, statement.node.col_offset))


def edits_between(before: Source | None, after: Source) -> Iterator[EditedLines]:
    """One edit for each stretch of changed statements."""
    old, new = _statements(before), _statements(after)
    matcher = difflib.SequenceMatcher(None, [s.form for s in old], [s.form for s in new], autojunk=False)
    for tag, old_start, old_end, start, end in matcher.get_opcodes():
        added = [statement.node for statement in new[start:end]]
        if tag == "delete" and (
            around := [header_span(after.path, s.node) for s in new[max(0, start - 1) : start + 1]]
        ):
            yield EditedLines(((after.path, around[0][1], around[-1][2]),), generated=False)
        elif tag in ("insert", "replace"):
            write = _out_of_place(after, [statement.node for statement in old[old_start:old_end]], added)
            yield EditedLines(
                tuple(header_span(after.path, node) for node in added), out_of_place=write, generated=False
            )


def _out_of_place(after: Source, removed: list[ast.stmt], added: list[ast.stmt]) -> OutOfPlace | None:
    """The usual patch: `x += y` has become `x = ...` or `return ...`, and nothing else has changed there."""
    match removed, added:
        case [ast.AugAssign(target=ast.Name(id=name))], [ast.Assign(targets=[ast.Name(id=new)]) as only] if new == name:
            return OutOfPlace(after.path, only.lineno, name, returns=False)
        case [ast.AugAssign(target=ast.Name(id=name)), ast.Return(value=ast.Name(id=back))], [ast.Return() as last]:
            return OutOfPlace(after.path, last.lineno, name, returns=True) if back == name else None
    return None
