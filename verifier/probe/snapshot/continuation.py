"""Leaves the frames of a script that has been patched, and runs the rest of its new text."""

from __future__ import annotations
import __future__

import ast
import builtins
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any, NoReturn

from . import CannotResume
from .statements import Cursor, call_of

FUTURE = sum({getattr(__future__, name).compiler_flag for name in __future__.all_feature_names} - {inspect.CO_NESTED})
REST_OF_MAIN = "__fixgraph_rest_of_main__"
CLOSURES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)


def cut_off(tree: ast.Module, cursors: list[Cursor]) -> list[list[ast.stmt]]:
    """Takes what each frame has not run out of the tree, and returns it. A call that is under way stays."""
    script, *called = cursors
    bodies: list[Any] = [tree.body, *(getattr(tree.body[main.definition or 0], "body", []) for main in called)]
    ends = [script.index + len(called), *(main.index for main in called)]
    rests = [body[end:] for body, end in zip(bodies, ends)]
    for body, end in zip(bodies, ends):
        del body[end:]
    return rests


class Resumed(BaseException):
    """Unwinds the old frames, which are in no `try` or `with`. Whoever catches it runs `statements`."""

    def __init__(self, tree: ast.Module, rests: list[list[ast.stmt]], cursors: list[Cursor]) -> None:
        """`tree` and `rests` are the patched script, as `cut_off` has left it."""
        frame, self.statements = cursors[0].frame, rests[0]
        self.path, self.namespace, self.flags = (
            frame.f_code.co_filename,
            frame.f_globals,
            frame.f_code.co_flags & FUTURE,
        )
        for main in cursors[1:]:
            function: Any = tree.body[main.definition or 0]
            setattr(builtins, REST_OF_MAIN, self._rest_of(function, rests[1], dict(main.frame.f_locals)))
            call: Any = call_of(function.name, tree.body[-1])
            call.func.id, call.args, call.keywords = REST_OF_MAIN, [], []
            self.statements = [tree.body[-1], *self.statements]

    def _rest_of(self, function: Any, rest: list[ast.stmt], variables: dict[str, Any]) -> Callable[[], Any]:
        """A function of the same name, whose parameters are the variables so far."""
        done = [*_nodes(function.body)]
        captured = _nodes([node for node in done if isinstance(node, CLOSURES)])
        names = {name for node in captured if isinstance(node, ast.Name) for name in _names(node)}
        bound = {
            name for node in _nodes(rest) if not isinstance(getattr(node, "ctx", 0), ast.Load) for name in _names(node)
        }
        if names & bound or any(isinstance(node, ast.Nonlocal) for node in done):
            raise CannotResume("a closure would go on with its own copy of a variable")
        module: Any = ast.parse(f"def {function.name}({', '.join(variables)}): pass")
        ast.increment_lineno(module, function.lineno - 1)
        module.body[0].body += [*(node for node in function.body if isinstance(node, ast.Global)), *rest]
        constants = compile(module, self.path, "exec", self.flags, dont_inherit=True).co_consts
        code = next(constant for constant in constants if isinstance(constant, CodeType))
        return functools.partial(FunctionType(code, self.namespace), **variables)

    def throw(self, trace_again: Callable[[], None]) -> NoReturn:
        """From a tracer, which Python switches off if it raises. The end of a script's stack is `sys.excepthook`."""
        report = sys.excepthook

        def caught() -> None:
            sys.excepthook = report
            trace_again()

        self.caught, sys.excepthook = caught, lambda *_: self._run()
        raise self

    def _run(self) -> None:
        self.caught()
        self.__traceback__ = None
        try:
            code = compile(ast.Module(self.statements, []), self.path, "exec", self.flags, dont_inherit=True)
            exec(code, self.namespace)
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
        else:
            sys.exit()


def _nodes(trees: list[Any]) -> Iterator[ast.AST]:
    return (node for tree in trees for node in ast.walk(tree))


def _names(node: ast.AST) -> list[str]:
    """Those that the node reads or binds."""
    names = (getattr(node, field, None) for field in ("id", "name", "asname"))
    return [name.partition(".")[0] for name in names if isinstance(name, str)]
