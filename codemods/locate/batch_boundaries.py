"""Where one batch begins and ends in the source, by the lines that a run went through."""

import ast
from collections.abc import Collection, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from codemods.analysis.def_use import bound
from codemods.source.file import Source
from codemods.source.nodes import statements_in
from codemods.source.outline import Loop
from codemods.source.procedures import Procedure, Site
from codemods.source.project import Project
from codemods.torch_usage.backward_calls import backward_calls
from verifier.record import OldTensor, SecondBackward, Stack

JUMPS = (ast.Return, ast.Break, ast.Continue)


class BatchSpan(NamedTuple):
    """One batch's statements in a function, from the one that uses an old value to the one that runs backward."""

    procedure: Procedure
    use: ast.stmt
    backward: ast.stmt | None  # None if a trainer calls it
    key_statements: tuple[ast.stmt, ...]  # these update the weights, or make the new value

    @property
    def source(self) -> Source:
        return self.procedure.source

    def _holds(self, outer: ast.AST, inner: ast.stmt | None) -> bool:
        return inner is not None and (outer is inner or outer in self.source.ancestors(inner))

    @property
    def loops(self) -> list[Loop]:
        """The loops around the whole span, the innermost first."""
        inside = takewhile(lambda outer: outer is not self.procedure.node, self.source.ancestors(self.use))
        return [outer for outer in inside if isinstance(outer, Loop) and self._holds(outer, self.backward)]

    @property
    def start(self) -> ast.stmt:
        """The batch's first statement, outside any loop over time steps."""
        statement = self.use
        while (outer := self.source.parents[statement]) is not self.procedure.node:
            if self._holds(outer, self.backward):
                break
            statement = self.source.statement_of(outer)
        return statement

    @property
    def _ending(self) -> ast.stmt:
        """The backward, or the outermost block around it in which a backward always runs."""
        if self.backward is None:
            return self.start
        statement = self.backward
        while isinstance(outer := self.source.parents[statement], ast.stmt) and not self._holds(outer, self.use):
            if isinstance(outer, ast.If) and not all(any(map(backward_calls, b)) for b in (outer.body, outer.orelse)):
                break
            statement = outer
        return statement

    @property
    def is_intermittent(self) -> bool:
        """Whether the backward runs only in some iterations, as in truncated backpropagation through time."""
        return not self._holds(self.source.parents[self._ending], self.use)

    @property
    def rest(self) -> list[ast.stmt]:
        """The statements from the backward to the end of its block."""
        block = self.source.block_of(self._ending)
        return list(takewhile(lambda statement: not isinstance(statement, JUMPS), block[block.index(self._ending) :]))

    def end(self, variables: Collection[str] = ()) -> ast.stmt | None:
        """The last statement that runs a backward or an update, or gives one of the variables its new value."""

        def belongs(statement: ast.stmt) -> bool:
            binds = any(name.id in variables for inner in statements_in(statement) for name in bound(inner))
            is_key = any(self._holds(statement, key_statement) for key_statement in self.key_statements)
            return statement is self._ending or binds or is_key or bool(backward_calls(statement))

        return next(filter(belongs, reversed(self.rest)), None)


def outermost_first(project: Project, stack: Stack) -> list[Site]:
    """The stack's sites, outermost first. A comprehension's frame is merged with its caller's."""
    return [site for site, _ in groupby(project.sites(stack)[::-1])]


def first_use(project: Project, seen: SecondBackward, old_tensors: Sequence[OldTensor]) -> list[Site]:
    uses = [
        outermost_first(project, stack) for old_tensor in old_tensors for stack in old_tensor.used[:1] or [seen.failed]
    ]
    return min(filter(None, uses), key=lambda sites: [site.statement.lineno for site in sites], default=[])


def batch_spans(project: Project, seen: SecondBackward, old_tensors: Sequence[OldTensor]) -> list[BatchSpan]:
    """The span in the function where the stacks of forward and backward diverge, then those in calling loops."""
    use, failed = first_use(project, seen, old_tensors), outermost_first(project, seen.failed)
    if not use:
        return []
    marks = [
        site for stack in (*seen.updates_after, *(old.made for old in old_tensors)) for site in project.sites(stack)
    ]

    def span(depth: int) -> BatchSpan:
        procedure = use[depth].procedure
        backward = next((site.statement for site in failed[depth:][:1] if site.procedure == procedure), None)
        return BatchSpan(
            procedure, use[depth].statement, backward, tuple(s.statement for s in marks if s.procedure == procedure)
        )

    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(use, failed, strict=False))))
    if shared == len(use) or (shared and shared == len(failed) and backward_calls(failed[-1].statement)):
        shared -= 1
    return [span(shared), *(outer for outer in map(span, reversed(range(shared))) if outer.loops)]
