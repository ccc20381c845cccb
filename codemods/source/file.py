"""One parsed file, and questions about its syntax."""

import ast
import importlib.util
import sys
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from codemods.source import notebooks
from codemods.source.nodes import Positioned, last_line, walk_scope
from codemods.source.outline import MOST_LEVELS, Function, Loop, Outline, Scope
from verifier.record import Place, position

MOST_BYTES = 5_000_000
TOO_LARGE = f"has more than the limit of {MOST_BYTES // 10**6} MB of code"
TOO_DEEP = f"is nested more deeply than the limit of {MOST_LEVELS} levels"


class SourceError(Exception):
    """A file cannot be used. The message is written to follow the file's name."""

    def __init__(self, cause: str, line: int | None = None, cell: tuple[int, int] | None = None) -> None:
        super().__init__(cause)
        self.position = f":{position(line, cell)}" if line else ""


def characters(line: str, column: int) -> int:
    """How many characters of the line lie before a column."""
    return len(line.encode()[:column].decode(errors="ignore"))


def _explained(error: SyntaxError, cell: int | None = None) -> SourceError:
    line, python = max(1, error.lineno or 1), f"{sys.version_info.major}.{sys.version_info.minor}"
    cause = f"does not parse in Python {python}, which fixgraph runs on: {error.msg}"
    return SourceError(cause, line, (cell, line) if cell else None)


class Source:
    """`stored` is the file's bytes. `data`, `lines` and places refer to its code: for a notebook, one script."""

    def __init__(self, path: Path, stored: bytes) -> None:
        self.path, self.stored, self.notebook = path, stored, None
        self._nodes: dict[Scope, list[ast.AST]] = {}
        self._positions: dict[ast.AST, tuple[list[ast.stmt], int]] = {}
        self._lines: dict[int, list[Positioned]] = {}
        self.memo: dict[Any, Any] = {}  # results of the analyses that need no other file
        try:
            with warnings.catch_warnings(action="ignore"):  # invalid escapes in the user's code are not ours to report
                self.notebook = notebooks.Notebook(stored) if path.suffix == notebooks.SUFFIX else None
                self.data = self.notebook.script if self.notebook else stored
                if len(self.data) > MOST_BYTES:
                    raise SourceError(TOO_LARGE)
                self.tree = ast.parse(self.data)
            self.lines = importlib.util.decode_source(self.data).split("\n")
            self.outline = Outline(self.tree, self.lines)
        except SyntaxError as error:
            raise _explained(error) from error
        except (RecursionError, MemoryError) as error:  # how the parsers reject deep nesting
            raise SourceError(TOO_DEEP) from error
        except notebooks.NotANotebook as error:
            raise SourceError(f"is no Python notebook: {error}") from error
        except ValueError as error:
            raise SourceError(f"does not parse: {error}") from error

    @property
    def broken_cells(self) -> dict[str, SourceError]:
        """The error of each cell that does not parse, by the cell's text."""
        cells = self.notebook.cells.values() if self.notebook else ()
        return {cell.stored.text: _explained(cell.error, cell.stored.number) for cell in cells if cell.error}

    def edited(self, data: bytes) -> "Source":
        """The source with new code. A notebook is rebuilt from the file to be written, so that this is verified."""
        try:
            return Source(self.path, self.notebook.with_script(data) if self.notebook else data)
        except notebooks.CannotWriteBack as error:
            raise SourceError("would not keep its cells and magics") from error

    @property
    def typed(self) -> list[str]:
        """The lines as the author sees them."""
        return self.notebook.typed if self.notebook else self.lines

    def cell_at(self, line: int) -> tuple[int, int] | None:
        """In a notebook: the cell, and the line within it."""
        return notebooks.cell_at(self.lines, line) if self.notebook else None

    @cached_property
    def statements_by_cell(self) -> dict[int, list[ast.stmt]]:
        """A notebook's top-level statements. Each cell's first is the one that marks its start."""
        cells: dict[int, list[ast.stmt]] = {}
        for statement in self.tree.body if self.notebook else ():
            cells.setdefault(notebooks.cell_at(self.lines, statement.lineno)[0], []).append(statement)
        return cells

    def line_of(self, node: Positioned) -> str:
        """The node's line, in words for a message."""
        cell = self.cell_at(node.lineno)
        return f"line {cell[1]} of cell {cell[0]}" if cell else f"line {node.lineno}"

    def where(self, node: Positioned) -> str:
        return f"{self.path.name}:{position(node.lineno, self.cell_at(node.lineno))}"

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """Each node's parent, outer nodes first. It is slower to build than the tree, so a scan avoids it."""
        parents: dict[ast.AST, ast.AST] = {}
        level: Iterable[ast.AST] = [self.tree]
        while level := {child: node for node in level for child in ast.iter_child_nodes(node)}:
            parents.update(level)
        return parents

    @cached_property
    def scopes(self) -> list[Scope]:
        return [holder for holder in self.outline.statements if not isinstance(holder, ast.ClassDef)]

    @cached_property
    def imports(self) -> dict[str, str]:
        """The dotted name behind each imported name, or behind itself for a star. Relative imports lose their dots."""
        names = {}
        for node in self.outline.imports:
            for alias in node.names:
                if isinstance(node, ast.Import):
                    top = alias.name.split(".")[0]
                    names[alias.asname or top] = alias.name if alias.asname else top
                else:
                    whole = f"{node.module or ''}.{alias.name}".lstrip(".")
                    names[whole if alias.name == "*" else alias.asname or alias.name] = whole
        return names

    @cached_property
    def library(self) -> Path | None:
        """The installable package that the file belongs to."""
        top = [folder for folder in self.path.parents if (folder / "__init__.py").exists()][-1:]
        roots = (root for folder in top for root in folder.parents[: 1 + (folder.parent.name == "src")])
        is_installable = any((root / name).exists() for root in roots for name in ("pyproject.toml", "setup.py"))
        return top[0] if top and (is_installable or "site-packages" in self.path.parts) else None

    @cached_property
    def is_test_or_setup(self) -> bool:
        """Whether the file is a test or a setup script. The name is not enough: `test_time_pool.py` holds a layer."""
        stem = self.path.stem
        has_tests = any(isinstance(node, Function) and node.name.startswith("test") for node in self.tree.body)
        has_tests |= any(dotted.split(".")[0] in ("pytest", "unittest") for dotted in self.imports.values())
        is_named_so = stem.startswith("test_") or stem.endswith("_test")
        return stem in ("conftest", "setup", "__main__") or (is_named_so and (has_tests or "tests" in self.path.parts))

    @cached_property
    def rebound(self) -> set[str]:
        """The imported names that stand for something else later, as after `model = model.Net()`."""
        assignments = (node for node in self.outline.statements[self.tree] if isinstance(node, ast.Assign))
        calls = ((node.targets[0], node.value) for node in assignments if isinstance(node.value, ast.Call))
        names = (
            target.id for target, call in calls if isinstance(target, ast.Name) and target.id in self.lines_of(call)
        )
        return self.imports.keys() & names

    def imported_name(self, node: ast.AST) -> str:
        """`torch.nn.Linear` for `nn.Linear`; empty if the expression does not start from an import."""
        if isinstance(node, ast.Attribute):
            return (base := self.imported_name(node.value)) and f"{base}.{node.attr}"
        return self.imports.get(node.id, "") if isinstance(node, ast.Name) else ""

    def nodes_in(self, scope: Scope) -> list[ast.AST]:
        if scope not in self._nodes:
            self._nodes[scope] = list(walk_scope(scope))
        return self._nodes[scope]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def loops_around(self, node: ast.AST) -> list[Loop]:
        """The loops around the node, the innermost first."""
        return [outer for outer in self.ancestors(node) if isinstance(outer, Loop)]

    def tests_around(self, node: ast.AST) -> list[ast.expr]:
        """The conditions of the enclosing `if` statements, the innermost first."""
        return [outer.test for outer in self.ancestors(node) if isinstance(outer, ast.If)]

    def scope_of(self, node: ast.AST) -> Scope:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, Function)), self.tree)

    def class_of(self, scope: Scope) -> ast.ClassDef | None:
        holder: Scope | ast.ClassDef = scope
        while not isinstance(holder, ast.Module | ast.ClassDef):
            holder = self.outline.holders[holder]
        return holder if isinstance(holder, ast.ClassDef) else None

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in (node, *self.ancestors(node)) if isinstance(outer, ast.stmt))

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        return self.position_in_block(statement)[0]

    def position_in_block(self, statement: ast.stmt) -> tuple[list[ast.stmt], int]:
        if statement not in self._positions:
            blocks = (value for _, value in ast.iter_fields(self.parents[statement]) if isinstance(value, list))
            self._positions |= {node: (block, index) for block in blocks for index, node in enumerate(block)}
        return self._positions[statement]

    def statement_at(self, place: Place) -> ast.stmt | None:
        """The innermost statement that holds the place."""
        found = None
        for node in (node for node in self._at(place.line) if isinstance(node, ast.stmt)):
            start, end = (node.lineno, node.col_offset), (last_line(node), node.end_col_offset or 0)
            if place.column is None or start <= (place.line, place.column) < end:
                found = node
        return found

    def _at(self, line: int) -> list[Positioned]:
        """The nodes that span the line, outer ones first."""
        if line not in self._lines:
            nodes = (node for node in self.parents if isinstance(node, Positioned))
            self._lines[line] = [node for node in nodes if node.lineno <= line <= last_line(node)]
        return self._lines[line]

    def text(self, node: Positioned) -> str:
        """The node as its author typed it, if that is on one line."""
        if node.lineno != node.end_lineno:
            return ast.unparse(node)
        return self.lines[node.lineno - 1].encode()[node.col_offset : node.end_col_offset].decode()

    def lines_of(self, node: Positioned) -> str:
        """The node's whole lines. Searching them is far quicker than walking the node."""
        return "\n".join(self.lines[node.lineno - 1 : node.end_lineno])

    def expression_at(self, place: Place) -> list[ast.expr]:
        """The expression that a frame was in. If an old Python gave only the line, all that start on it."""
        found = [node for node in self._at(place.line) if isinstance(node, ast.expr)]
        if place.column is None:
            return [node for node in found[::-1] if node.lineno == place.line]
        # A chained call on a line of its own is reported from the method's name on.
        ending = [
            node for node in found if (node.end_lineno, node.end_col_offset) == (place.end_line, place.end_column)
        ]
        return [node for node in ending if (node.lineno, node.col_offset) <= (place.line, place.column)][-1:]

    def place(self, node: Positioned) -> Place:
        return Place(self.path, node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)

    @property
    def has_relative_imports(self) -> bool:
        return any(isinstance(node, ast.ImportFrom) and node.level for node in self.outline.imports)
