"""Which earlier cells each cell depends on: those that bind what it reads, and those that may have changed it since."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from codemods.analysis.changed_variables import Mutations
from codemods.source.file import Source
from codemods.source.magics import magic_of
from codemods.source.nodes import is_store, root_name
from codemods.source.outline import Function

# What every later cell depends on, though no variable shows it. A file that a cell has written is still on disk.
SETS_UP_THE_PROCESS = re.compile(r"seed|set_|use|enable|disable|chdir|sys\.path|environ|putenv|register|init|config")
MAGICS_THAT_DO = re.compile(r"%(cd|env|set_env|run)\b")
PLOTTING = {"IPython", "matplotlib", "plotly", "pylab", "seaborn"}
BLOCKS = (ast.stmt, ast.excepthandler, ast.match_case)


@dataclass(eq=False)
class BoundValue:
    name: str
    cell: int
    definition: Function | ast.ClassDef | ast.Lambda | None = None
    module: str = ""  # that it is imported from
    holds: set["BoundValue"] = field(default_factory=set)  # as an optimizer holds a model
    is_an_alias: bool = False  # of what it holds, so a write reaches that too
    changed_in: set[int] = field(default_factory=set)

    def with_all_it_holds(self) -> set["BoundValue"]:
        found, pending = {self}, [self]
        for value in pending:
            pending += value.holds - found
            found |= value.holds
        return found


Bindings = dict[str, frozenset[BoundValue]]


class CellDependencies:
    def __init__(
        self, source: Source, mutations: Mutations, failed: Collection[int], own_modules: Collection[str]
    ) -> None:
        """The cells of `source` are in the order in which they ran. A `failed` one may have stopped anywhere."""
        self.mutations, self.own_modules = mutations, own_modules
        self.bindings: Bindings = {}
        self.reads: defaultdict[int, set[BoundValue]] = defaultdict(set)  # that other cells have bound
        self.named: defaultdict[int, set[BoundValue]] = defaultdict(set)  # by a variable, and not as a part of one
        self.settings: list[tuple[object, int]] = []  # the statements that set up the process, with their cells
        for self.cell, statements in source.statements_by_cell.items():
            self._branches([statements, []] if self.cell in failed else [statements])

    def behind(self, cell: int) -> list[int]:
        """The cell, after all that it depends on."""
        settings = {key: one for key, one in self.settings if one <= cell}
        found = [*{cell, *settings.values()}]
        for one in found:
            found += self._read_by(one).difference(found)
        return sorted(found)

    def _read_by(self, cell: int) -> set[int]:
        return {one for value in self.reads[cell] for one in (value.cell, *value.changed_in) if one < cell}

    def to_repeat(self, program: Sequence[int], edited: Iterable[int]) -> list[int]:
        """The cells that bring the kernel to where a run of the edited program would be."""
        found = set(edited)
        while True:
            stale = {value for cell in found for value in self.reads[cell] if self._has_changed_since(value, cell)}
            more = {cell for value in stale for cell in (value.cell, *value.changed_in)}
            more |= {cell for cell in program if self._read_by(cell) & found}
            if found >= (more := more.intersection(program)):
                return sorted(found)
            found |= more

    def _has_changed_since(self, value: BoundValue, cell: int) -> bool:
        is_rebound = value in self.named[cell] and self.bindings.get(value.name) != frozenset([value])
        return (is_rebound and not value.module) or any(other >= cell for other in value.changed_in)

    def _branches(self, blocks: Sequence[Sequence[ast.stmt]]) -> None:
        before, outcomes = self.bindings, []
        for block in blocks:
            self.bindings = dict(before)
            for statement in block:
                self._statement(statement)
            outcomes.append(self.bindings)
        names = {name for outcome in outcomes for name in outcome}
        self.bindings = {name: frozenset().union(*(its.get(name, ()) for its in outcomes)) for name in names}

    def _statement(self, statement: ast.stmt) -> None:
        parts = [part for part in ast.iter_child_nodes(statement) if not isinstance(part, BLOCKS)]
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                name, module = alias.asname or alias.name.partition(".")[0], getattr(statement, "module", alias.name)
                self._bind(BoundValue(name, self.cell, module=module or "."))
                # `import a.b` also adds to what `a` is, whichever cell imports that later.
                if name == "*" or (not alias.asname and "." in alias.name):
                    self.settings.append((statement, self.cell))
        elif isinstance(statement, Function | ast.ClassDef):
            members = statement.body if isinstance(statement, ast.ClassDef) else []
            holds = self._evaluate([*parts, *(member for member in members if not isinstance(member, Function))])
            self._bind(BoundValue(statement.name, self.cell, statement, holds=holds))
        else:
            self._assign(statement, parts, self._evaluate(parts, statement))
            blocks = [getattr(statement, name, []) for name in ("body", "orelse", "finalbody")]
            others = [part.body for part in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))]
            # A loop is taken to run, or each would depend on the variables of all loops before it.
            self._branches(blocks[:2] if isinstance(statement, ast.If) else [[*chain(*blocks)], *others])

    def _assign(self, statement: ast.stmt, parts: list[ast.AST], used: set[BoundValue]) -> None:
        nodes = [node for part in parts for node in ast.walk(part)]
        local, given = _comprehension_names(nodes), getattr(statement, "value", None)
        for name in {node.id for node in nodes if isinstance(node, ast.Name) and is_store(node)} - local:
            is_state = name in self.mutations.state
            holds = {value for value in used if is_state or value.name not in self.mutations.state}
            holds = {value for value in holds if value.name == name or not isinstance(statement, ast.AugAssign)}
            is_an_alias = not any(isinstance(node, ast.Call | ast.BinOp) for node in nodes)
            definition = given if isinstance(given, ast.Lambda) else None
            self._bind(BoundValue(name, self.cell, definition, holds=holds, is_an_alias=is_an_alias))

    def _bind(self, value: BoundValue) -> None:
        self.bindings[value.name] = frozenset([value])

    def _evaluate(self, parts: list[ast.AST], statement: ast.stmt | None = None) -> set[BoundValue]:
        """Notes what the code reads and changes, also in the functions that it may call. Returns what it names."""
        own = [node for part in parts for node in ast.walk(part)]
        own += [statement] if isinstance(statement, ast.Expr | ast.AugAssign) else []
        scopes, read = [(own, _comprehension_names(own))], set[BoundValue]()
        named: list[set[BoundValue]] = []
        for nodes, local in scopes:
            named.append({value for name in _loaded(nodes) - local for value in self.bindings.get(name, ())})
            for value in {held for one in named[-1] for held in one.with_all_it_holds()} - read:
                read.add(value)
                scopes += map(_scope_of, _functions_in(value.definition))
        self.reads[self.cell] |= {value for value in read if value.cell != self.cell}
        self.named[self.cell].update(*named)
        definitions = {value.name: value.definition for value in read if isinstance(value.definition, Function)}
        for nodes, local in scopes:
            for name in self.mutations.by(nodes, definitions) - local:
                self._change(self.bindings.get(name, ()))
            for name in (name for node in nodes if isinstance(node, ast.Global) for name in node.names):
                self.bindings[name] = self.bindings.get(name, frozenset()) | {BoundValue(name, self.cell)}
        if statement and not any(value.name in self.mutations.state for value in read):
            self._note_settings(statement, [node for nodes, _ in scopes for node in nodes])
        return named[0]

    def _change(self, values: Iterable[BoundValue]) -> None:
        for value in values:
            if not (value.module or self.cell in value.changed_in):
                value.changed_in.add(self.cell)
                state = self.mutations.state
                self._change(v for v in value.holds if v.name in state or (value.is_an_alias and not v.definition))

    def _note_settings(self, statement: ast.stmt, nodes: list[ast.AST]) -> None:
        if MAGICS_THAT_DO.match(magic_of(statement)):
            self.settings.append((statement, self.cell))
        for node in nodes:
            call = node.value if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
            target = call.func if call else node if is_store(node) and not isinstance(node, ast.Name) else None
            for value in self.bindings.get(root_name(target), ()) if target else ():
                package = value.module.partition(".")[0]
                is_a_setting = (
                    not call or package in self.own_modules or SETS_UP_THE_PROCESS.search(ast.unparse(call.func))
                )
                if value.module and package not in PLOTTING and is_a_setting:
                    self.settings.append((_seeding(statement) or statement, self.cell))


def _seeding(statement: ast.stmt) -> str:
    """Its text, if it gives a seed. Only the last such statement counts."""
    return text if "seed" in (text := ast.unparse(statement)).partition("(")[0] else ""


def _loaded(nodes: Sequence[ast.AST]) -> set[str]:
    augmented = (node.target for node in nodes if isinstance(node, ast.AugAssign))
    loads = (node for node in nodes if not isinstance(getattr(node, "ctx", None), ast.Store))
    return {node.id for node in (*augmented, *loads) if isinstance(node, ast.Name)}


def _comprehension_names(nodes: Sequence[ast.AST]) -> set[str]:
    targets = (name for node in nodes if isinstance(node, ast.comprehension) for name in ast.walk(node.target))
    sources = [name for node in nodes if isinstance(node, ast.comprehension) for name in ast.walk(node.iter)]
    names = {name.id for name in targets if isinstance(name, ast.Name)} - _loaded(sources)
    return names | {node.arg for node in nodes if isinstance(node, ast.arg)}


def _functions_in(definition: ast.AST | None) -> Iterator[ast.AST]:
    if isinstance(definition, ast.ClassDef):
        yield from (function for member in definition.body for function in _functions_in(member))
    elif isinstance(definition, Function | ast.Lambda):
        yield definition


def _scope_of(function: ast.AST) -> tuple[list[ast.AST], set[str]]:
    """Its nodes, and the names that are its own."""
    nodes = [*ast.walk(function)]
    local = {node.id for node in nodes if isinstance(node, ast.Name) and is_store(node)} | _comprehension_names(nodes)
    return nodes, local - {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
