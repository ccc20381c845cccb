"""Rewrites one file with LibCST. Rules point at `ast` nodes; every other byte stays as it is."""

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from codemods.findings import Decline, Fix
from codemods.source import Positioned, Source, characters, last_line

Change = Callable[[Any], Any]  # from a node, with its children already changed, to what replaces it
ATOMS = (cst.Name, cst.Attribute, cst.Subscript, cst.Call, cst.BaseNumber)


def rewrite(source: Source, fix: Fix) -> bytes:
    editor = Editor(source)
    fix.edit(editor)
    return editor.result()


class _Apply(cst.CSTTransformer):
    def __init__(self, changes: Mapping[cst.CSTNode, Change]) -> None:
        self.changes = changes

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        change = self.changes.get(original_node)
        return change(updated_node) if change else updated_node


def _operand(node: cst.BaseExpression) -> cst.BaseExpression:
    if isinstance(node, ATOMS) or node.lpar:
        return node
    return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def _method_call(node: cst.BaseExpression, method: str) -> cst.Call:
    return cst.Call(cst.Attribute(_operand(node), cst.Name(method)))


def _constant(replacement: object) -> Change:
    return lambda _: replacement


def _without_comments(statement: Any) -> Any:
    if isinstance(statement, cst.SimpleStatementLine):
        statement = statement.with_changes(trailing_whitespace=cst.TrailingWhitespace())
    return statement.with_changes(leading_lines=())


class Editor:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.changes: dict[cst.CSTNode, Change] = {}
        try:
            self.module = cst.parse_module(source.data)
        except cst.ParserSyntaxError as error:
            raise Decline(f"LibCST cannot parse line {error.raw_line} of this file") from error
        if self.module.bytes != source.data:
            raise Decline("LibCST cannot write this file back byte for byte")
        positions = MetadataWrapper(self.module, unsafe_skip_copy=True).resolve(PositionProvider)
        self.expressions: dict[tuple[int, int, int, int], cst.BaseExpression] = {}
        self.statements: dict[tuple[int, int], list[cst.CSTNode]] = {}
        for node, span in positions.items():
            if isinstance(node, cst.BaseExpression):
                start, end = span.start, span.end
                if isinstance(node, cst.Tuple | cst.GeneratorExp) and node.lpar:  # `ast` counts their brackets
                    start, end = positions[node.lpar[-1]].start, positions[node.rpar[0]].end
                self.expressions.setdefault((start.line, start.column, end.line, end.column), node)
            elif isinstance(node, cst.BaseStatement | cst.BaseSmallStatement):
                self.statements.setdefault((span.start.line, span.start.column), []).append(node)

    def result(self) -> bytes:
        return self.module.visit(_Apply(self.changes)).bytes

    def _start(self, node: Positioned) -> tuple[int, int]:
        return node.lineno, characters(self.source.lines[node.lineno - 1], node.col_offset)

    def _expression(self, node: ast.expr) -> cst.BaseExpression:
        end = last_line(node), characters(self.source.lines[last_line(node) - 1], node.end_col_offset or 0)
        found = self.expressions.get((*self._start(node), *end))
        if found is None:
            raise Decline(f"the expression on line {node.lineno} cannot be rewritten on its own")
        return found

    def _statement(self, node: ast.stmt, kind: type = cst.BaseStatement) -> Any:
        """By default the statement as a whole line, or block."""
        for found in self.statements.get(self._start(node), ()):
            if isinstance(found, kind) and not (isinstance(found, cst.SimpleStatementLine) and found.body[1:]):
                return found
        raise Decline(f"the statement on line {node.lineno} shares its line; give it a line of its own")

    def detach(self, nodes: Sequence[ast.expr]) -> None:
        for node in nodes:
            self.changes[self._expression(node)] = lambda value: _method_call(value, "detach")

    def detach_each(self, node: ast.expr, container: str) -> None:
        """`value` becomes `tuple(t.detach() for t in value)`, or the same for a list or a dict."""
        template = {
            "tuple": "tuple(t.detach() for t in {})",
            "list": "[t.detach() for t in {}]",
            "dict": "{{k: t.detach() for k, t in {}.items()}}",
        }[container]
        self.changes[self._expression(node)] = lambda value: cst.parse_expression(
            template.format(self.module.code_for_node(_operand(value)).strip()), self.module.config_for_parsing
        )

    def out_of_place(self, statement: ast.AugAssign, merged_return: ast.Return | None) -> None:
        """`x += y` becomes `x = x + y`, or with the `return x` below it, `return x + y`."""

        def change(write: cst.AugAssign) -> cst.BaseSmallStatement:
            spacing: Any = write.operator
            before, after = spacing.whitespace_before, spacing.whitespace_after
            space = cst.SimpleWhitespace("" if after.empty else " ")
            operator = getattr(cst, type(spacing).__name__.removesuffix("Assign"))(space, after)
            value = cst.BinaryOperation(write.target.deep_clone(), operator, _operand(write.value))
            if merged_return:
                return cst.Return(value, semicolon=write.semicolon)
            return cst.Assign([cst.AssignTarget(write.target, before, space)], value, write.semicolon)

        self.changes[self._statement(statement, cst.AugAssign)] = change
        if merged_return:
            self.changes[self._statement(merged_return)] = _constant(cst.RemoveFromParent())

    def insert_before(self, statement: ast.stmt, new: Sequence[cst.BaseStatement]) -> None:
        """The blank lines and comments above the statement move above the new ones."""

        def change(old: Any) -> cst.FlattenSentinel[cst.BaseStatement]:
            first = new[0].with_changes(leading_lines=old.leading_lines)
            return cst.FlattenSentinel([first, *new[1:], old.with_changes(leading_lines=())])

        self.changes[self._statement(statement)] = change

    def clone_before(self, statement: ast.stmt, name: str) -> None:
        self.insert_before(statement, [cst.parse_statement(f"{name} = {name}.clone()")])

    def inline(self, uses: Collection[ast.Name], values: Mapping[ast.Name, ast.expr]) -> None:
        """Puts each use's value in its place. Names in `values` are replaced within those values too."""
        inner: dict[cst.CSTNode, Change] = {}

        def substitute(name: ast.Name) -> Change:
            def change(_: Any) -> Any:
                value: Any = self._expression(values[name]).visit(_Apply(inner))
                is_argument = isinstance(parent := self.source.parents[name], ast.keyword) or (
                    isinstance(parent, ast.Call) and name in parent.args
                )
                return value if is_argument and not isinstance(value, cst.Tuple) else _operand(value)

            return change

        inner.update({self._expression(name): substitute(name) for name in values})
        self.changes.update({self._expression(use): substitute(use) for use in uses})

    def _renaming(self, names: Mapping[ast.Name, str]) -> dict[cst.CSTNode, Change]:
        def to(new: str) -> Change:
            return lambda name: name.with_changes(value=new)

        return {self._expression(name): to(new) for name, new in names.items()}

    def rename(self, names: Mapping[ast.Name, str]) -> None:
        self.changes.update(self._renaming(names))

    def copy(
        self, root: ast.stmt, kept: Collection[ast.stmt], unwrapped: Collection[ast.stmt], names: Mapping[ast.Name, str]
    ) -> list[cst.BaseStatement]:
        """A copy of `root` with only the `kept` statements in it, and without the `unwrapped` headers."""
        changes = self._renaming(names)

        def prune(statement: ast.stmt) -> None:
            node = self._statement(statement)
            if statement not in kept:
                changes[node] = _constant(cst.RemoveFromParent())
                return
            unwrap = statement in unwrapped
            changes[node] = (lambda block: cst.FlattenSentinel(block.body.body)) if unwrap else _without_comments
            for child in ast.iter_child_nodes(statement):
                if isinstance(child, ast.stmt):
                    prune(child)

        prune(root)
        return list(cst.IndentedBlock([self._statement(root)]).visit(_Apply(changes)).body)  # type: ignore[union-attr]
