"""The classes and functions of one file."""

import ast
from dataclasses import dataclass
from typing import NamedTuple

from codemods.source.file import Source
from codemods.source.nodes import last_line, last_name
from codemods.source.outline import Function, Scope
from verifier.record import Label


class Class(NamedTuple):
    source: Source
    node: ast.ClassDef

    def method(self, name: str) -> "Procedure | None":
        """The class's own method of this name, not an inherited one."""
        outline = self.source.outline
        for node in outline.named.get(name, ()):
            if outline.holders[node] is self.node and not isinstance(node, ast.ClassDef):
                return Procedure(self.source, node)
        return None

    @property
    def assigned(self) -> dict[str, list[tuple[Function, ast.expr]]]:
        found: dict[str, list[tuple[Function, ast.expr]]] | None = self.source.memo.get(self.node)
        if found is None:
            found = self.source.memo[self.node] = {}
            for method in (node for node in self.node.body if isinstance(node, Function)):
                for statement in self.source.outline.statements[method]:
                    for name, value in _assigned_attributes(statement):
                        found.setdefault(name, []).append((method, value))
        return found


class Procedure(NamedTuple):
    """A function, a method, or the top level of a file."""

    source: Source
    node: Scope

    @property
    def owner(self) -> Class | None:
        node = self.source.class_of(self.node)
        return Class(self.source, node) if node else None

    @property
    def nodes(self) -> list[ast.AST]:
        return self.source.nodes_in(self.node)

    @property
    def statements(self) -> list[ast.stmt]:
        """All its statements, also those in nested blocks."""
        return self.source.outline.statements[self.node]

    @property
    def text(self) -> str:
        """Its source text, without the docstring."""
        if isinstance(self.node, ast.Module):
            code = (node for node in self.node.body if not isinstance(node, Function | ast.ClassDef))
            return "\n".join(map(self.source.lines_of, code))
        lines, first = self.source.lines, self.node.body[0]
        if type(first) is ast.Expr and type(first.value) is ast.Constant and first.lineno > self.node.lineno:
            return "\n".join(
                lines[self.node.lineno - 1 : first.lineno - 1] + lines[last_line(first) - 1 : self.node.end_lineno]
            )
        return self.source.lines_of(self.node)

    def mentions(self, word: str) -> bool:
        """A quick test on the text. False means that it is absent; the top level of a file always says True."""
        return isinstance(self.node, ast.Module) or not word.isascii() or word in self.text

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "")

    @property
    def decorators(self) -> set[str]:
        return set(map(last_name, getattr(self.node, "decorator_list", ())))

    @property
    def parameters(self) -> list[str]:
        """The names of its parameters, without `self`."""
        if isinstance(self.node, ast.Module):
            return []
        arguments = self.node.args
        names = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
        is_method = self.source.outline.is_member(self.node)
        return names[1:] if is_method and "staticmethod" not in self.decorators else names

    @property
    def required_parameters(self) -> list[str]:
        assert isinstance(self.node, Function)
        optional = len(self.node.args.kwonlyargs) + len(self.node.args.defaults)
        return self.parameters[: max(0, len(self.parameters) - optional)]

    def declares(self, name: str) -> bool:
        """Whether it declares the name `global` or `nonlocal`."""
        return any(isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in self.nodes)

    def bind(self, call: ast.Call) -> dict[str, ast.expr]:
        """The call's argument for each parameter."""
        bound = {given.arg: given.value for given in call.keywords if given.arg}
        for name, argument in zip(self.parameters, call.args, strict=False):
            if isinstance(argument, ast.Starred):
                break
            bound[name] = argument
        return bound


@dataclass(frozen=True)
class Site:
    """The statement that a frame of a run's stack was in."""

    procedure: Procedure
    statement: ast.stmt

    @property
    def source(self) -> Source:
        return self.procedure.source

    @property
    def where(self) -> str:
        return self.source.where(self.statement)

    def label(self, text: str) -> Label:
        return Label(self.source.place(self.statement), text)


def attribute_of_self(node: ast.AST) -> str:
    """`b` for `self.b`, and otherwise empty."""
    return node.attr if type(node) is ast.Attribute and type(node.value) is ast.Name and node.value.id == "self" else ""


def procedures_in(source: Source) -> list[Procedure]:
    replaced = replaced_code(source)
    return [Procedure(source, scope) for scope in source.scopes if scope not in replaced]


def _assigned_attributes(statement: ast.stmt) -> list[tuple[str, ast.expr]]:
    if type(statement) is ast.Assign and type(statement.targets[-1]) is ast.Name is type(statement.targets[0]):
        return []  # the common case, and a `match` is slow
    match statement.value if isinstance(statement, ast.Expr) else statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            return [(name, value) for name, value in zip(map(attribute_of_self, targets), values, strict=False) if name]
        case ast.Assign(targets=targets, value=value):
            return [(name, value) for name in map(attribute_of_self, targets) if name]
        case ast.AnnAssign(target=target, value=ast.expr() as value) if name := attribute_of_self(target):
            return [(name, value)]
        case ast.Call(func=ast.Attribute(value=holder, attr="append"), args=[value]) if attribute_of_self(holder):
            return [(attribute_of_self(holder), value)]
        case ast.Call(func=func, args=[ast.Constant(value=str(name)), value, *_]):
            if attribute_of_self(func) in ("register_buffer", "register_parameter", "add_module"):
                return [(name, value)]
    return []


def replaced_code(source: Source) -> set[ast.AST]:
    """The nodes of the top-level definitions that a later one of the same name replaces before any use."""
    if replaced_code not in source.memo:
        source.memo[replaced_code] = _replaced(source.tree.body)
    replaced: set[ast.AST] = source.memo[replaced_code]
    return replaced


def _replaced(body: list[ast.stmt]) -> set[ast.AST]:
    replaced = set[ast.AST]()
    latest: dict[str, ast.ClassDef | Function] = {}
    for index, node in enumerate(body):
        if isinstance(node, ast.ClassDef | Function):
            earlier, latest[node.name] = latest.get(node.name), node
            # A decorator may have registered it.
            if earlier and not earlier.decorator_list and not _is_named(node.name, body[: index + 1]):
                replaced.update(ast.walk(earlier))
    return replaced


def _is_named(name: str, statements: list[ast.stmt]) -> bool:
    """Whether the statements use the name outside its own definition. `super(Net, self)` does not count."""
    pending: list[ast.AST] = [*statements]
    for node in pending:
        if isinstance(node, ast.Name) and node.id == name:
            return True
        own = node.body if isinstance(node, ast.ClassDef | Function) and node.name == name else []
        pending += (child for child in ast.iter_child_nodes(node) if child not in own)
    return False
