"""Turn several backward calls into one, of the sum of their losses."""

import ast
from collections.abc import Iterator

from codemods.analysis.def_use import bound, names
from codemods.analysis.naming import unused_name
from codemods.findings import Fix
from codemods.rewriting import edits
from codemods.source.procedures import Site
from codemods.source.project import Project
from codemods.torch_usage.backward_calls import backward_calls, touches_gradients

TERMS = ast.Name | ast.Attribute | ast.Subscript | ast.BinOp | ast.Call


def _loss_of(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    """For a plain backward: its text with `{}` for the loss, and the loss."""
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=loss, attr="backward"), args=[], keywords=options)):
            given = ", ".join(map(ast.unparse, options))
            if any(option.arg not in ("create_graph", "inputs", "retain_graph") for option in options):
                return None
            if isinstance(loss, ast.Call) and getattr(loss.func, "attr", "") == "scale" and len(loss.args) == 1:
                return f"{ast.unparse(loss.func)}({{}}).backward({given})", loss.args[0]
            return (f"{{}}.backward({given})", loss) if isinstance(loss, TERMS) else None
        case ast.Expr(value=ast.Call(args=[loss], keywords=[]) as call) if call in backward_calls(statement):
            return (f"{ast.unparse(call.func)}({{}})", loss) if isinstance(loss, TERMS) else None
    return None


def in_one_call(project: Project, first: Site) -> Iterator[Fix]:
    """Merges the backward at the site with those that follow it in its block."""
    source, start = first.source, _loss_of(first.statement)
    if start is None:
        return
    block, losses = source.block_of(first.statement), {first.statement: start[1]}
    for statement in block[block.index(first.statement) + 1 :]:
        if (found := _loss_of(statement)) and found[0] == start[0]:
            losses[statement] = found[1]
        elif not _can_move_past(statement, list(losses)) or touches_gradients(project, first.procedure, statement):
            break
    *earlier, last = losses
    if earlier:
        total = " + ".join(map(source.text, losses.values()))
        call = start[0].replace("{}", f"({total})" if start[0].startswith("{}") else total)
        yield Fix((*(edits.remove(source, statement) for statement in earlier), edits.rewrite(source, last, call)))


def _can_move_past(statement: ast.stmt, backwards: list[ast.stmt]) -> bool:
    """Whether the statement is an assignment that replaces no part of an earlier loss."""
    needed = {name.id for backward in backwards for name in names(backward)}
    plain = isinstance(statement, ast.Assign) and all(isinstance(t, ast.Name | ast.Tuple) for t in statement.targets)
    return plain and needed.isdisjoint(name.id for name in bound(statement))


def after_the_loop(project: Project, site: Site) -> Iterator[Fix]:
    """Replaces a backward in each iteration of a loop by one of the sum, after the loop."""
    source, loop, found = site.source, site.source.parents[site.statement], _loss_of(site.statement)
    if found is None or not isinstance(loop, ast.For) or len(backward_calls(loop)) > 1:
        return
    is_mixed = any(touches_gradients(project, site.procedure, s) for s in loop.body if s is not site.statement)
    if is_mixed or any(isinstance(node, ast.Continue) for node in ast.walk(loop)):
        return
    call, loss = found
    if loop.body == [site.statement] and ast.unparse(loop.target) == ast.unparse(loss):
        yield Fix((edits.rewrite(source, loop, call.replace("{}", f"sum({source.text(loop.iter)})")),))
        return
    total = unused_name(site.procedure, "total_loss")
    added = edits.rewrite(source, site.statement, f"{total} = {total} + {source.text(loss)}")
    backward = edits.insert(source, loop, call.replace("{}", total), after=True)
    yield Fix((edits.insert(source, loop, f"{total} = 0"), added, backward))
