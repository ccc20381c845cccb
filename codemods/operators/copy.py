"""Give the operation that saved a tensor a copy of its own. Every write then still reaches every reader."""

import ast
from collections.abc import Iterator, Sequence
from itertools import islice

from codemods.findings import Fix
from codemods.operators.out_of_place import CLONE
from codemods.rewriting import edits
from codemods.source.file import Source
from codemods.source.nodes import is_store, last_name
from codemods.source.procedures import Site
from codemods.source.project import Project
from codemods.source.torch_facts import KNOWN
from verifier.record import HarmfulWrite, Place, Save

HOOK = "register_forward_hook"
MOST_TRIES = 3  # in each function
Copy = tuple[tuple[Source, ast.expr], ...]


def at_the_saves(project: Project, seen: HarmfulWrite) -> Iterator[Fix]:
    """Copies the tensor for every operation that saved it, since one write may hit several."""
    options = [list(dict.fromkeys(_copies(project, save, project.sites(seen.written)))) for save in seen.saves]
    for rank in range(max(map(len, options), default=0) if all(options) else 0):
        chosen = dict.fromkeys(part for own in options for part in own[min(rank, len(own) - 1)])
        yield Fix(tuple(edits.replace(source, node, CLONE) for source, node in chosen))


def _operands(source: Source, node: ast.AST) -> list[ast.expr]:
    """The operands, in the order in which torch gets them."""
    match node:
        case ast.BinOp(left=left, right=right) | ast.AugAssign(target=left, value=right):
            return [right, left] if isinstance(left, ast.Constant) else [left, right]
        case ast.Subscript(value=tensor, slice=index):
            return [tensor, index]
        case ast.Call(func=function, args=arguments, keywords=keywords):
            receiver = getattr(function, "value", node)
            is_a_layer = last_name(receiver) in ("self", "super") or last_name(function) == "apply"
            is_a_tensor = receiver is not node and not is_a_layer and not source.imported_name(function)
            return [*([receiver] if is_a_tensor else []), *arguments, *(given.value for given in keywords)]
    return []


def _can_be_copied(node: ast.expr) -> bool:
    return isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call) and not is_store(node)


def _operations(site: Site, place: Place) -> list[ast.expr | ast.stmt]:
    if isinstance(site.statement, ast.AugAssign) and place.column in (None, site.statement.col_offset):
        return [site.statement]
    return [n for n in site.source.expression_at(place)[::-1] if isinstance(n, ast.BinOp | ast.Call | ast.Subscript)]


def _copies(project: Project, save: Save, writers: Sequence[Site]) -> Iterator[Copy]:
    """The copies to try. The function that reaches both the save and the write comes before a shared helper."""
    frames = [(place, site) for place in save.stack for site in project.sites([place])]
    common = [frame for frame in frames if frame[1].procedure in {writer.procedure for writer in writers}][:1]
    is_near = all(site.procedure == writer.procedure for _, site in common for writer in writers[:1])
    for place, site in dict.fromkeys([*common, *frames[:1]] if is_near else [*frames[:1], *common]):
        yield from islice(dict.fromkeys(_copies_at(project, save, place, site)), MOST_TRIES)


def _copies_at(project: Project, save: Save, place: Place, site: Site) -> Iterator[Copy]:
    for node in _operations(site, place):
        operands = _operands(site.source, node)
        # A forward hook gets a layer's result before the copy is made, and would miss the write.
        is_a_layer = isinstance(node, ast.Call) and not site.source.imported_name(node.func)
        is_hooked = is_a_layer and last_name(node) not in KNOWN and any(project.sources.mentioning(HOOK))
        result = [((site.source, node),)] if isinstance(node, ast.expr) and not is_hooked else []
        named = [operands[i] for i in save.operands or () if i < len(operands) and place == save.stack[0]]
        if save.operands == ():
            yield from result
        if named and all(map(_can_be_copied, named)):
            yield tuple((site.source, operand) for operand in named)
        # Inside a called function, the recorded positions are those of another operation's arguments.
        yield from (((site.source, operand),) for operand in operands if _can_be_copied(operand))
        yield from result
