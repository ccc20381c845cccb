"""Follows only what a function does to some variables, up to its last write. Most writes prove harmless so."""

import ast
import contextlib
import re
from functools import partial

from codemods.flow import MOST_NESTED_CALLS, flow_of
from codemods.flow.statements import Follower
from codemods.source.procedures import Procedure
from codemods.source.project import Project

WORD = re.compile(r"\w+")


def may_do_harm(project: Project, procedure: Procedure, names: set[str], last_line: int) -> bool:
    glance = _Glance(project, procedure, partial(flow_of, project, depth=MOST_NESTED_CALLS - 1))
    glance.names, glance.last_line = set(names), last_line
    with contextlib.suppress(RecursionError):
        glance.go_through()
    return bool(glance.flow.hazards or any(write.is_to_a_tensor for _, write in glance.flow.outer_writes))


class _Glance(Follower):
    names: set[str]
    last_line: int

    def statement(self, statement: ast.stmt) -> bool:
        if statement.lineno > self.last_line and not self.loop_starts:
            return True
        if not isinstance(statement, ast.Assign | ast.Expr):
            return super().statement(statement)
        targets = [part for target in getattr(statement, "targets", ()) for part in getattr(target, "elts", [target])]
        variables = [target.id for target in targets if isinstance(target, ast.Name)]
        if self.names.isdisjoint(WORD.findall(self.source.lines_of(statement))):
            for name in variables:
                self.assign(name, self.through_weights(statement, "")._replace(memory=(object(),)))
            return True
        super().statement(statement)
        self.names.update(name for name in variables if self.aliases_of(self.variables[name], name) != ())
        return True
