"""The statements of one function that computed an old value, by the run's record, and those that read it."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from codemods.analysis.naming import free_names, resolves_alike
from codemods.locate.tensor_uses import accesses
from codemods.source.file import Source
from codemods.source.nodes import entry_key, is_store, paths_in, statements_in
from codemods.source.outline import header
from codemods.source.procedures import Procedure
from codemods.source.project import Project
from verifier.record import OldTensor, OldValue, SecondBackward

FILLED = "list", "dict"
Recorded = dict[ast.stmt, list[ast.expr]]  # the expressions of each statement that held an old value


class ForwardSlice(NamedTuple):
    procedure: Procedure
    targets: dict[ast.stmt, set[str]]  # each statement, in source order, with what it assigns or fills
    constants: list[ast.expr]  # their reads of old values that are not computed again
    user: Procedure
    readers: list[ast.stmt]  # the statements of `user` that take the value to the failing loss
    backward: ast.stmt | None
    reads: list[ast.expr]  # the reads of old values, in the statements and in their readers

    @property
    def source(self) -> Source:
        return self.procedure.source

    @property
    def statements(self) -> list[ast.stmt]:
        return list(self.targets)

    @property
    def names(self) -> set[str]:
        return set().union(*self.targets.values())

    @property
    def is_local(self) -> bool:
        """Whether the readers are in the same function, or in a closure of it."""
        is_around = self.procedure.node in (self.user.node, *self.source.ancestors(self.user.node))
        return is_around and self.procedure.owner == self.user.owner

    @property
    def has_names_for_all(self) -> bool:
        """Whether every old value passes between the statements under a name that they assign."""
        names = self.names
        named = (any(ast.unparse(part) in names for part in ast.walk(read)) for read in self.reads)
        return all(named) and any(self.source.statement_of(read) in self.readers for read in self.reads)

    def is_mentioned_in(self, statement: ast.stmt) -> bool:
        names = self.names
        return any(ast.unparse(node) in names for part in statements_in(statement) for node in paths_in(part))

    def mentions(self, copied: Sequence[ast.stmt]) -> tuple[list[ast.expr], list[ast.expr]]:
        """The uses of what the copied statements assign: those inside them, and those in the other statements."""
        inside, bound = list[ast.expr](), set[str]()
        for statement in sorted(copied, key=lambda statement: statement.lineno):
            own = self.targets.get(statement, _assigned(statement))
            inside += [n for n in paths_in(statement) if ast.unparse(n) in (own | bound if is_store(n) else bound)]
            bound |= own
        others = [statement for statement in (*self.targets, *self.readers) if statement not in copied]
        return inside, [n for other in others for n in paths_in(other) if ast.unparse(n) in bound and not is_store(n)]


def forward_slices(
    project: Project, seen: SecondBackward, old_tensors: Sequence[OldTensor], values: Sequence[OldValue]
) -> Iterator[ForwardSlice]:
    """The slices that compute `values`, for each function that leads to the failing loss, the nearest first."""
    failing = project.sites(seen.failed)
    using = [site for old_tensor in old_tensors for stack in old_tensor.used for site in project.sites(stack)[::-1]]
    made = {site for value in values for site in project.sites(value.made)} - set(failing)
    reads, stores = (_recorded(project, values, role) for role in ("read", "stored"))
    constant = (value for value in seen.values if value not in values and value.trained)
    others = _recorded(project, (value for value in constant if not value.learns_from_second), "read")
    for user in dict.fromkeys(site.procedure for site in (*failing, *using)):
        uses = [site.statement for site in (*using, *failing) if site.procedure == user]
        backward = next((site.statement for site in failing if site.procedure == user), None)
        readers = _readers(user.source, uses, reads, stores)
        for procedure in sorted(
            {site.procedure for site in made}, key=lambda proc: (proc != user, getattr(proc.node, "lineno", 0))
        ):
            own = {site.statement for site in made if site.procedure == procedure}
            if procedure.source is not user.source or own <= set(uses):
                continue
            targets = _slice(project, procedure, own, readers, reads, stores)
            old = [node for statement in (*targets, *readers) for node in reads.get(statement, ())]
            constants = [node for statement in targets for node in others.get(statement, ()) if node not in old]
            forward = ForwardSlice(procedure, targets, constants, user, readers, backward, old)
            returns = any(isinstance(statement, ast.Return) for statement in targets)
            if not returns and (forward.is_local or _is_portable(forward)):
                yield forward


def _recorded(project: Project, values: Iterable[OldValue], role: str) -> Recorded:
    """The expressions that read or stored the values. A method call that stores one somewhere does not count."""
    found = (
        (
            site.statement,
            [n for n, routes in held.items() if role == "read" or is_store(n) or routes[0][0].form in FILLED],
        )
        for site, held in accesses(project, tuple(values), role).items()
    )
    return {statement: nodes for statement, nodes in found if nodes}


def _readers(source: Source, uses: list[ast.stmt], reads: Recorded, stores: Recorded) -> list[ast.stmt]:
    """The statements that read the values, with any loop that iterates over them."""
    loops = [outer for use in uses for outer in source.ancestors(use) if isinstance(outer, ast.For) and outer in stores]
    found = [statement for statement in dict.fromkeys([*uses, *loops]) if statement in reads]
    return sorted(found or uses[:1], key=lambda statement: statement.lineno)


def _assigned(statement: ast.stmt) -> set[str]:
    own = {name for node in header(statement) if isinstance(node, ast.comprehension) for name in ast.walk(node.target)}
    return {_whole(node) for node in paths_in(statement) if is_store(node) and node not in own}


def _whole(target: ast.expr) -> str:
    """`outputs` for `outputs[i]`, since that is another entry in each iteration."""
    while isinstance(target, ast.Subscript) and not entry_key(target):
        target = target.value
    return ast.unparse(target)


def _slice(
    project: Project,
    procedure: Procedure,
    made: set[ast.stmt],
    readers: list[ast.stmt],
    reads: Recorded,
    stores: Recorded,
) -> dict[ast.stmt, set[str]]:
    """The statements that computed the values, passed them on or started their sum or list, also in other steps."""

    def targets(statement: ast.stmt) -> set[str]:
        return _assigned(statement) | set(map(_whole, stores.get(statement, ())))

    def belongs(statement: ast.stmt) -> bool:
        mentioned = {ast.unparse(node) for other in (*found, *readers) for node in paths_in(other)}
        if statement in stores:
            containers = {ast.unparse(getattr(node, "value", node)) for node in stores[statement]}
            wanted = {ast.unparse(node) for other in (*found, *readers) for node in reads.get(other, ())}
            return bool(targets(statement) & mentioned or containers & wanted)
        is_between = min(s.lineno for s in found) < statement.lineno < readers[-1].lineno
        own = set().union(*map(targets, found))
        is_related = any(ast.unparse(node) in own for node in paths_in(statement)) and targets(statement) & mentioned
        return bool(is_between and is_related and not project.runs(procedure.source, statement))

    found = {statement for statement in made if not hasattr(statement, "body") and statement not in readers} or made
    simple = [s for s in procedure.statements if not hasattr(s, "body") and s not in readers]
    while more := {statement for statement in simple if statement not in found and belongs(statement)}:
        found |= more
    for name in set().union(*map(targets, found)):
        first = min((s for s in found if name in targets(s)), key=lambda statement: statement.lineno)
        starts = [s for s in simple if s.lineno < first.lineno and name in _plainly_assigned(s)]
        is_an_update = name not in _plainly_assigned(first) or not project.runs(procedure.source, first)
        for start in starts[-1:] if is_an_update else ():
            if project.coverage.with_graphs.isdisjoint(map(procedure.source.place, paths_in(start))):
                found.add(start)
    return {statement: targets(statement) for statement in sorted(found, key=lambda s: (s.lineno, s.col_offset))}


def _plainly_assigned(statement: ast.stmt) -> set[str]:
    """The targets that the statement assigns without reading their old values."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return set()
    stored = set(map(ast.unparse, filter(is_store, paths_in(statement))))
    return stored.difference(map(ast.unparse, ast.walk(statement.value)))


def _is_portable(forward: ForwardSlice) -> bool:
    """Whether the slice is in another method of the same class, and needs no variable but `self`."""
    own = forward.names | {"self"}
    needed = {name for statement in forward.statements for name in free_names(statement)} - own
    is_same_class = forward.procedure.owner is not None and forward.procedure.owner == forward.user.owner
    return is_same_class and all(resolves_alike(name, forward.procedure, forward.user) for name in needed)
