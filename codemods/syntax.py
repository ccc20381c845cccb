"""Finds the LibCST node for a node of `ast`."""

import ast
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from codemods.findings import Decline
from codemods.nodes import Positioned, last_line
from codemods.source import Source, characters


class Syntax:
    """Each candidate edit starts from the same tree, so it is kept with the source."""

    def __init__(self, source: Source) -> None:
        self.source = source
        try:
            self.module = cst.parse_module(source.data)
        except cst.ParserSyntaxError as error:
            raise Decline(f"LibCST cannot parse {source.path.name}: {error.message}") from error
        if self.module.bytes != source.data:
            raise Decline(f"LibCST cannot write {source.path.name} back byte for byte")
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

    def _start(self, node: Positioned) -> tuple[int, int]:
        return node.lineno, characters(self.source.lines[node.lineno - 1], node.col_offset)

    def expression(self, node: ast.expr) -> cst.BaseExpression:
        end = last_line(node), characters(self.source.lines[last_line(node) - 1], node.end_col_offset or 0)
        found = self.expressions.get((*self._start(node), *end))
        if found is None:
            raise Decline(f"the expression at {self.source.where(node)} cannot be rewritten on its own")
        return found

    def statement(self, node: ast.stmt, kind: type = cst.BaseStatement) -> Any:
        """By default the statement as a whole line, or block."""
        if isinstance(node, ast.If) and self.source.lines[node.lineno - 1].lstrip().startswith("elif"):
            raise Decline(f"the `elif` at {self.source.where(node)} cannot be edited on its own")
        for found in self.statements.get(self._start(node), ()):
            if isinstance(found, kind) and not (isinstance(found, cst.SimpleStatementLine) and found.body[1:]):
                return found
        raise Decline(f"the statement at {self.source.where(node)} shares its line; give it a line of its own")
