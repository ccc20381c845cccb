"""One parsed file, and questions about its syntax."""

import ast
import importlib.util
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

Function = ast.FunctionDef | ast.AsyncFunctionDef
Scope = Function | ast.Module
Positioned = ast.expr | ast.stmt


class SourceError(Exception):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class Place:
    """Lines count from 1 and columns from 0, in UTF-8 bytes as in `ast`. No columns: the whole line."""

    path: Path
    line: int
    end_line: int | None = None
    column: int | None = None
    end_column: int | None = None

    @property
    def package(self) -> str:
        """The installed package that the place is in, if any."""
        parts = self.path.with_suffix("").parts
        return next((inner for outer, inner in pairwise(parts) if outer in ("site-packages", "dist-packages")), "")


def characters(line: str, column: int) -> int:
    """How many characters of the line lie before a column."""
    return len(line.encode()[:column].decode(errors="ignore"))


def last_line(node: Positioned) -> int:
    return node.end_lineno or node.lineno


def walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes below `node`, in source order, without the insides of nested functions and classes."""
    pending = list(ast.iter_child_nodes(node))[::-1]
    while pending:
        child = pending.pop()
        yield child
        if not isinstance(child, Function | ast.ClassDef):
            pending += list(ast.iter_child_nodes(child))[::-1]


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c`, `c(...)` and `c[...]`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Call(func=inner) | ast.Subscript(value=inner):
            return last_name(inner)
    return ""


def root_name(node: ast.AST) -> str:
    """`a` for `a.b[c].d`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def keyword(call: ast.Call, name: str, position: int | None = None) -> ast.expr | None:
    if position is not None and position < len(call.args):
        return call.args[position]
    return next((given.value for given in call.keywords if given.arg == name), None)


def is_constant(node: ast.AST | None, value: object) -> bool:
    return isinstance(node, ast.Constant) and node.value is value


class Source:
    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.data = path, data
        self._nodes: dict[Scope, list[ast.AST]] = {}
        try:
            with warnings.catch_warnings(action="ignore"):  # about the user's escapes, which are not our job
                self.tree = ast.parse(data)
            self.lines = importlib.util.decode_source(data).split("\n")
        except SyntaxError as error:
            raise SourceError(error.msg, error.lineno) from error
        except (ValueError, RecursionError, MemoryError) as error:
            raise SourceError(str(error) or "nested too deeply") from error

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def scopes(self) -> list[Scope]:
        return [self.tree, *(node for node in self.parents if isinstance(node, Function))]

    @cached_property
    def imports(self) -> dict[str, str]:
        """The dotted name behind each imported name. Relative imports lose their dots."""
        names = {}
        for node in self.parents:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.split(".")[0]
                    names[alias.asname or top] = alias.name if alias.asname else top
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    names[alias.asname or alias.name] = f"{node.module or ''}.{alias.name}".lstrip(".")
        return names

    def imported_name(self, node: ast.AST) -> str:
        """`torch.nn.Linear` for `nn.Linear`; empty if the expression does not start from an import."""
        match node:
            case ast.Name(id=name):
                return self.imports.get(name, "")
            case ast.Attribute(value=value, attr=attribute) if base := self.imported_name(value):
                return f"{base}.{attribute}"
        return ""

    def nodes_in(self, scope: Scope) -> list[ast.AST]:
        if scope not in self._nodes:
            self._nodes[scope] = list(walk_scope(scope))
        return self._nodes[scope]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def scope_of(self, node: ast.AST) -> Scope:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, Function)), self.tree)

    def class_of(self, scope: Scope) -> ast.ClassDef | None:
        return next((outer for outer in self.ancestors(scope) if isinstance(outer, ast.ClassDef)), None)

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in (node, *self.ancestors(node)) if isinstance(outer, ast.stmt))

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        fields = (value for _, value in ast.iter_fields(self.parents[statement]))
        return next(value for value in fields if isinstance(value, list) and statement in value)

    def statement_at(self, place: Place) -> ast.stmt | None:
        """The innermost statement that holds the place."""
        found = None
        for node in self.parents:  # outer nodes come first
            if isinstance(node, ast.stmt) and node.lineno <= place.line <= last_line(node):
                start, end = (node.lineno, node.col_offset), (last_line(node), node.end_col_offset or 0)
                if place.column is None or start <= (place.line, place.column) < end:
                    found = node
        return found

    def text(self, node: Positioned) -> str:
        """The node as its author typed it, if that is on one line."""
        if node.lineno != node.end_lineno:
            return ast.unparse(node)
        return self.lines[node.lineno - 1].encode()[node.col_offset : node.end_col_offset].decode()

    def expression_at(self, place: Place) -> list[ast.expr]:
        """The expression that a frame was in. An old Python gives only the line, and then all that start on it."""
        found = [
            node for node in self.parents if isinstance(node, ast.expr) and node.lineno <= place.line <= last_line(node)
        ]
        if place.column is None:
            return [node for node in found[::-1] if node.lineno == place.line]
        # A call of a method on a line of its own is placed from the method's name on.
        ending = [
            node for node in found if (node.end_lineno, node.end_col_offset) == (place.end_line, place.end_column)
        ]
        return [node for node in ending if (node.lineno, node.col_offset) <= (place.line, place.column)][-1:]

    def place(self, node: Positioned) -> Place:
        return Place(self.path, node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)

    @property
    def has_relative_imports(self) -> bool:
        return any(isinstance(node, ast.ImportFrom) and node.level for node in self.parents)
