"""Finds where a value is put somewhere that outlives the function, directly or through a helper."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from codemods.analysis.def_use import reaching
from codemods.source import torch_facts as facts
from codemods.source.nodes import keyword, last_name, root_name
from codemods.source.procedures import Procedure, Site, attribute_of_self
from codemods.source.project import Project, cached_per_project

HELPER_DEPTH = 3
NEAR = 20  # statements
MEMOIZERS = {"cache", "lru_cache", "cached_property"}
STORING_METHODS = {"append", "appendleft", "copy_", "extend", "index_copy_", "insert", "setdefault", "update"}


@dataclass(frozen=True)
class Store(Site):
    slot: ast.expr  # the attribute or container, or a string that names one
    value: ast.expr
    unpacks: bool = False  # the value is a tuple that goes into several slots

    @property
    def name(self) -> str:
        return str(self.slot.value) if isinstance(self.slot, ast.Constant) else last_name(self.slot)

    @property
    def is_on_self(self) -> bool:
        return root_name(self.slot) == "self" or isinstance(self.slot, ast.Constant)


Stored = tuple[ast.expr, ast.expr, bool]  # the fields of a store, from `slot` on


@cached_per_project
def stores_in(project: Project, procedure: Procedure, helpers: int = HELPER_DEPTH) -> list[Store]:
    shared = {name for node in procedure.nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    return [
        Store(procedure, procedure.source.statement_of(node), *stored)
        for node in procedure.nodes
        if isinstance(node, ast.stmt | ast.Call)
        for stored in _stored(project, procedure, node, shared, helpers)
    ]


def _stored(project: Project, procedure: Procedure, node: ast.AST, shared: set[str], helpers: int) -> Iterator[Stored]:
    match node:
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                yield from _assigned(target, value, shared)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield from _assigned(target, value, shared)
        case ast.Return(value=ast.expr() as value) if procedure.decorators & MEMOIZERS:
            yield ast.Constant(procedure.name), value, False
        case ast.Call(func=ast.Name(id="setattr"), args=[_, slot, value]):
            yield slot, value, False
        case ast.Call(func=ast.Attribute(attr="register_buffer")):
            name, tensor = keyword(node, "name", 0), keyword(node, "tensor", 1)
            if name and tensor:
                yield name, tensor, False
        case ast.Call() if helpers and (helped := list(_through_helper(project, procedure, node, helpers))):
            yield from helped
        case ast.Call(func=ast.Attribute(value=slot, attr=method), args=[*_, value]) if method in STORING_METHODS:
            yield slot, value, False


def _assigned(target: ast.expr, value: ast.expr, shared: set[str], unpacks: bool = False) -> Iterator[Stored]:
    match target, value:
        case ast.Tuple(elts=targets), ast.Tuple(elts=values) if len(targets) == len(values):
            for part, its_value in zip(targets, values, strict=True):
                yield from _assigned(part, its_value, shared)
        case ast.Tuple(elts=targets), _:
            for part in targets:
                yield from _assigned(part, value, shared, unpacks=True)
        case ast.Attribute() | ast.Subscript(), _:
            yield target, value, unpacks
        case ast.Name(id=name), _ if name in shared:
            yield target, value, unpacks


def _through_helper(project: Project, procedure: Procedure, call: ast.Call, helpers: int) -> Iterator[Stored]:
    for helper in project.possible_callees(procedure, call) if call.args or call.keywords else ():
        arguments = helper.bind(call)
        for store in stores_in(project, helper, helpers - 1):
            slot = arguments.get(store.slot.id, store.slot) if isinstance(store.slot, ast.Name) else store.slot
            parts = store.value.elts if isinstance(store.value, ast.Tuple) else [store.value]
            for value in filter(None, (arguments.get(_source_variable(part)) for part in parts)):
                yield slot, value, store.unpacks


def _source_variable(value: ast.expr) -> str:
    """The variable whose tensor, or a copy of it, the expression is."""
    match value:
        case ast.Call(func=ast.Attribute(value=inner, attr=method)) if method in facts.VIEWS | {"clone"}:
            return _source_variable(inner)
    return value.id if isinstance(value, ast.Name) else ""


def is_read_back(project: Project, store: Store) -> bool:
    """Whether the storing function first tests the slot, or a length that is stored with it, as a cache does."""
    block, position = store.procedure.source.position_in_block(store.statement)
    beside = (s.targets[0] for s in block[max(0, position - NEAR) : position + NEAR] if isinstance(s, ast.Assign))
    tested, line = _first_tests(project, store.procedure), store.statement.lineno
    return any(name and tested.get(name, line) < line for name in (store.name, *map(attribute_of_self, beside)))


@cached_per_project
def _first_tests(project: Project, procedure: Procedure) -> dict[object, int]:
    """The line on which an `if` first asks about each name."""
    tests = (statement.test for statement in reversed(procedure.statements) if isinstance(statement, ast.If))
    nodes = ((node, test.lineno) for test in tests for node in ast.walk(test))
    return {node.value if isinstance(node, ast.Constant) else last_name(node): line for node, line in nodes}


def conditions_of(store: Site) -> set[str]:
    """The names that the `if`s around the store test, with `not name` for each that must be false."""
    source = store.procedure.source
    found: set[str] = set()
    tests: list[tuple[ast.stmt, ast.expr, bool]] = [
        (outer, outer.test, inner in outer.body)
        for inner, outer in pairwise([store.statement, *source.ancestors(store.statement)])
        if isinstance(outer, ast.If)
    ]
    for statement, test, holds in tests:
        found.update(map(last_name, ast.walk(test)))
        match test:
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                tests.append((statement, operand, not holds))
            case ast.BoolOp(op=operator, values=values) if isinstance(operator, ast.And) == holds:
                tests += [(statement, value, holds) for value in values]
            case ast.Name(id=name):
                match reaching(source, statement, name):
                    case [ast.Assign(value=value) as definition]:
                        tests.append((definition, value, holds))
            case ast.Attribute(attr=name) if not holds:
                found.add(f"not {name}")
    return found
