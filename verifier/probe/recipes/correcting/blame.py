"""Follows an error back through the source, to the arguments that can have caused it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cache
from types import CodeType, FrameType

from ...instrument.frames import is_program
from ..syntax_trees import function_around, holds, identifier, identifiers, node_of_function

DIRECT, DERIVED, PASSED_BY = range(3)  # the failing statement reads it; it feeds what that reads; a caller has it
Sources = dict[str, set[str]]


@cache
def deciding(path: str, line: int) -> list[ast.AST]:
    """The expressions of the statement, and for a `raise` the tests of the branches around it."""
    function = function_around(path, line)
    around = (
        [node for node in ast.walk(function) if isinstance(node, ast.stmt) and holds(node, line)] if function else []
    )
    own = [part for node in around[-1:] for part in ast.iter_child_nodes(node) if not isinstance(part, ast.stmt)]
    is_refusal = any(isinstance(node, ast.Raise) for node in around)
    return [*own, *(node.test for node in around if is_refusal and isinstance(node, ast.If))]


@cache
def _sources(function: ast.FunctionDef) -> Sources:
    """For each variable and attribute, the names that it is computed from or that decide whether it is set."""
    found: Sources = {}

    def visit(node: ast.AST, tested: set[str]) -> None:
        value = getattr(node, "iter", None) or getattr(node, "value", None)
        for target in (*getattr(node, "targets", ()), getattr(node, "target", None)):
            for name in identifiers(target) if target and value else ():
                found.setdefault(name, set()).update(tested, identifiers(value or node))
        for child in ast.iter_child_nodes(node):
            visit(child, tested | identifiers(node.test) if isinstance(node, ast.If) else tested)

    visit(function, set())
    return found


def _upstream(names: set[str], frame: FrameType, line: int) -> set[str]:
    constructors = (vars(cls).get("__init__") for cls in type(frame.f_locals.get("self")).__mro__[:-2])
    functions = [function_around(frame.f_code.co_filename, line), *map(node_of_function, filter(None, constructors))]
    tables, found = [_sources(function) for function in functions if function], [*names]
    for name in found:
        found += {source for table in tables for source in table.get(name, ())}.difference(found)
    return set(found)


def _passed_as(names: set[str], callee: CodeType, expressions: list[ast.AST]) -> Iterator[ast.AST]:
    """The arguments that became these parameters of the callee."""
    parameters = [name for name in callee.co_varnames[: callee.co_argcount] if name not in ("self", "cls")]
    for call in (node for expression in expressions for node in ast.walk(expression) if isinstance(node, ast.Call)):
        yield from (given for name, given in zip(parameters, call.args) if name in names)
        yield from (given.value for given in call.keywords if given.arg in names)
        yield from [call.func] * (identifier(call.func) != callee.co_name)  # the layer, and so what it was built with


def distances(frames: list[tuple[FrameType, int]]) -> dict[str, int]:
    """By name, how closely each variable bears on the error."""
    found: dict[str, int] = {}
    callee, blamed = None, set[str]()
    for frame, line in reversed([(frame, line) for frame, line in frames if is_program(frame.f_code.co_filename)]):
        expressions = deciding(frame.f_code.co_filename, line)
        read = identifiers(*(_passed_as(blamed, callee, expressions) if callee else expressions))
        blamed = _upstream(read, frame, line)
        near = {DERIVED if callee else DIRECT: read}
        for distance, names in (*near.items(), (DERIVED, blamed), (PASSED_BY, identifiers(*expressions))):
            found |= {name: min(distance, found.get(name, distance)) for name in names}
        callee = frame.f_code
    return found
