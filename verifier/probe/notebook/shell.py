"""Stands in for IPython: runs a notebook's statements, and the magics that matter."""

from __future__ import annotations

import argparse
import ast
import asyncio
import contextlib
import inspect
import os
import re
import runpy
import shlex
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from ..instrument.log import Log
from ..schema.events import CellFailed
from ..schema.guard_settings import NotebookSettings
from ..schema.places import Place
from ..snapshot import before_each_statement
from ..snapshot.continuation import FUTURE
from . import colab

CELL = re.compile(rb"pass  # fixgraph: cell (\d+)")
VARIABLE = re.compile(r"\{([^{}]+)\}|\$(\w+)")


def display(*values: object, **_: object) -> types.SimpleNamespace:
    print(*values)
    return types.SimpleNamespace(update=display, display=display)


class Shell:
    """What `get_ipython()` gives. Of the magics, it has those that decide which code and files the notebook finds."""

    def __init__(self, namespace: dict[str, Any], path: str, settings: NotebookSettings) -> None:
        self.path, self.settings = path, settings
        self.user_ns, self.flags = namespace, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.stand_ins = {"get_ipython": lambda: self, "display": display}
        self.loop: asyncio.AbstractEventLoop | None = None

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """Only if it is needed, since a process that has one cannot be saved after its set-up."""
        self.loop = self.loop or asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        return self.loop

    def run(self, path: str) -> None:
        if b"asyncio" in (script := Path(path).read_bytes()):
            self._event_loop()
        statements = ast.parse(script, path).body
        colab.stand_in_if_needed(statements, self.settings.uploads)
        self.execute(statements, os.path.abspath(path))

    def execute(self, statements: list[ast.stmt], path: str) -> None:
        """A statement at a time, since any cell may import from `__future__`."""
        lines = Path(path).read_bytes().split(b"\n") if path == self.path else []
        starts = [(line, int(found[1])) for line, found in enumerate(map(CELL.match, lines), 1) if found]
        failed = None
        for statement in statements:
            cell = next((number for line, number in reversed(starts) if line <= statement.lineno), 0)
            try:
                if cell != failed:
                    self._execute(statement, path)
            except FileExistsError:
                if not self.settings.first_folder:  # else the kernel has made it, with this very statement
                    raise
            except Exception as error:
                if cell not in self.settings.may_fail or "out of memory" in str(error):
                    raise
                failed, text = cell, traceback.format_exception_only(type(error), error)[-1].strip()
                print(f"cell {cell}: {text}", file=sys.stderr)
                for log in Log.opened:
                    log.write(CellFailed((Place(Path(path), statement.lineno),), text[:300]))

    def _execute(self, statement: ast.stmt, path: str) -> None:
        code = compile(ast.Module([statement], []), path, "exec", self.flags, dont_inherit=True)
        self.flags |= code.co_flags & FUTURE
        for callback in before_each_statement if path == self.path else ():
            callback()
        started = eval(code, self.user_ns)
        if code.co_flags & inspect.CO_COROUTINE:
            self._event_loop().run_until_complete(started)
        for name, ours in self.stand_ins.items():  # IPython's own give None outside a kernel
            if str(getattr(self.user_ns.get(name), "__module__", "")).startswith("IPython."):
                self.user_ns[name] = ours

    def magic(self, line: str, body: str = "", _: object = None) -> list[str]:
        name, _, rest = line.lstrip("%").partition(" ")
        if name == "cd":
            with contextlib.suppress(OSError):  # Jupyter goes on too, as where a notebook comes from another machine
                os.chdir(os.path.expanduser(" ".join(w for w in self._words(rest) if w != "-q") or "~"))
        elif name in ("env", "set_env") and (given := re.fullmatch(r"(\w+)\s*[= ]\s*(.*)", self._expanded(rest))):
            os.environ[given[1]] = given[2]
        elif name in ("writefile", "file"):
            *options, path = self._words(rest)
            with open(os.path.expanduser(path), "a" if options else "w", encoding="utf-8") as file:
                file.write(body)
        elif name == "run":
            self._run_file(self._words(rest))
        elif name == "unparsed":
            self.execute(ast.parse(body, "<cell>").body, "<cell>")
        return []

    def _expanded(self, text: str) -> str:
        def value(found: re.Match[str]) -> str:
            try:
                return str(eval(found[1] or found[2], self.user_ns))
            except (NameError, SyntaxError):
                return found[0]

        return VARIABLE.sub(value, text).strip()

    def _words(self, text: str) -> list[str]:
        return shlex.split(self._expanded(text), comments=True)

    def _run_file(self, words: list[str]) -> None:
        parser = argparse.ArgumentParser("%run", add_help=False)
        for option in "imt":
            parser.add_argument(f"-{option}", action="store_true")
        parser.add_argument("command", nargs=argparse.REMAINDER)
        given = parser.parse_args(words)
        target, own, shared = given.command[0], sys.argv, self.user_ns if given.i else None
        if target.endswith(".ipynb"):
            return self.run(target)
        sys.argv = given.command
        if given.m:
            names = runpy.run_module(target, shared, "__main__", alter_sys=True)
        else:
            sys.path.append(os.path.dirname(os.path.abspath(target)))
            names = runpy.run_path(target if os.path.isfile(target) else f"{target}.py", shared, "__main__")
        sys.argv = own
        self.user_ns.update({name: value for name, value in names.items() if not name.startswith("__")})

    def run_line_magic(self, name: str, line: str) -> None:
        self.magic(f"%{name} {line}")

    def system(self, command: str) -> None:
        """Shell lines are not run."""
