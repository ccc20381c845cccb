"""The files under study, and what a name in one of them refers to."""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from codemods.source.file import Source
from codemods.source.file_set import Dependencies, Sources
from codemods.source.nodes import last_name, walk_scope
from codemods.source.outline import Function
from codemods.source.procedures import Class, Procedure, Site, attribute_of_self, procedures_in, replaced_code
from codemods.source.torch_facts import KNOWN
from verifier.record import LineCoverage, Place, where

P = ParamSpec("P")
T = TypeVar("T")
N = TypeVar("N", bound=ast.expr)

# With more methods of one name than this, the name says nothing about which is called.
MOST_SAME_NAMED = 8
HELPER_DEPTH = 2


def cached_per_project(analysis: Callable[Concatenate["Project", P], T]) -> Callable[Concatenate["Project", P], T]:
    """Caches the results of an analysis in the project, so that they are freed with it."""

    @wraps(analysis)
    def lookup(project: "Project", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        key = (analysis, *arguments, *keywords.items())
        if known := project.memo.get(key):
            project.sources.dependencies.include(known[1])
        else:
            known = project.memo[key] = project.sources.recording(lambda: analysis(project, *arguments, **keywords))
        return cast(T, known[0])

    return lookup


def cached_across_files(analysis: Callable[Concatenate["Project", P], T]) -> Callable[Concatenate["Project", P], T]:
    """As `cached_per_project`, but shared by all files' scans. The result must hold no nodes, or trees stay alive."""

    @wraps(analysis)
    def lookup(project: "Project", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        sources, key = project.sources, (analysis, *arguments, *keywords.items())
        if key not in sources.memo:
            needed, sources.dependencies = sources.dependencies, Dependencies()
            sources.memo[key] = analysis(Project(sources), *arguments, **keywords)
            sources.dependencies = needed
        sources.dependencies.words.add(b"")
        return cast(T, sources.memo[key])

    return lookup


class Project:
    def __init__(self, sources: Sources | Iterable[Source], rules_off: frozenset[str] = frozenset()) -> None:
        self.sources = sources if isinstance(sources, Sources) else Sources({}, sources)
        self.rules_off = rules_off  # by their codes
        self.memo: dict[Any, Any] = {}  # results of the analyses
        self._whole: Project | None = None  # never `self`: a scan runs without the collector, so a cycle would leak
        self.coverage = LineCoverage()  # of the run that showed a fault

    @property
    def whole(self) -> "Project":
        """The project with the files that a run has left out."""
        return self._whole or self

    def only(self, paths: Iterable[Path]) -> "Project":
        part = Project(self.whole.sources.only(paths), self.rules_off)
        part._whole, part.coverage = self.whole, self.coverage
        return part

    def with_files(self, files: Mapping[Path, bytes]) -> "Project":
        edited = [self.sources[path].edited(data) for path, data in files.items()]
        return Project(self.sources.changed(edited), self.rules_off)

    def procedures(self) -> Iterator[Procedure]:
        return (procedure for source in self.sources.values() for procedure in procedures_in(source))

    def sites(self, stack: Iterable[Place]) -> list[Site]:
        """The frames that lie in the project."""
        return [
            Site(Procedure(source, source.scope_of(statement)), statement)
            for place in stack
            if (source := self.sources.get(place.path)) and (statement := source.statement_at(place))
        ]

    def runs(self, source: Source, statement: ast.stmt) -> int:
        """How often the statement ran in the steps around the fault."""
        return self.coverage.counts.get(source.place(statement), 0)

    def where(self, place: Place) -> str:
        source = self.sources.get(place.path)
        return where((replace(place, in_cell=source.cell_at(place.line)) if source else place,))

    def own_place(self, *stacks: Sequence[Place]) -> Place:
        """The innermost frame that lies in the project, of the first stack that has one; else just the first frame."""
        places = [place for stack in stacks for place in stack]
        return min(places, key=lambda place: place.path not in self.sources, default=Place(next(iter(self.sources)), 1))

    def class_named(self, dotted_names: Iterable[str]) -> Class | None:
        """The first of a value's classes, as a run named them, that the project defines."""
        for *modules, name in (dotted.split(".") for dotted in dotted_names):
            classes = [found for found in self.named(name) if isinstance(found, Class)]
            for found in sorted(classes, key=lambda found: found.source.path.stem != modules[-1]):
                if modules == ["__main__"] or modules[-1] in found.source.path.with_suffix("").parts[-2:]:
                    return found
        return None

    def nodes_named(
        self, name: str, kind: type[N] | tuple[type[N], ...], files: Iterable[Source] | None = None
    ) -> Iterator[tuple[Procedure, N]]:
        """Every node of this kind whose last name is `name`, with its function. By default all files are searched."""
        for source in self.sources.mentioning(name) if files is None else files:
            for procedure in procedures_in(source):
                if procedure.mentions(name) or procedure.decorators:  # its text leaves the decorators out
                    yield from ((procedure, n) for n in procedure.nodes if isinstance(n, kind) and last_name(n) == name)

    @cached_per_project
    def named(self, name: str) -> list[Class | Procedure]:
        return [found for source in self.sources.defining(name) for found in _defined(source, name)]

    def resolve(self, source: Source, node: ast.expr) -> Class | Procedure | None:
        """The class or plain function that a name, or `module.name`, stands for."""
        return self._resolve(source, source.imported_name(node) or (node.id if isinstance(node, ast.Name) else ""))

    @cached_per_project
    def _resolve(self, source: Source, dotted: str) -> Class | Procedure | None:
        *modules, name = dotted.split(".")
        if not name or modules[:1] == ["torch"]:
            return None
        if not modules:
            starred = (f"{module[:-1]}{name}" for module in source.imports if module.endswith(".*"))
            return _free(source, name) or next(filter(None, (self._resolve(source, d) for d in starred)), None)
        # A package may re-export what one of its modules defines, so any folder in the path may match.
        others = self.sources.defining_in(modules[-1], name, source.path)
        return next(filter(None, (_free(other, name) for other in others if not other.notebook)), None)

    @cached_per_project
    def _bases(self, cls: Class) -> list[Class]:
        return [base for node in cls.node.bases if isinstance(base := self.resolve(cls.source, node), Class)]

    def _upwards(self, cls: Class) -> Iterator[Class]:
        """The class and its bases. A base's file is parsed only if the search gets to it."""
        classes = [cls]
        for known in classes:
            yield known
            classes += [base for base in self._bases(known) if base not in classes]

    def lineage(self, cls: Class) -> list[Class]:
        return list(self._upwards(cls))

    @cached_per_project
    def methods(self, cls: Class) -> list[Procedure]:
        return [Procedure(c.source, n) for c in self.lineage(cls) for n in c.node.body if isinstance(n, Function)]

    def method(self, cls: Class | None, name: str) -> Procedure | None:
        for known in self._upwards(cls) if cls else ():
            if (found := known.method(name)) or name in known.assigned:
                return found
        return None

    def inherited(self, cls: Class, name: str) -> Procedure | None:
        return next(filter(None, (base.method(name) for base in self._upwards(cls) if base != cls)), None)

    @cached_per_project
    def is_network(self, cls: Class | None) -> bool:
        return cls is not None and any(
            known.method("forward") or any(last_name(base).endswith("Module") for base in known.node.bases)
            for known in self._upwards(cls)
        )

    def callee(self, procedure: Procedure, call: ast.Call) -> Procedure | None:
        """The function that is called, where the source leaves no doubt."""
        if name := attribute_of_self(call.func):
            return self.method(procedure.owner, name)
        found = self.resolve(procedure.source, call.func)
        return found if isinstance(found, Procedure) else None

    def possible_callees(self, procedure: Procedure, call: ast.Call) -> list[Procedure]:
        """As `callee`, or else every method of that name, unless a tensor has one too."""
        if certain := self.callee(procedure, call):
            return [certain]
        if not isinstance(call.func, ast.Attribute) or procedure.source.imported_name(call.func):
            return []
        if call.func.attr in KNOWN or self.sources.has_more_definitions(call.func.attr, MOST_SAME_NAMED):
            return []
        same_named = self.named(call.func.attr)
        return (
            [m for m in same_named if isinstance(m, Procedure) and m.owner]
            if len(same_named) <= MOST_SAME_NAMED
            else []
        )

    def helpers(self, procedure: Procedure, code: ast.AST, depth: int = HELPER_DEPTH) -> list[Procedure]:
        """The functions that a part of the procedure may call, directly or not."""
        calls = (node for node in walk_scope(code) if isinstance(node, ast.Call)) if depth else ()
        called = dict.fromkeys(helper for call in calls for helper in self.possible_callees(procedure, call))
        return [*called | {inner: None for helper in called for inner in self.helpers(helper, helper.node, depth - 1)}]

    @cached_per_project
    def attributes(self, cls: Class) -> dict[str, list[tuple[Procedure, ast.expr]]]:
        """What the class's methods assign or append to each attribute of `self`."""
        found: dict[str, list[tuple[Procedure, ast.expr]]] = {}
        for known in self.lineage(cls):
            for name in known.assigned:
                found.setdefault(name, []).extend(self.assigned(known, name))
        return found

    def assigned(self, cls: Class, name: str) -> list[tuple[Procedure, ast.expr]]:
        """As `attributes`, but only by the nearest class that does."""
        known = next((known for known in self._upwards(cls) if name in known.assigned), cls)
        return [(Procedure(known.source, method), value) for method, value in known.assigned.get(name, ())]


def _defined(source: Source, name: str) -> list[Class | Procedure]:
    nodes = (node for node in source.outline.named.get(name, ()) if node not in replaced_code(source))
    return [Class(source, node) if isinstance(node, ast.ClassDef) else Procedure(source, node) for node in nodes]


def _free(source: Source, name: str) -> Class | Procedure | None:
    outside = (found for found in _defined(source, name) if not source.outline.is_member(found.node))
    return next(outside, None)
