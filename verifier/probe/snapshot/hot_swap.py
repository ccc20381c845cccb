"""Gives a process that has loaded a file the patched form of it, if the patch changes only code that has not run."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType
from typing import Any

from ..instrument.frames import real_path
from ..schema.places import Place
from . import CannotResume
from .statements import first_line

COMPILES = re.compile(r"jit|script|compile|vectorize")  # such a decorator keeps the old body without a call of it


class Versions:
    """Two trees of one file. It raises unless they differ only within functions that have not run."""

    def __init__(self, old: ast.Module, new: ast.Module, ran: Collection[int]) -> None:
        self.ran = ran  # the functions, by their first lines
        self.lines: dict[int, int] = {}  # where each old one is now
        self.unrun: list[ast.stmt] = []  # of the new tree
        self._pair(old, new)

    def _pair(self, old: Any, new: Any) -> None:
        if type(old) is not type(new) or (isinstance(old, list) and len(old) != len(new)):
            raise CannotResume("the patch changes the set-up")
        if isinstance(old, list):
            for pair in zip(old, new):
                self._pair(*pair)
        elif isinstance(old, ast.AST):
            if hasattr(old, "lineno"):
                self.lines[old.lineno] = new.lineno
            for name, value in ast.iter_fields(old):
                if name == "body" and self._is_unrun(old):
                    self.unrun += new.body
                else:
                    self._pair(value, getattr(new, name))
        elif old != new:
            raise CannotResume("the patch changes the set-up")

    def _is_unrun(self, node: ast.AST) -> bool:
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            return False
        return not (first_line(node) in self.ran or any(COMPILES.search(ast.unparse(d)) for d in node.decorator_list))

    def swap(self, path: str, source: bytes, objects: list[Any]) -> None:
        """Gives the file's functions among `objects` their new code, and moves the places that the probe has noted."""
        module = compile(source, path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        codes = {(code.co_firstlineno, code.co_name): code for code in _within(module)}
        for item in objects:
            if type(item) is FunctionType and real_path((old := item.__code__).co_filename) == path:
                line = self.lines.get(old.co_firstlineno, old.co_firstlineno)
                new = old.replace(co_firstlineno=line) if old.co_name.startswith("<") else codes[line, old.co_name]
                if new.co_freevars != old.co_freevars:
                    raise CannotResume("the patch changes a closure")
                item.__code__ = new
            elif type(item) is Place and str(item.path) == path:
                shift = self.lines.get(item.line, item.line) - item.line
                vars(item).update(line=item.line + shift, end_line=item.end_line and item.end_line + shift)


def _within(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from (inner, *_within(inner))
