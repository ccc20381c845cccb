"""Replace an in-place write by an out-of-place one, or write to a copy."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from codemods.findings import Decline, Edit, Fix, ReboundWrite
from codemods.flow.flow_facts import StaticWrite
from codemods.flow.interpreter import flow_of
from codemods.locate.in_place_writes import is_a_buffer, written_by
from codemods.operators.keyword_flags import flag_of, set_flag
from codemods.rewriting import edits
from codemods.source import torch_facts as facts
from codemods.source.file import Source
from codemods.source.nodes import is_a_variable, keyword, last_line, last_name
from codemods.source.outline import Function
from codemods.source.procedures import Procedure, Site
from codemods.source.project import Project
from codemods.vetoes.aliases import OtherReaders
from verifier.record import HarmfulWrite

CLONE = "{}.clone()"
# These ignore the old values, and have no form without the underscore.
FILLS = {"bernoulli_", "copy_", "exponential_", "fill_", "fill_diagonal_", "normal_", "random_", "uniform_", "zero_"}


def at_the_write(project: Project, seen: HarmfulWrite) -> Iterator[Fix]:
    if not project.sites(seen.written[:1]):
        yield from _from_outside(project, seen)
        return
    if seen.in_a_container:
        yield Fix(tuple(_flag_dropped(project, seen)))
        return
    sites = project.sites(seen.written)
    tensor, call = written_by(sites[0], seen)
    if tensor is None:
        raise Decline(f"fixgraph cannot tell which tensor `{seen.operation}` writes to at {sites[0].where}")
    if call is not None:
        yield from _by_call(project, seen, call, tensor)
    yield from _rebound(project, sites, tensor, seen.to_weights)


def from_the_source(project: Project, procedure: Procedure, statement: ast.AugAssign) -> Iterator[Fix]:
    writes = flow_of(project, procedure).writes.get(statement, [])
    safe = bool(writes) and all(_is_safe(write, statement) for write in writes)
    for fix in list(_rebound(project, [Site(procedure, statement)], statement.target, to_a_leaf=False))[:1]:
        yield replace(fix, safe=safe)


def _is_safe(write: StaticWrite, statement: ast.AugAssign) -> bool:
    """Only a plain number surely keeps the dtype, and only a tensor made a line above has no other readers."""
    block, position = write.location.procedure.source.position_in_block(statement)
    match block[max(0, position - 1) : position], statement.target:
        case [ast.Assign(targets=[ast.Name(id=made)], value=ast.Call() as call)], ast.Name(id=name) if made == name:
            is_new = last_name(call) in facts.SAVE_OUTPUT and write.target.is_own and write.aliases == ()
            return is_new and write.target.is_tensor and write.operand.is_number
    return False


def _rebound(project: Project, sites: Sequence[Site], tensor: ast.expr, to_a_leaf: bool) -> Iterator[Fix]:
    """Proposes `x = x + y` for `x += y`, and then `x = x.clone()` above any write."""
    (source, statement), index = (sites[0].source, sites[0].statement), getattr(tensor, "slice", None)
    whole = tensor.value if isinstance(tensor, ast.Subscript) and not is_a_variable(tensor) else tensor
    veto, text = next(OtherReaders(project).of_a_write(sites, whole, to_a_leaf), ""), source.text(whole)
    # `x[i] = x[i] + y` fixes a list or a dict, but would still write into a tensor. A call would be made twice.
    is_plain = not any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(tensor))
    is_a_part = isinstance(index, ast.Slice | ast.Tuple)
    if isinstance(statement, ast.AugAssign) and tensor is statement.target and is_plain and not is_a_part:
        merged = _return_below(source, statement)
        rebinding = ReboundWrite(statement.lineno, ast.unparse(tensor), returns=merged is not None)
        yield Fix((edits.out_of_place(source, statement, merged),), rebinding=rebinding, veto=veto)
    if is_a_variable(whole) and not is_a_buffer(project, sites[0].procedure, whole):
        copy = edits.insert(source, statement, f"{text} = {text}.clone()")
        yield Fix((copy,), rebinding=ReboundWrite(statement.lineno, text), veto=veto)


def _return_below(source: Source, statement: ast.AugAssign) -> ast.Return | None:
    """The `return x` right below, if merging the two loses nothing. No linter turns that form back."""
    (block, position), scope = source.position_in_block(statement), source.scope_of(statement)
    match block[position + 1 : position + 2], statement.target:
        case [ast.Return(value=ast.Name(id=returned)) as below], ast.Name(id=name) if returned == name:
            words = source.lines[below.lineno - 1].split()
            adjacent = below.lineno == last_line(statement) + 1 and words == ["return", name]
            outlives = (ast.Global, ast.Nonlocal, ast.Try, ast.Lambda, Function)
            if adjacent and not any(isinstance(node, outlives) for node in source.nodes_in(scope)):
                return below
    return None


def _by_call(project: Project, seen: HarmfulWrite, call: ast.Call, tensor: ast.expr) -> Iterator[Fix]:
    """Fixes a write by a method such as `add_`, by `inplace=True` or by `out=`."""
    sites = project.sites(seen.written)
    source, statement, changes, vetoes = sites[0].source, sites[0].statement, _flag_dropped(project, seen), list[str]()
    if changes:
        vetoes += OtherReaders(project, is_watched=False).of_a_layer(sites[0].procedure, call.func)
    elif facts.is_in_place(last_name(call)):
        while facts.is_in_place(getattr(method := source.parents[call], "attr", "")):
            call = cast(ast.Call, source.parents[method])
        base, chain = facts.in_place_chain(call)
        tensor = tensor if source.imported_name(base) or not chain else base
        renamed = [edits.rename_method(source, link, last_name(link)[:-1]) for link in chain or [call]]
        changes = renamed if FILLS.isdisjoint(map(last_name, [call, *chain])) else []
    elif flag := keyword(call, "out") or flag_of(call, "inplace"):
        changes = [edits.drop_argument(source, call, flag)]
    rebinding, is_dropped = None, isinstance(statement, ast.Expr) and statement.value is call
    readers = OtherReaders(project, is_watched=is_dropped)
    vetoes += readers.of_a_write(sites, tensor, seen.to_weights)
    if isinstance(statement, ast.Expr) and is_dropped:
        changes = [*changes, edits.assign(source, statement, source.text(tensor))] if changes else []
        rebinding = ReboundWrite(statement.lineno, ast.unparse(tensor))
    elif ast.unparse(tensor) not in map(ast.unparse, getattr(statement, "targets", ())):
        vetoes += readers.after(sites[0], tensor)
    if is_a_variable(tensor) or not is_dropped:
        yield Fix(tuple(changes), rebinding=rebinding, veto=next(iter(vetoes), ""))


def _flag_dropped(project: Project, seen: HarmfulWrite) -> list[Edit]:
    return set_flag(project, seen.layer, "inplace", False) if project.sites(seen.layer[:1]) else []


def _from_outside(project: Project, seen: HarmfulWrite) -> Iterator[Fix]:
    """The write is in code that cannot be edited. Its layer is built without the flag, or it is given a copy."""
    yield Fix(tuple(_flag_dropped(project, seen)))
    for site in project.sites(seen.written)[:1]:
        calls = site.source.expression_at(project.own_place(seen.written))
        for tensor in (given for call in calls for given in getattr(call, "args", ())[:2] if type(given) is ast.Name):
            veto = next(OtherReaders(project, is_watched=False).after(site, tensor), "")
            yield Fix((edits.replace(site.source, tensor, CLONE),), veto=veto)
