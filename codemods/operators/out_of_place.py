"""Take each form of in-place write out of place, where nothing else relies on the write."""

import ast
from collections.abc import Iterator, Sequence

from codemods import edits
from codemods.analysis import torch_facts as facts
from codemods.analysis.aliases import OtherReaders
from codemods.analysis.definitions import bound
from codemods.analysis.project import Project
from codemods.analysis.routines import Routine, Site
from codemods.findings import Decline, Edit, Fix, Rebinding
from codemods.nodes import is_constant, keyword, last_line, last_name
from codemods.observations import HarmfulWrite
from codemods.outline import Function
from codemods.source import Source

# These write values that owe nothing to the old ones, and have no twin without the underscore.
FILLS = {"bernoulli_", "copy_", "exponential_", "fill_", "fill_diagonal_", "normal_", "random_", "uniform_", "zero_"}


def augmented(source: Source, statement: ast.AugAssign, safe: bool = False) -> list[Fix]:
    target = statement.target
    if any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(target)):
        raise Decline(f"out of place, {source.where(target)} would evaluate its target twice, and that holds a call")
    merged = _return_below(source, statement)
    rebinding = Rebinding(statement.lineno, ast.unparse(target), returns=merged is not None)
    rebind = Fix((Edit(source, lambda editor: editor.out_of_place(statement, merged)),), safe, rebinding=rebinding)
    if not isinstance(target, ast.Subscript) or is_a_variable(target):
        return [rebind]
    # `x[i] = x[i] + y` mends a list or a dict. It would still write into a tensor, which has to be copied.
    parts = target.slice.elts if isinstance(target.slice, ast.Tuple) else [target.slice]
    fixes = [] if len(parts) > 1 or isinstance(parts[0], ast.Slice) else [rebind]
    if not fixes and not copied_first(source, statement, target.value):
        raise Decline(f"{source.where(target)} writes into `{ast.unparse(target.value)}`, which others may rely on")
    return fixes + copied_first(source, statement, target.value)


def is_a_variable(node: ast.expr) -> bool:
    """Also an attribute or a dict's entry, unlike a part of a tensor."""
    is_an_entry = isinstance(node, ast.Subscript) and isinstance(getattr(node.slice, "value", None), str)
    return is_an_entry or isinstance(node, ast.Name | ast.Attribute)


def copied_first(source: Source, statement: ast.stmt, tensor: ast.expr) -> list[Fix]:
    """An attribute that the function has not set itself may be a buffer, which has to stay the same tensor."""
    text, scope = source.text(tensor), source.nodes_in(source.scope_of(statement))
    own = (
        source.text(n) for n in scope if isinstance(n, type(tensor)) and isinstance(getattr(n, "ctx", None), ast.Store)
    )
    if not (isinstance(tensor, ast.Name) or (is_a_variable(tensor) and text in own)):
        return []
    edit = edits.insert(source, statement, f"{text} = {text}.clone()")
    return [Fix((edit,), rebinding=Rebinding(statement.lineno, text))]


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


def written_by(site: Site, seen: HarmfulWrite) -> tuple[ast.expr | None, ast.Call | None]:
    """The expression whose tensor the statement writes to, and the call that does it."""
    match site.statement:
        case ast.AugAssign(target=target) if seen.operation.strip("_").lstrip("i") in _names_of(site.statement):
            return target, None
        case ast.AugAssign(target=target) | ast.Assign(targets=[target, *_]) if seen.operation == "__setitem__":
            return target, None
    calls = [node for node in site.source.expression_at(seen.written[0]) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: last_name(call).rstrip("_") != seen.operation.rstrip("_")):
        is_method = facts.is_in_place(last_name(call)) and not site.source.imported_name(call.func)
        receiver = getattr(call.func, "value", None) if is_method else None
        return keyword(call, "out") or receiver or keyword(call, "input", 0), call
    return None, None


def _names_of(statement: ast.AugAssign) -> list[str]:
    return facts.OPERATORS.get(type(statement.op), ("", ""))[1].split()


def by_call(
    project: Project, sites: Sequence[Site], seen: HarmfulWrite, call: ast.Call, tensor: ast.expr
) -> Iterator[Fix]:
    """A method such as `add_`, `inplace=True` or `out=`. The first site is the call's, the others its callers'."""
    site, source, statement = sites[0], sites[0].source, sites[0].statement
    changes, whole = [], call
    if seen.layer:
        changes = _without_the_flag(project, site, seen, call)
    elif flag := keyword(call, "out") or _flag_of(call):
        changes = [edits.drop_argument(source, call, flag)] if not facts.is_in_place(last_name(call)) else []
    if not changes and facts.is_in_place(last_name(call)):
        tensor, chain = _chain(source, call, tensor)
        whole = chain[-1]
        if FILLS.isdisjoint(map(last_name, chain)):
            changes = [edits.rename_method(source, link, last_name(link).removesuffix("_")) for link in chain]
    is_dropped = isinstance(statement, ast.Expr) and statement.value is whole
    if not changes or (is_dropped and not is_a_variable(tensor)):
        return
    rebinds = is_dropped or ast.unparse(tensor) in map(ast.unparse, getattr(statement, "targets", ()))
    readers = OtherReaders(project, seen.coverage if is_dropped else None)
    readers.require_none(sites, tensor, seen.to_weights)
    if not rebinds:
        readers.require_none_after(source, statement, tensor)
    if isinstance(statement, ast.Expr) and is_dropped:
        changes.append(edits.assign(source, statement, source.text(tensor)))
    yield Fix(tuple(changes), rebinding=Rebinding(statement.lineno, ast.unparse(tensor)) if is_dropped else None)


def _flag_of(call: ast.Call) -> ast.expr | None:
    return keyword(call, "inplace") or next((given for given in call.args[-1:] if is_constant(given, True)), None)


def _chain(source: Source, call: ast.Call, tensor: ast.expr) -> tuple[ast.expr, list[ast.Call]]:
    """`x.mul_(a).add_(b)` from the inside out, with `x`."""
    chain = [call]
    while (
        isinstance(tensor, ast.Call) and isinstance(tensor.func, ast.Attribute) and facts.is_in_place(tensor.func.attr)
    ):
        chain, tensor = [tensor, *chain], tensor.func.value
    while facts.is_in_place(getattr(method := source.parents[chain[-1]], "attr", "")):
        outer = source.parents[method]
        assert isinstance(outer, ast.Call)
        chain.append(outer)
    return tensor, chain


def _without_the_flag(project: Project, site: Site, seen: HarmfulWrite, call: ast.Call) -> list[Edit]:
    """The layer may be called in several places, and each must do without the write."""
    owner = site.routine.owner
    for routine in project.methods(owner) if owner else ():
        for other in (
            n for n in routine.nodes if isinstance(n, ast.Call) and ast.unparse(n.func) == ast.unparse(call.func)
        ):
            _require_only_the_result(project, routine, other)
    return flag_dropped(project, seen)


def flag_dropped(project: Project, seen: HarmfulWrite) -> list[Edit]:
    """From the line that built the layer."""
    for built in project.sites(seen.layer[:1]):
        for constructor in (n for n in built.source.expression_at(seen.layer[0]) if isinstance(n, ast.Call)):
            if flag := _flag_of(constructor):
                return [edits.drop_argument(built.source, constructor, flag)]
    return []


def _require_only_the_result(project: Project, routine: Routine, call: ast.Call) -> None:
    statement = routine.source.statement_of(call)
    if isinstance(statement, ast.Expr) and statement.value is call:
        raise Decline(f"{routine.source.where(call)} drops the layer's result, and needs its write")
    for tensor in call.args[:1]:
        if not any(name.id == ast.unparse(tensor) for name in bound(statement)):
            OtherReaders(project).require_none_after(routine.source, statement, tensor)
