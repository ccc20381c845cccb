"""The statements between which a program can be resumed: those of the script, and of a `main()` that it calls."""

from __future__ import annotations

import ast
import time
from dataclasses import dataclass
from types import FrameType

MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")


def parsed(source: bytes, path: str, is_the_script: bool) -> ast.Module:
    """The script's `if __name__ == "__main__":` gives way to its body."""
    tree = ast.parse(source, path)
    if is_the_script:
        tree.body = [inner for outer in tree.body for inner in (outer.body if _is_main_guard(outer) else [outer])]  # type: ignore[attr-defined]
    return tree


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and not statement.orelse and ast.unparse(statement.test) in MAIN_GUARDS


def first_line(function: ast.FunctionDef | ast.AsyncFunctionDef) -> int:
    """As its code object has it."""
    return min(node.lineno for node in (function, *function.decorator_list))


def call_of(name: str, statement: ast.AST | None) -> ast.Call | None:
    """The call in `main(args)`, `result = main()` or `sys.exit(main())`, ahead of which nothing else is computed."""
    if isinstance(statement, (ast.Expr, ast.Assign)):
        return call_of(name, statement.value)
    if isinstance(statement, ast.Raise):
        return call_of(name, statement.exc)
    if isinstance(statement, ast.Call) and ast.unparse(statement.func) == name:
        return statement
    is_an_exit = isinstance(statement, ast.Call) and ast.unparse(statement.func) in ("sys.exit", "exit", "SystemExit")
    return call_of(name, statement.args[0]) if is_an_exit and statement.args else None  # type: ignore[union-attr]


@dataclass
class Cursor:
    """How far a frame has come in its statements."""

    frame: FrameType
    body: list[ast.stmt]
    definition: int | None = None  # of a function: its index among the script's statements
    index: int = -1
    # Of that statement:
    entered: float = 0
    events: int = 0  # of the tracer
    pauses: int = 0

    @property
    def has_moved_on(self) -> bool:
        return self.frame.f_lineno > (self.body[self.index].end_lineno or 0)

    def advance(self) -> bool:
        """Whether the frame has come to a later statement, which shares no line with the one before."""
        start, line = self.index, self.frame.f_lineno
        while self.index + 1 < len(self.body) and (self.index < 0 or (self.body[self.index].end_lineno or 0) < line):
            self.index, self.entered, self.events, self.pauses = self.index + 1, time.monotonic(), 0, 0
        before = self.body[self.index - 1].end_lineno or 0
        return self.index > max(start, 0) and before < self.body[self.index].lineno
