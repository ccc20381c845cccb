"""Which statement gave a variable its value, and whether that value is read later."""

import ast
from collections.abc import Generator, Iterable, Iterator

from codemods.source import torch_facts as facts
from codemods.source.file import Source
from codemods.source.nodes import last_name, root_name, statements_in
from codemods.source.outline import Function, Loop, blocks_of, header

DROPS_GRAPH = facts.NOT_TENSORS | facts.WITHOUT_GRAPH | {"detach", "data"}
SHARING = facts.VIEWS | facts.VIEW_ATTRIBUTES | {"data", "detach", "numpy"}


def names(statement: ast.stmt) -> list[ast.Name]:
    """The variables that the statement mentions, without those of its comprehensions and lambdas."""
    nodes = list(header(statement))
    inner = {node.arg for node in nodes if isinstance(node, ast.arg)}
    for loop in (node for node in nodes if isinstance(node, ast.comprehension)):
        inner.update(name.id for name in ast.walk(loop.target) if isinstance(name, ast.Name))
    return [node for node in nodes if isinstance(node, ast.Name) and node.id not in inner]


def bound(statement: ast.stmt) -> list[ast.Name]:
    return [name for name in names(statement) if not isinstance(name.ctx, ast.Load)]


def read(statement: ast.stmt) -> list[ast.Name]:
    updated = statement.target if isinstance(statement, ast.AugAssign) else None
    return [name for name in names(statement) if isinstance(name.ctx, ast.Load) or name is updated]


def value_uses(source: Source, statement: ast.stmt) -> list[ast.Name]:
    """The reads through which a graph can enter: not `x.shape`, nor anything under a `.detach()`."""

    def drops_graph(node: ast.AST) -> bool:
        return isinstance(node, ast.Attribute | ast.Call) and last_name(node) in DROPS_GRAPH | {"len"}

    return [use for use in read(statement) if not any(map(drops_graph, source.ancestors(use)))]


def _binds(statement: ast.stmt, name: str) -> bool:
    return any(target.id == name for target in bound(statement))


def _always_binds(statement: ast.stmt, name: str) -> bool:
    match statement:
        case ast.If(body=body, orelse=orelse):
            return all(any(_always_binds(inner, name) for inner in block) for block in (body, orelse))
        case ast.With(body=body):
            return _binds(statement, name) or any(_always_binds(inner, name) for inner in body)
    return not isinstance(statement, Loop) and _binds(statement, name)


def first_call_of(source: Source, closure: Function) -> ast.stmt:
    """The statement from which a nested function is called: the first that mentions it."""
    block = source.block_of(closure)
    later = (inner for statement in block[block.index(closure) + 1 :] for inner in statements_in(statement))
    return next((statement for statement in later if any(n.id == closure.name for n in names(statement))), closure)


def reaching(source: Source, statement: ast.stmt, name: str) -> list[ast.stmt]:
    """The reaching definitions of `name` at the statement. An argument is defined by its function's node."""
    found: list[ast.stmt] = []
    while True:
        block, position = source.position_in_block(statement)
        for earlier in map(block.__getitem__, reversed(range(position))):
            found += [inner for inner in statements_in(earlier) if _binds(inner, name)]
            if _always_binds(earlier, name):
                return found
        parent = next(node for node in source.ancestors(statement) if isinstance(node, ast.stmt | ast.Module))
        if isinstance(parent, ast.Module | ast.ClassDef):
            return found
        if isinstance(parent, Function):
            if any(isinstance(node, ast.arg) and node.arg == name for node in ast.walk(parent.args)):
                return [*found, parent]
            parent = first_call_of(source, parent)
        elif _binds(parent, name):
            return [*found, parent]
        elif isinstance(parent, Loop):  # from the previous iteration
            found += [inner for inner in statements_in(parent) if _binds(inner, name) and inner not in found]
        statement = parent


def dependencies(source: Source, statement: ast.stmt, within: ast.AST) -> list[ast.stmt]:
    """The statement, and those inside `within` that its variables depend on, directly or not."""
    found = [statement]
    for known in (known for known in found if not isinstance(known, Function)):
        definitions = (new for name in read(known) if name.id != "self" for new in reaching(source, known, name.id))
        found += {new: None for new in definitions if new not in found and within in (new, *source.ancestors(new))}
    return found


def later_reads(source: Source, statement: ast.stmt, name: str) -> Iterator[ast.Name]:
    """The reads, after the statement, of the value that `name` then holds. Its shape and dtype do not count."""
    while not isinstance(statement, ast.Return):
        block, position = source.position_in_block(statement)
        ended = yield from _reads(source, map(block.__getitem__, range(position + 1, len(block))), name)
        parent = next(node for node in source.ancestors(statement) if isinstance(node, ast.stmt | ast.Module))
        if ended or isinstance(parent, ast.Module | ast.ClassDef | Function):
            return
        if isinstance(parent, Loop) and not _binds(parent, name):  # the next iteration
            yield from _reads(source, block[: position + 1], name)
        statement = parent


def _reads(source: Source, block: Iterable[ast.stmt], name: str) -> Generator[ast.Name, None, bool]:
    """Returns whether the value of `name` is gone by the block's end."""
    for statement in block:
        for use in read(statement):
            if use.id == name and last_name(source.parents[use]) not in facts.METADATA | {"len"}:
                yield use
        if not _binds(statement, name) and not isinstance(statement, Function | ast.ClassDef):
            for inner in blocks_of(statement):
                yield from _reads(source, inner, name)
        if isinstance(statement, ast.Return) or _always_binds(statement, name):
            return True
    return False


def blocks_around(source: Source, statement: ast.stmt, but_not: ast.stmt) -> list[ast.stmt]:
    """The compound statements around `statement`, outermost first, that are not around the other too."""
    shared = set(source.ancestors(but_not))
    return [n for n in source.ancestors(statement) if isinstance(n, ast.stmt) and n not in shared][::-1]


def terms(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return [*terms(node.left), *terms(node.right)]
    return [node]


def shared_by(node: ast.expr) -> Iterator[ast.Name]:
    """The variables whose memory the expression's value may share, or hold."""
    match node:
        case ast.Name():
            yield node
        case ast.Subscript(value=inner):
            yield from shared_by(inner)
        case ast.Attribute(value=inner, attr=name) if name in SHARING:
            yield from shared_by(inner)
        case ast.Call(func=function, args=arguments) if last_name(node) in SHARING:
            is_method = isinstance(function, ast.Attribute) and root_name(function) not in ("torch", "einops")
            for inner in [function] if is_method else arguments[:1]:
                yield from shared_by(inner)
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Dict(values=parts):
            for part in parts:
                yield from shared_by(part)
