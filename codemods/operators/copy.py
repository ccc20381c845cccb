"""Give the operation that saved a tensor a copy of its own. Every write then still reaches every reader."""

import ast
from collections.abc import Iterator, Sequence
from itertools import islice

from codemods import edits
from codemods.analysis.project import Project
from codemods.analysis.routines import Site
from codemods.analysis.torch_facts import SAVE_OUTPUT
from codemods.findings import Fix
from codemods.nodes import last_name
from codemods.observations import Save
from codemods.source import Place, Source

MOST_TRIES = 3  # in each function
Copy = tuple[tuple[Source, ast.expr], ...]


def own_copies(project: Project, saves: Sequence[Save], writers: Sequence[Site]) -> Iterator[Fix]:
    """One write may hit what several operations saved."""
    options = [list(dict.fromkeys(_copies(project, save, writers))) for save in saves]
    for rank in range(max(map(len, options), default=0) if all(options) else 0):
        chosen = dict.fromkeys(part for own in options for part in own[min(rank, len(own) - 1)])
        yield Fix(tuple(edits.clone(source, node) for source, node in chosen))


def _operands(source: Source, node: ast.AST) -> list[ast.expr]:
    """In the order in which torch is given them."""
    match node:
        case ast.BinOp(left=left, right=right) | ast.AugAssign(target=left, value=right):
            return [right, left] if isinstance(left, ast.Constant) else [left, right]
        case ast.Subscript(value=tensor, slice=index):
            return [tensor, index]
        case ast.Call(func=function, args=arguments, keywords=keywords):
            is_method = isinstance(function, ast.Attribute) and not source.imported_name(function)
            is_layer = (
                last_name(getattr(function, "value", node)) in ("self", "super") or last_name(function) == "apply"
            )
            return [
                *[getattr(function, "value", node)] * (is_method and not is_layer),
                *arguments,
                *(k.value for k in keywords),
            ]
    return []


def _calls_a_layer(source: Source, node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and not source.imported_name(node.func) and last_name(node) not in SAVE_OUTPUT


def _can_be_copied(node: ast.expr) -> bool:
    kinds = ast.Name | ast.Attribute | ast.Subscript | ast.Call
    return isinstance(node, kinds) and not isinstance(getattr(node, "ctx", None), ast.Store)


def _operations(site: Site, place: Place) -> list[ast.expr | ast.stmt]:
    found = [
        node for node in site.source.expression_at(place) if isinstance(node, ast.BinOp | ast.Call | ast.Subscript)
    ]
    statement = site.statement
    is_whole = isinstance(statement, ast.AugAssign) and place.column in (None, statement.col_offset)
    return [statement] * is_whole or [*found[::-1]]


def _copies(project: Project, save: Save, writers: Sequence[Site]) -> Iterator[Copy]:
    """In the function from which both the save and the write are reached, before a helper that others share."""
    frames = [(place, site) for place in save.stack for site in project.sites([place])]
    common = [frame for frame in frames if frame[1].routine in {writer.routine for writer in writers}][:1]
    is_near = all(site.routine == writer.routine for _, site in common for writer in writers[:1])
    for place, site in dict.fromkeys([*common, *frames[:1]] if is_near else [*frames[:1], *common]):
        yield from islice(dict.fromkeys(_copies_at(project, save, place, site)), MOST_TRIES)


def _copies_at(project: Project, save: Save, place: Place, site: Site) -> Iterator[Copy]:
    for node in _operations(site, place):
        operands = _operands(site.source, node)
        # A forward hook gets a layer's result before the copy is made, and would miss the write.
        is_hooked = any(project.sources.mentioning("register_forward_hook")) and _calls_a_layer(site.source, node)
        result = [((site.source, node),)] if isinstance(node, ast.expr) and not is_hooked else []
        named = [operands[i] for i in save.operands or () if i < len(operands) and place == save.stack[0]]
        if save.operands == ():
            yield from result
        if named and all(map(_can_be_copied, named)):
            yield tuple((site.source, operand) for operand in named)
        # Behind a call, the run's count is of another operation's arguments.
        yield from (((site.source, operand),) for operand in operands if _can_be_copied(operand))
        yield from result
