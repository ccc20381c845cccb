"""Who else may rely on an in-place write.

A run shows the readers that it reaches. This covers the others: validation, a log every hundred steps, a
second caller. It goes by syntax, so it needs no proof that the values are tensors.
"""

import ast
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from codemods.analysis.call_graph import CALLER_DEPTH, CallMatch, calls_to
from codemods.analysis.def_use import bound, later_reads, reaching, shared_by, value_uses
from codemods.findings import Decline
from codemods.flow.abstract_values import OPAQUE
from codemods.flow.graph_nodes import ArgumentOrigin
from codemods.flow.interpreter import flow_of
from codemods.source.file import Source
from codemods.source.nodes import root_name
from codemods.source.procedures import Class, Procedure, Site, procedures_in
from codemods.source.project import Project, cached_per_project
from codemods.vetoes.loss_reach import uses_of

CONDITIONAL = ast.BoolOp | ast.DictComp | ast.GeneratorExp | ast.IfExp | ast.Lambda | ast.ListComp


def _stored_pairs(statement: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target of the statement, with the value that it gets."""
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            yield from zip(targets, values, strict=False)
        case ast.Assign(targets=targets, value=value):
            yield from ((target, value) for target in targets)
            yield from ((other, target) for target in targets for other in targets if other is not target)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=holder, attr="append"), args=[value])):
            yield holder, value


def _is_used(site: Site, target: ast.expr) -> bool:
    """Whether the function itself reads what it has written."""
    written = [node for assigned in getattr(site.statement, "targets", ()) for node in ast.walk(assigned)]
    is_in_expression = isinstance(site.statement, ast.Assign | ast.Return) and target not in written
    later = (node for node in site.procedure.nodes if getattr(node, "lineno", 0) > site.statement.lineno)
    is_read = not isinstance(target, ast.Name) and ast.unparse(target) in map(ast.unparse, later)
    return is_in_expression or is_read or any(later_reads(site.source, site.statement, ast.unparse(target)))


@cached_per_project
def _stores_by_variable(project: Project, procedure: Procedure) -> dict[str, list[ast.stmt]]:
    """The statements that put each variable into something else."""
    found: dict[str, list[ast.stmt]] = {}
    for statement in procedure.statements:
        for name in {origin.id for _, value in _stored_pairs(statement) for origin in shared_by(value)}:
            found.setdefault(name, []).append(statement)
    return found


def _unknown_layer_calls(project: Project, layer: Class) -> Iterator[tuple[Procedure, ast.Call]]:
    """Calls of a variable, such as `layer(x)` in a loop, that drop their result, in the files that build the layer."""
    builders = dict.fromkeys(caller.source for caller, _ in calls_to(project, layer, CallMatch.NOT_ANOTHER))
    for caller in (procedure for source in builders for procedure in procedures_in(source)):
        for statement in caller.statements:
            match statement:
                case ast.Expr(value=ast.Call(func=ast.Subscript(), args=[ast.Name(), *_]) as call):
                    yield caller, call
                case ast.Expr(value=ast.Call(func=ast.Name(id=name), args=[ast.Name(), *_]) as call):
                    origins = reaching(caller.source, statement, name)
                    if any(isinstance(origin, ast.For) or origin is caller.node for origin in origins):
                        yield caller, call


class OtherReaders(NamedTuple):
    """Each method yields one reason for each reader that would no longer see the write."""

    project: Project
    is_watched: bool = True  # a run watches the old tensor, so it judges the lines that ran

    def of_a_write(self, sites: Sequence[Site], target: ast.expr, to_a_leaf: bool) -> Iterator[str]:
        """The readers of a write. The first site is the write's, and the others are its callers'."""
        site, source, statement = sites[0], sites[0].source, sites[0].statement
        if to_a_leaf:  # torch has always refused the write, so nothing else can rely on it
            if not _is_used(site, target):
                raise Decline(f"nothing uses `{ast.unparse(target)}` after {site.where}, so the write is to last")
            return
        flow = flow_of(self.project, site.procedure)
        writes = flow.writes.get(statement, []) if isinstance(statement, ast.AugAssign) else []
        if any(write.aliases is None for write in writes):
            yield f"too many variables may hold the tensor that {site.where} writes to"
        values = [write.target for write in writes] or [flow.values.get(target, OPAQUE)]
        memory = {part for value in values for part in value.memory}
        aliases = {alias for write in writes for alias in write.aliases or ()}
        if not writes:
            sharing = (node for node, value in flow.values.items() if not memory.isdisjoint(value.memory))
            aliases = {n.id for n in sharing if isinstance(n, ast.Name) and reaching(source, statement, n.id)}
        for alias in sorted(aliases - {ast.unparse(target), *(name.id for name in bound(statement))}):
            yield from self._of_a_variable(site, alias)
        if not isinstance(target, ast.Name):
            yield from (why for origin in shared_by(target) for why in self._of_a_variable(site, origin.id, target))
            return
        yield from self._through_holders(site, target.id)
        for argument in (part.name for part in memory if isinstance(part, ArgumentOrigin)):
            if not _is_used(site, target):
                yield f"{site.where} writes to `{argument}` only for its caller"
            yield from self._among_callers(site.procedure, argument, sites[1:], CALLER_DEPTH)

    def after(self, site: Site, tensor: ast.expr) -> Iterator[str]:
        """The readers of the tensor after the statement, or further on in it."""
        for name in shared_by(tensor):
            others = (use for use in value_uses(site.source, site.statement) if use.id == name.id)
            if any((use.lineno, use.col_offset) > (name.lineno, name.col_offset) for use in others):
                yield f"{site.where} reads `{name.id}` again, and may need the write"
            if name.id not in (rebound.id for rebound in bound(site.statement)):
                yield from self._of_a_variable(site, name.id)

    def of_a_layer(self, user: Procedure, layer: ast.expr) -> Iterator[str]:
        """The readers at every call of an in-place layer, since each must do without the write."""
        for method in self.project.methods(user.owner) if user.owner else ():
            for call in (n for n in method.nodes if isinstance(n, ast.Call) and ast.dump(n.func) == ast.dump(layer)):
                site = Site(method, method.source.statement_of(call))
                if isinstance(method.source.parents[call], ast.Expr):
                    yield f"{site.where} drops the layer's result, and needs its write"
                yield from (why for tensor in call.args[:1] for why in self.after(site, tensor))

    def _may_not_run(self, source: Source, use: ast.expr) -> bool:
        statement = source.statement_of(use)
        inner = takewhile(lambda outer: outer is not statement, source.ancestors(use))
        may_be_skipped = any(isinstance(outer, CONDITIONAL) for outer in inner)
        return may_be_skipped or not (self.is_watched and self.project.runs(source, statement))

    def _of_a_variable(self, write: Site, alias: str, part: ast.expr | None = None) -> Iterator[str]:
        """If only `part` of the alias is written to, reads of its other parts do not count."""
        for use in later_reads(write.source, write.statement, alias):
            slices = {ast.dump(n.slice) for n in (part, write.source.parents[use]) if isinstance(n, ast.Subscript)}
            if len(slices) < 2 and self._may_not_run(write.source, use):
                yield f"{write.source.where(use)} reads the same tensor as `{alias}`, and needs the write"

    def _through_holders(self, write: Site, name: str) -> Iterator[str]:
        source, line = write.source, write.statement.lineno
        definitions = set(reaching(source, write.statement, name))
        first = min((node.lineno for node in (*definitions, *source.loops_around(write.statement))), default=line)
        storing = _stores_by_variable(self.project, write.procedure).get(name, [])
        start, end = (bisect_left(storing, number, key=lambda s: s.lineno) for number in (first, line))
        earlier = {statement for statement in (*definitions, *storing[start:end]) if statement.lineno < line}
        for statement in sorted(earlier, key=lambda statement: (statement.lineno, statement.col_offset)):
            defines = statement in definitions
            same_value = defines or definitions.intersection(reaching(source, statement, name))
            for holder, value in _stored_pairs(statement) if same_value else ():
                origins = {origin.id for origin in shared_by(value)}
                if isinstance(holder, ast.Name) and holder.id == name:
                    yield from (why for other in origins - {name} for why in self._of_a_variable(write, other, value))
                # In `a = x = f()` both get the new value. In `a, x = x, f()`, `a` gets the old one.
                elif name in origins and (not defines or value in bound(statement)):
                    yield from self._of_a_holder(write, holder, statement)

    def _of_a_holder(self, write: Site, holder: ast.expr, store: ast.stmt) -> Iterator[str]:
        is_passed = root_name(holder) in write.procedure.parameters and write.procedure.node in reaching(
            write.source, store, root_name(holder)
        )
        is_a_container = isinstance(store, ast.Expr) or not isinstance(holder, ast.Name)
        if is_passed and is_a_container and not self.project.runs(write.source, store):
            yield f"{write.source.where(store)} gives the same tensor to the caller, who may need the write"
        while isinstance(holder, ast.Subscript):
            holder = holder.value
        if isinstance(holder, ast.Name):
            yield from self._of_a_variable(write, holder.id)
        for reader, use in uses_of(self.project, None, holder.attr) if isinstance(holder, ast.Attribute) else ():
            if use is not holder and self._may_not_run(reader.source, use):
                yield f"`{ast.unparse(holder)}` holds the same tensor, and {reader.source.where(use)} needs the write"

    def _among_callers(self, callee: Procedure, argument: str, observed: Sequence[Site], depth: int) -> Iterator[str]:
        """The readers in the function's callers, also in importing files that did not run."""
        project, name = self.project, callee.owner.node.name if callee.owner else callee.name
        if project is not project.whole:
            project = project.only([*project.sources, *project.whole.sources.importing(callee.source.path, name)])
        for caller, call in (
            _unknown_layer_calls(project, callee.owner) if callee.name == "forward" and callee.owner else ()
        ):
            if self._may_not_run(caller.source, call):
                yield f"the call at {caller.source.where(call)} may be of this layer, and drops the result"
        for caller, call in calls_to(project, callee, CallMatch.RESOLVED, tuple(site.procedure for site in observed)):
            site, passed = Site(caller, caller.source.statement_of(call)), callee.bind(call).get(argument)
            is_judged = isinstance(passed, ast.Name) and not self._may_not_run(caller.source, call)
            if passed and not is_judged and isinstance(caller.source.parents[call], ast.Expr):
                yield f"the call at {site.where} drops the result, and needs the write"
            if isinstance(passed, ast.Attribute) and root_name(passed) == "self":
                yield f"the call at {site.where} passes its own `{passed.attr}` to be written to"
            for given in shared_by(passed) if passed else ():
                if given.id not in (rebound.id for rebound in bound(site.statement)):
                    yield from self._of_a_variable(site, given.id)
                yield from self._through_holders(site, given.id)
                if depth and caller.node in reaching(caller.source, site.statement, given.id):
                    yield from self._among_callers(caller, given.id, observed, depth - 1)
