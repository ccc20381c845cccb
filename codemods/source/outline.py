"""A file's statements, by the function or class that holds them. Visiting every node would cost more than parsing."""

import ast
from collections.abc import Iterable, Iterator
from itertools import accumulate

Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.While
Scope = Function | ast.Module
Definition = Function | ast.ClassDef

MOST_LEVELS = 1000
DEFINITIONS = {ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef}
WITH_BLOCKS = {ast.If, ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith, ast.Try, ast.TryStar, ast.Match}


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(statement, ast.If):
        return [statement.body, statement.orelse]
    clauses = (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
    body, orelse, final = (getattr(statement, field, []) for field in ("body", "orelse", "finalbody"))
    return [body, *(clause.body for clause in clauses), orelse, final]


def header(statement: ast.stmt) -> Iterator[ast.AST]:
    """The statement's own nodes, without the statements nested in it."""
    for child in ast.iter_child_nodes(statement):
        if not isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield from ast.walk(child)


class Outline:
    """Raises RecursionError for a tree of more than MOST_LEVELS levels."""

    def __init__(self, tree: ast.Module, lines: list[str]) -> None:
        self.statements: dict[Scope | ast.ClassDef, list[ast.stmt]] = {}  # in source order; outer holders come first
        self.holders: dict[Definition, Scope | ast.ClassDef] = {}
        self.named: dict[str, list[Definition]] = {}
        self.imports: list[ast.Import | ast.ImportFrom] = []
        self._line_ends = [0, *accumulate(map(len, map(str.lstrip, lines)))]
        self._pending: list[tuple[Scope | ast.ClassDef, int]] = [(tree, 0)]
        for holder, level in self._pending:
            self._read(holder.body, holder, self.statements.setdefault(holder, []), level + 1)

    def is_member(self, node: Scope | ast.ClassDef) -> bool:
        return not isinstance(node, ast.Module) and isinstance(self.holders[node], ast.ClassDef)

    def _read(self, block: list[ast.stmt], holder: Scope | ast.ClassDef, found: list[ast.stmt], level: int) -> None:
        ends = self._line_ends
        for statement in block:
            found.append(statement)
            kind, first, last = type(statement), statement.lineno, statement.end_lineno or 0
            if kind in WITH_BLOCKS:
                for inner in blocks_of(statement):
                    self._read(inner, holder, found, level + 1)
                last = statement.body[0].lineno if kind is ast.If else last  # type: ignore[attr-defined]
            elif kind in DEFINITIONS:
                assert isinstance(statement, Definition)
                self.holders[statement] = holder
                self.named.setdefault(statement.name, []).append(statement)
                self._pending.append((statement, level))
                first, last = (*statement.decorator_list, statement)[0].lineno, statement.body[0].lineno
            elif kind is ast.ImportFrom or kind is ast.Import:
                self.imports.append(statement)  # type: ignore[arg-type]
            if level + ends[last] - ends[first - 1] >= MOST_LEVELS:  # each level takes a character at least
                _require_shallow(statement, MOST_LEVELS - level)


def _require_shallow(statement: ast.stmt, levels: int) -> None:
    level: Iterable[ast.AST] = [statement]
    for _ in range(levels):
        inner = (child for node in level for child in ast.iter_child_nodes(node))
        if not (level := [child for child in inner if not isinstance(child, ast.stmt)]):
            return
    raise RecursionError
