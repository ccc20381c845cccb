"""Finds the statements of a forward pass that a later backward depends on, and whether they can run again."""

import ast
from collections.abc import Collection
from dataclasses import dataclass, field

from codemods.analysis import torch_facts as facts
from codemods.analysis.definitions import Loop, bound, entry_of, reaching, read, value_uses
from codemods.analysis.effects import side_effect
from codemods.analysis.project import Project
from codemods.analysis.routines import Routine, Site
from codemods.findings import Decline
from codemods.nodes import root_name
from codemods.outline import Function, header
from codemods.source import Source

Assignment = ast.Assign | ast.AnnAssign | ast.AugAssign


@dataclass
class Slice:
    uses: list[ast.Name] = field(default_factory=list)  # where the second pass reads stale values
    statements: list[ast.stmt] = field(default_factory=list)  # what computed those values
    definitions: dict[ast.Name, list[ast.stmt]] = field(default_factory=dict)  # for all reads of them


def _only_passes_on(statement: ast.stmt) -> bool:
    """`logits = outputs.logits` builds no node, but carries a graph all the same."""
    computing = (ast.Call, ast.BinOp, ast.Compare)
    return isinstance(statement, Assignment) and not any(isinstance(n, computing) for n in header(statement))


def stale_slice(second: Site, stale: Collection[ast.stmt], fresh: Collection[ast.stmt]) -> Slice:
    """`stale` and `fresh` built the nodes of the failing graph, before and after the weights moved."""
    source, found = second.source, Slice()

    def is_stale(statement: ast.stmt, seen: tuple[ast.stmt, ...] = ()) -> bool:
        if statement in stale or statement in seen or not _only_passes_on(statement):
            return statement in stale
        inputs = (d for use in value_uses(source, statement) for d in reaching(source, statement, use.id))
        return any(is_stale(definition, (*seen, statement)) for definition in inputs)

    def include(statement: ast.stmt, use: ast.Name) -> bool:
        definitions = reaching(source, statement, use.id)
        updates = isinstance(statement, ast.AugAssign) and use is statement.target and statement in found.statements
        if not updates and not any(map(is_stale, definitions)):
            return False
        found.definitions[use] = definitions
        for definition in definitions:
            if not isinstance(definition, Assignment):
                raise Decline(f"`{use.id}` is also an input of the forward pass, and its first value is gone")
            if definition not in found.statements:
                found.statements.append(definition)
                for inner in read(definition):
                    include(definition, inner)
        return True

    readers = [second.statement]
    for reader in readers:
        for use in value_uses(source, reader):
            if include(reader, use):
                found.uses.append(use)
            else:
                passing = (d for d in reaching(source, reader, use.id) if d in fresh or _only_passes_on(d))
                readers += [d for d in passing if isinstance(d, Assignment) and d not in readers]
    found.statements.sort(key=lambda statement: statement.lineno)
    found.uses.sort(key=lambda use: (use.lineno, use.col_offset))
    return found


def blocks_around(source: Source, statement: ast.stmt, but_not: ast.stmt) -> list[ast.stmt]:
    """The compound statements around `statement`, outermost first, that are not around the other too."""
    shared = set(source.ancestors(but_not))
    return [n for n in source.ancestors(statement) if isinstance(n, ast.stmt) and n not in shared][::-1]


def require_repeatable(project: Project, source: Source, found: Slice, anchor: ast.stmt) -> None:
    """Declines unless the statements, run again just before `anchor`, would start from the same inputs."""
    scope = source.scope_of(found.statements[0])
    routine, moment = Routine(source, scope), anchor
    closure = source.scope_of(anchor)
    if closure is not scope and isinstance(closure, Function):
        moment = entry_of(source, closure)
    blocks = {block for s in found.statements for block in blocks_around(source, s, but_not=moment)}
    repeated = sorted({*found.statements, *blocks}, key=lambda statement: statement.lineno)
    loops = [outer for outer in source.ancestors(moment) if isinstance(outer, Loop)]
    for statement in repeated:
        if statement.lineno >= moment.lineno or not set(loops) <= set(source.ancestors(statement)):
            raise Decline(f"{source.line_of(statement)} computes its value in another turn of the loop")
        if not isinstance(statement, Assignment | ast.With | ast.If | ast.For) or _jumps(statement):
            raise Decline(f"the forward pass depends on control flow at {source.line_of(statement)}")
        if effect := side_effect(project, routine, (n for n in header(statement) if not isinstance(n, ast.Name))):
            raise Decline(f"{source.line_of(statement)} cannot run again: {effect}")
    others = [n for n in source.nodes_in(scope) if isinstance(n, ast.stmt) and n.lineno < moment.lineno]
    if closure is not scope:
        others += [n for n in source.nodes_in(closure) if isinstance(n, ast.stmt) and n.lineno < anchor.lineno]
    _require_unchanged(source, found, repeated, [other for other in others if other not in blocks])


def _jumps(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Break | ast.Continue | ast.Return) for node in ast.walk(statement))


def _require_unchanged(source: Source, found: Slice, repeated: list[ast.stmt], others: list[ast.stmt]) -> None:
    for statement in repeated:
        inputs = {use.id for use in read(statement) if use not in found.definitions}
        results = {name.id for name in bound(statement)}
        for other in others:
            if other.lineno < statement.lineno:
                continue
            for name in inputs.intersection(target.id for target in bound(other)):
                raise Decline(f"{source.line_of(other)} replaces `{name}`, an input of the forward pass")
            changed = {root_name(node) for node in header(other) if _changes_its_object(node)}
            for name in changed & results if other not in repeated else ():
                raise Decline(f"{source.line_of(other)} changes `{name}` in place after the forward pass")


def _changes_its_object(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()) | ast.Attribute(attr="append"):
            return True
    return isinstance(node, ast.Attribute) and facts.is_in_place(node.attr)
