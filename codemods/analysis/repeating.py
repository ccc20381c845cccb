"""Runs the stale part of a forward pass again, just before the backward that needs it."""

import ast
import itertools
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from codemods import edits
from codemods.analysis.definitions import Loop, bound, names, reaching, read, statements_in, value_uses
from codemods.analysis.passes import backward_call
from codemods.analysis.project import Project
from codemods.analysis.routines import Site
from codemods.analysis.slices import Slice, blocks_around, require_repeatable, stale_slice
from codemods.findings import Decline, Edit, Fix
from codemods.nodes import last_name
from codemods.observations import SecondBackward
from codemods.source import Place, Source

if TYPE_CHECKING:
    from codemods.editor import Editor

NOTE = "the new forward pass draws new dropout masks and updates BatchNorm statistics again, if the model has them"
# These do not change what a forward computes, and the second pass must not inherit `no_sync`.
NEUTRAL_CONTEXTS = {"accumulate", "no_sync", "record_function"}
LONGEST_LINE = 120


def forward_again(project: Project, seen: SecondBackward, places: Collection[Place]) -> Fix:
    """`places` built the nodes that have to be built anew."""
    stale = {site.statement for site in project.sites(places)}
    fresh = {site.statement for site in project.sites(seen.fresh)}
    for site in project.sites(seen.failed):
        if (found := stale_slice(site, stale, fresh)).uses:
            return _repeat(project, site, found, stale)
    raise Decline("the forward pass is not in the function that runs the second backward")


def _repeat(project: Project, second: Site, whole: Slice, stale: Collection[ast.stmt]) -> Fix:
    source = second.source
    scope = source.scope_of(whole.statements[0])
    for statement in stale:
        if statement in source.nodes_in(scope) and statement not in whole.statements:
            raise Decline(f"{source.line_of(statement)} is part of the forward pass, and cannot be repeated on its own")
    _require_no_later_part(source, whole)
    anchor = _anchor(second, whole)
    require_repeatable(project, source, whole, anchor)
    moved = _only_for_the_second_pass(source, whole, anchor)
    copied = [statement for statement in whole.statements if statement not in moved]
    definitions = {use: found for use, found in whole.definitions.items() if found[0] in copied}
    uses = [use for use in definitions if source.statement_of(use) not in copied]
    found = Slice(sorted(uses, key=lambda use: (use.lineno, use.col_offset)), copied, definitions)
    copies = (Edit(source, _copying(source, found, anchor, moved)),) if copied else ()
    moves = (edits.move(source, statement, anchor) for statement in moved)
    return Fix((*copies, *moves, *uncached_casts(source, anchor)), repeats_forward=True, notes=(NOTE,) * bool(copied))


def _require_no_later_part(source: Source, found: Slice) -> None:
    """A term that only later steps compute from the old forward pass would bring the fault back."""
    for reader in {*found.statements, *map(source.statement_of, found.uses)}:
        for term in (d for use in read(reader) for d in reaching(source, reader, use.id) if d not in found.statements):
            branch = source.parents.get(term)
            inputs = (d for use in value_uses(source, term) for d in reaching(source, term, use.id))
            if isinstance(branch, ast.If) and any(d in found.statements for d in inputs):
                causes = (d for use in read(branch) for d in reaching(source, branch, use.id))
                if any(isinstance(cause, Loop | ast.AugAssign) for cause in causes):
                    raise Decline(
                        f"{source.line_of(term)} adds to the loss only in later steps; more --steps may reach it"
                    )


def uncached_casts(source: Source, statement: ast.stmt) -> tuple[Edit, ...]:
    """An autocast block that spans an update of the weights would go on using its copies of the old ones."""
    blocks = (outer for outer in source.ancestors(statement) if isinstance(outer, ast.With))
    spanning = (
        block
        for block in blocks
        if any(backward_call(n) and n.lineno < statement.lineno for n in ast.walk(block) if isinstance(n, ast.Call))
    )
    contexts = (item.context_expr for block in spanning for item in block.items)
    casts = (call for call in contexts if isinstance(call, ast.Call) and last_name(call) == "autocast")
    return tuple(edits.set_argument(source, call, "cache_enabled", "False") for call in casts)


def _only_for_the_second_pass(source: Source, found: Slice, anchor: ast.stmt) -> list[ast.stmt]:
    """The statements whose results nothing reads before the anchor. They move there, and keep their names."""
    block, moved = source.block_of(anchor), list[ast.stmt]()
    for statement in reversed(found.statements):
        between = block[block.index(statement) + 1 : block.index(anchor)] if statement in block else []
        others = [inner for outer in between if outer not in moved for inner in ast.walk(outer)]
        own = {name.id for name in bound(statement)}
        is_alone = all(several == [statement] for several in found.definitions.values() if statement in several)
        is_read = any(isinstance(node, ast.Name) and node.id in own for node in others)
        if between and is_alone and not is_read and own.isdisjoint(use.id for use in read(statement)):
            moved.insert(0, statement)
    return moved


def _copying(source: Source, found: Slice, anchor: ast.stmt, moved: list[ast.stmt]) -> Callable[["Editor"], None]:
    blocks = list(dict.fromkeys(b for s in found.statements for b in blocks_around(source, s, but_not=anchor)))
    around_anchor = _contexts(source, anchor)
    unwrapped = [b for b in blocks if isinstance(b, ast.With) and _contexts(source, b.body[0]) <= around_anchor]
    if len(blocks) == len(unwrapped) and _fits_inline(source, found, [anchor, *moved]):
        values = {use: only.value for use, [only] in found.definitions.items() if isinstance(only, ast.Assign)}
        return lambda editor: editor.inline(found.uses, values)
    renamed = _new_names(source, found, blocks)
    kept = {*found.statements, *blocks}
    roots = sorted((s for s in kept if source.parents[s] not in kept), key=lambda statement: statement.lineno)

    def edit(editor: "Editor") -> None:
        editor.place(anchor, lambda: [new for root in roots for new in editor.copy(root, kept, unwrapped, renamed)])
        editor.rename({use: renamed[use] for use in found.uses})

    return edit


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


def _fits_inline(source: Source, found: Slice, readers: list[ast.stmt]) -> bool:
    """Whether each statement is a plain `name = value` that is read exactly once, and the result is short."""
    definitions = [definition for several in found.definitions.values() for definition in several]
    plain = all(isinstance(s, ast.Assign) and [type(t) for t in s.targets] == [ast.Name] for s in found.statements)
    repeating = (ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.SetComp, ast.Lambda, ast.IfExp)
    around = (outer for use in found.definitions for outer in source.ancestors(use) if isinstance(outer, repeating))
    nested = any(not any(map(backward_call, ast.walk(outer))) for outer in around)
    in_anchor = all(source.statement_of(use) in readers and isinstance(use.ctx, ast.Load) for use in found.uses)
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
