"""A two-pass optimizer's second backward reuses the first forward. The forward is run again."""

import ast
import itertools
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from codemods.analysis.definitions import Loop, bound, names, reaching, statements_in
from codemods.analysis.optimizers import is_optimized
from codemods.analysis.passes import backward_call, shared_forwards
from codemods.analysis.project import Project, Routine, Site
from codemods.analysis.slices import Slice, blocks_around, require_repeatable, stale_slice
from codemods.findings import Confidence, Decline, Finding, Fix, Label, fixes_or_reason
from codemods.observations import Observation, SecondBackward, label, listed
from codemods.source import Source, last_name

if TYPE_CHECKING:
    from codemods.editor import Editor

CODE, NAME = "FG201", "stale-forward"
MESSAGE = "the second backward reuses a forward pass from before the weights moved"
NOTE = "the new forward pass draws new dropout masks and updates BatchNorm statistics again, if the model has them"

# These do not change what a forward computes, and the second pass must not inherit `no_sync`.
NEUTRAL_CONTEXTS = {"accumulate", "no_sync", "record_function"}
LONGEST_LINE = 120


def scan(project: Project, routine: Routine) -> Iterator[Finding]:
    source = routine.source
    for shared in shared_forwards(project, routine):
        if not shared.repeated or is_optimized(project, shared.forward.func):
            labels = (
                Label(source.place(shared.forward), "computed here"),
                Label(source.place(shared.first), "its graph is freed here"),
            )
            at = Label(source.place(shared.second), "needed here")
            reason = "only a run shows which parts of the forward pass are stale"
            yield Finding(CODE, MESSAGE, Confidence.LIKELY, at, labels, declined=reason)


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward) or not project.sites(seen.failed):
        return None
    moved = [c for c in seen.carriers if any(leaf.moved for leaf in c.leaves) and c.freed_by != seen.failed]
    if not moved or not all(carrier.same_step for carrier in moved):
        return None
    stale = {site.statement for site in project.sites(seen.stale)}
    fresh = {site.statement for site in project.sites(seen.fresh)}

    def propose() -> list[Fix]:
        if both := [leaf.name for carrier in moved for leaf in carrier.leaves if leaf.moved and leaf.used_afresh]:
            raise Decline(
                f"the second loss mixes an old and a new forward pass of {listed(both)}. Detach the old value "
                "if it is meant as a constant, or leave it out if it is left over from the first pass"
            )
        for site in project.sites(seen.failed):
            if (found := stale_slice(site, stale, fresh)).uses:
                return [_repeat(project, site, found, stale)]
        raise Decline("the forward pass is not in the function that runs the second backward")

    # The call that the training loop made says more than the innermost line of the network.
    made = moved[0].made
    computed = [place for place, freeing in zip(made[::-1], moved[0].freed_by[::-1], strict=False) if place != freeing]
    labels = (*label(tuple(computed) or made, "computed here"), *moved[0].freed)
    at = Label(next(place for place in seen.failed if place.path in project.sources), seen.needed[0].text)
    return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, labels, *fixes_or_reason(propose))


def _repeat(project: Project, second: Site, found: Slice, stale: Collection[ast.stmt]) -> Fix:
    source = second.source
    scope = source.scope_of(found.statements[0])
    for statement in stale:
        if statement in source.nodes_in(scope) and statement not in found.statements:
            raise Decline(f"line {statement.lineno} is part of the forward pass, and cannot be repeated on its own")
    anchor = _anchor(second, found)
    require_repeatable(project, source, found, anchor)
    blocks = list(dict.fromkeys(b for s in found.statements for b in blocks_around(source, s, but_not=anchor)))
    around_anchor = _contexts(source, anchor)
    unwrapped = [b for b in blocks if isinstance(b, ast.With) and _contexts(source, b.body[0]) <= around_anchor]
    if len(blocks) == len(unwrapped) and _fits_inline(source, found, anchor):
        values = {use: only.value for use, [only] in found.definitions.items() if isinstance(only, ast.Assign)}
        return Fix(source.path, lambda e: e.inline(found.uses, values), repeats_forward=True, notes=(NOTE,))
    renamed = _new_names(source, found, blocks)
    kept = {*found.statements, *blocks}
    roots = sorted((s for s in kept if source.parents[s] not in kept), key=lambda statement: statement.lineno)

    def edit(editor: "Editor") -> None:
        editor.insert_before(anchor, [new for root in roots for new in editor.copy(root, kept, unwrapped, renamed)])
        editor.rename({use: renamed[use] for use in found.uses})

    return Fix(source.path, edit, repeats_forward=True, notes=(NOTE,))


def _contexts(source: Source, statement: ast.stmt) -> set[str]:
    items = (item for outer in source.ancestors(statement) if isinstance(outer, ast.With) for item in outer.items)
    return {ast.unparse(i.context_expr) for i in items if last_name(i.context_expr) not in NEUTRAL_CONTEXTS}


def _anchor(second: Site, found: Slice) -> ast.stmt:
    """The statement before which the forward runs: once, ahead of all its readers, in the first one's autocast."""
    source = second.source
    anchor = source.statement_of(found.uses[0])
    wanted = set().union(*(_contexts(source, statement) for statement in found.statements))
    while not all(source.parents[anchor] in source.ancestors(use) for use in found.uses) or (
        isinstance(parent := source.parents[anchor], Loop | ast.With)
        and second.statement not in statements_in(parent)
        and (isinstance(parent, Loop) or not _contexts(source, anchor) <= wanted)
    ):
        anchor = source.statement_of(source.parents[anchor])
    return anchor


def _fits_inline(source: Source, found: Slice, anchor: ast.stmt) -> bool:
    """Whether each statement is a plain `name = value` that is read exactly once, and the result is short."""
    definitions = [definition for several in found.definitions.values() for definition in several]
    plain = all(isinstance(s, ast.Assign) and [type(t) for t in s.targets] == [ast.Name] for s in found.statements)
    repeating = (ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.SetComp, ast.Lambda, ast.IfExp)
    around = (outer for use in found.definitions for outer in source.ancestors(use) if isinstance(outer, repeating))
    nested = any(not any(map(backward_call, ast.walk(outer))) for outer in around)
    in_anchor = all(source.statement_of(use) is anchor and isinstance(use.ctx, ast.Load) for use in found.uses)
    added = sum(len(ast.unparse(statement)) - 2 * len(bound(statement)[0].id) for statement in found.statements)
    one_line = all(statement.lineno == statement.end_lineno for statement in found.statements)
    once = len(definitions) == len(found.definitions) == len(found.statements)
    short = len(source.lines[found.uses[0].lineno - 1]) + added <= LONGEST_LINE
    return plain and once and in_anchor and one_line and short and not nested


def _new_names(source: Source, found: Slice, blocks: list[ast.stmt]) -> dict[ast.Name, str]:
    """The repeated statements get variables of their own, so that the statistics below read the first pass."""
    taken = {node.id for node in source.parents if isinstance(node, ast.Name)}
    repeated = [*found.statements, *blocks]
    mentions = [*found.definitions, *(name for statement in repeated for name in bound(statement))]
    mentions += [n for s in repeated for n in names(s) if set(reaching(source, s, n.id)) & set(blocks)]
    number = next(n for n in itertools.count(2) if not any(f"{name.id}_{n}" in taken for name in mentions))
    return {name: f"{name.id}_{number}" for name in mentions}
