"""Several losses go through one graph, and all are meant to train it. They are added up, or the graph is kept."""

import ast
from collections.abc import Iterator

from codemods import edits
from codemods.analysis.carried import from_the_last_batch, leftover_terms
from codemods.analysis.definitions import bound, names
from codemods.analysis.passes import backward_calls
from codemods.analysis.project import Project, Routine, Site
from codemods.findings import Choice, Confidence, Decline, Finding, Fix, Label, fixes_or_reason
from codemods.observations import Observation, SecondBackward, label, listed

CODE, NAME = "FG205", "losses-share-graph"
MESSAGE = "this backward frees a graph that another one still has to go through"
CHOICES = (
    Choice("detach the shared value in the first loss: that loss trains only the network that is updated after it"),
    Choice("pass `retain_graph=True` to the first backward: both losses train the shared part"),
)


def scan(project: Project, routine: Routine) -> Iterator[Finding]:
    return iter(())  # only a run shows whether both gradients are used


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward) or not seen.sound or seen.graphless:
        return None
    shared = [c for c in seen.carriers if c.spent and any(leaf.learns_from_second for leaf in c.leaves)]
    sites = [site for c in shared for site in project.sites(c.freed_by) if backward_calls(site.statement)]
    if not sites or from_the_last_batch(seen) or leftover_terms(project, seen):
        return None
    first, carrier = sites[0], shared[0]

    def propose() -> list[Fix]:
        if not carrier.same_step and not carrier.fed_weights:
            reason = f"the first loss has an update of its own, and uses a value from {listed(carrier.trained)}"
            raise Decline(f"{reason} as a target or a weight", CHOICES)
        call = backward_calls(first.statement)[0]
        return [*_added_up(first), Fix((edits.set_argument(first.source, call, "retain_graph", "True"),))]

    at = Label(first.source.place(first.statement), "its graph is freed here")
    labels = (*label(carrier.made, "both losses use this"), *seen.needed)
    return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, labels, *fixes_or_reason(propose))


def _loss_of(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    """For a plain backward: its text with `{}` for the loss, and the loss."""
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=loss, attr="backward"), args=[], keywords=[])):
            if isinstance(loss, ast.Call) and getattr(loss.func, "attr", "") == "scale" and len(loss.args) == 1:
                return f"{ast.unparse(loss.func)}({{}}).backward()", loss.args[0]
            return "({}).backward()", loss
        case ast.Expr(value=ast.Call(args=[loss], keywords=[]) as call) if call in backward_calls(statement):
            return f"{ast.unparse(call.func)}({{}})", loss
    return None


def _added_up(first: Site) -> Iterator[Fix]:
    source, loop, start = first.source, first.source.parents[first.statement], _loss_of(first.statement)
    if start is None:
        return
    if (
        isinstance(loop, ast.For)
        and loop.body == [first.statement]
        and ast.dump(loop.target).replace("Store", "Load") == ast.dump(start[1])
    ):
        total = start[0].replace("({}).", "{}.", start[0].startswith("(")).format(f"sum({source.text(loop.iter)})")
        yield Fix((edits.rewrite(source, loop, total),))
        return
    block, losses = source.block_of(first.statement), {first.statement: start[1]}
    for statement in block[block.index(first.statement) + 1 :]:
        if (found := _loss_of(statement)) and found[0] == start[0]:
            losses[statement] = found[1]
        elif not _lets_them_wait(statement, list(losses)):
            break
    *earlier, last = losses
    if earlier and all(
        isinstance(loss, ast.Name | ast.Attribute | ast.Subscript | ast.BinOp | ast.Call) for loss in losses.values()
    ):
        total = start[0].replace("{}", " + ".join(map(source.text, losses.values())))
        yield Fix((*(edits.remove(source, statement) for statement in earlier), edits.rewrite(source, last, total)))


def _lets_them_wait(statement: ast.stmt, backwards: list[ast.stmt]) -> bool:
    """An assignment that neither looks at a gradient nor replaces a part of an earlier loss."""
    needed = {name.id for backward in backwards for name in names(backward)}
    looks = any(getattr(node, "attr", "") == "grad" for node in ast.walk(statement))
    plain = isinstance(statement, ast.Assign) and all(isinstance(t, ast.Name | ast.Tuple) for t in statement.targets)
    return plain and not looks and needed.isdisjoint(name.id for name in bound(statement))
