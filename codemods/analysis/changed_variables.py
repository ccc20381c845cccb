"""Which variables a piece of code may change in place, given what kind of value each one holds."""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from codemods.source.nodes import is_store, keyword, last_name
from codemods.source.outline import Function

CHANGE_A_CONTAINER = {"add", "append", "clear", "extend", "fill", "insert", "pop", "remove", "reverse", "setdefault",
    "sort", "update"}  # fmt: skip
ONLY_LOOK = {"cpu", "detach", "dim", "display", "format", "isinstance", "item", "len", "named_parameters", "numel",
    "numpy", "parameters", "plot", "print", "repr", "save", "size", "state_dict", "str", "sum", "tolist",
    "type"}  # fmt: skip


@dataclass(frozen=True)
class Mutations:
    state: Collection[str]  # the variables that hold weights, a graph or an optimizer. Any use may change those
    data: Collection[str]  # those that hold tensors, arrays, tables and containers, whose methods are known

    def by(self, nodes: Sequence[ast.AST], functions: Mapping[str, Function]) -> set[str]:
        changed = (part for node in nodes for part in self._changed(node, functions))
        return {name for part in changed for name in _roots(part)}

    def _changed(self, node: ast.AST, functions: Mapping[str, Function]) -> Iterator[ast.AST]:
        match node:
            case ast.AugAssign(target=target):
                yield target
            case ast.Attribute() | ast.Subscript() if is_store(node):
                yield node
            case ast.Expr(value=ast.Call() as call) if last_name(call) not in (*ONLY_LOOK, *functions):
                # Such a call is made for its effect, as `shuffle(rows)` is.
                if isinstance(call.func, ast.Name) or last_name(call) == "shuffle" or last_name(call).endswith("_"):
                    state = [given for given in call.args if _roots(given) & {*self.state}]
                    yield from state or call.args[:1]
            case ast.Call() if last_name(node) not in ONLY_LOOK:
                yield from self._changed_by_call(node, functions)

    def _changed_by_call(self, call: ast.Call, functions: Mapping[str, Function]) -> Iterator[ast.AST]:
        name, arguments = last_name(call), [*call.args, *(given.value for given in call.keywords)]
        yield from (part for part in (call.func, *arguments) if _roots(part) & {*self.state})
        yield from filter(None, [keyword(call, "out")])
        writes = name in CHANGE_A_CONTAINER or name.endswith("_") or keyword(call, "inplace") is not None
        if isinstance(call.func, ast.Attribute) and (writes or not _roots(call.func) & {*self.data}):
            yield call.func
        if isinstance(call.func, ast.Name) and (function := functions.get(name)):
            parameters = [parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args)]
            inside = Mutations((), parameters).by([*ast.walk(function)], {})
            given = (*zip(parameters, call.args, strict=False), *((one.arg, one.value) for one in call.keywords))
            yield from (value for parameter, value in given if parameter in inside)


def _roots(node: ast.AST) -> set[str]:
    """The variable in `a.b[0]`, `a.to(device).eval` and `*a`, or each one in `[a, b]`."""
    match node:
        case ast.Name(id=name):
            return {name}
        case ast.Attribute(value=inner) | ast.Subscript(value=inner) | ast.Starred(value=inner):
            return _roots(inner)
        case ast.Call(func=ast.Attribute(value=inner)):
            return _roots(inner)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return {name for item in items for name in _roots(item)}
    return set()
