"""The files under study, and what a name in one of them refers to."""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from codemods.analysis.replaced import replaced_code
from codemods.source import Function, Place, Scope, Source, last_name

P = ParamSpec("P")
T = TypeVar("T")

# With more methods of one name than this, the name says nothing about which is called.
MOST_NAMESAKES = 8


@dataclass(frozen=True)
class Class:
    source: Source
    node: ast.ClassDef


@dataclass(frozen=True)
class Routine:
    """A function, a method, or the top level of a file."""

    source: Source
    node: Scope

    @property
    def owner(self) -> Class | None:
        node = self.source.class_of(self.node)
        return Class(self.source, node) if node else None

    @property
    def nodes(self) -> list[ast.AST]:
        return self.source.nodes_in(self.node)

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "")

    @property
    def decorators(self) -> set[str]:
        return set(map(last_name, getattr(self.node, "decorator_list", ())))

    @property
    def parameters(self) -> list[str]:
        """Without `self`."""
        if isinstance(self.node, ast.Module):
            return []
        arguments = self.node.args
        names = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
        is_method = isinstance(self.source.parents[self.node], ast.ClassDef)
        return names[1:] if is_method and "staticmethod" not in self.decorators else names

    def declares(self, name: str) -> bool:
        """As `global` or `nonlocal`."""
        return any(isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in self.nodes)

    def bind(self, call: ast.Call) -> dict[str, ast.expr]:
        """The call's argument for each parameter."""
        bound = {given.arg: given.value for given in call.keywords if given.arg}
        for name, argument in zip(self.parameters, call.args, strict=False):
            if isinstance(argument, ast.Starred):
                break
            bound[name] = argument
        return bound


@dataclass(frozen=True)
class Site:
    """The statement that a frame of a run's stack was in."""

    routine: Routine
    statement: ast.stmt

    @property
    def source(self) -> Source:
        return self.routine.source


def attribute_of_self(node: ast.AST) -> str:
    match node:
        case ast.Attribute(value=ast.Name(id="self"), attr=name):
            return name
    return ""


def remembered(analysis: Callable[Concatenate["Project", P], T]) -> Callable[Concatenate["Project", P], T]:
    """Keeps the results of an analysis with the project, so that they go when it does."""

    @wraps(analysis)
    def lookup(project: "Project", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        key = (analysis, *arguments, *keywords.items())
        if key not in project.memo:
            project.memo[key] = analysis(project, *arguments, **keywords)
        return cast(T, project.memo[key])

    return lookup


class Project:
    def __init__(self, sources: Iterable[Source], rules_off: frozenset[str] = frozenset()) -> None:
        self.sources = {source.path: source for source in sources}
        self.rules_off = rules_off  # by their codes
        self.memo: dict[Any, Any] = {}  # results of the analyses

    def with_files(self, files: Mapping[Path, bytes]) -> "Project":
        edited = {path: self.sources[path].edited(data) for path, data in files.items()}
        return Project((self.sources | edited).values(), self.rules_off)

    def routines(self) -> Iterator[Routine]:
        scopes = ((source, scope) for source in self.sources.values() for scope in source.scopes)
        return (Routine(source, scope) for source, scope in scopes if scope not in self._replaced)

    @cached_property
    def _replaced(self) -> set[ast.AST]:
        return {node for source in self.sources.values() for node in replaced_code(source)}

    def sites(self, stack: Iterable[Place]) -> list[Site]:
        """The frames that lie in the project."""
        return [
            Site(Routine(source, source.scope_of(statement)), statement)
            for place in stack
            if (source := self.sources.get(place.path)) and (statement := source.statement_at(place))
        ]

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

    @cached_property
    def _definitions(self) -> dict[str, list[Class | Routine]]:
        found: dict[str, list[Class | Routine]] = {}
        for source in self.sources.values():
            for node in (node for node in source.parents if node not in self._replaced):
                if isinstance(node, ast.ClassDef):
                    found.setdefault(node.name, []).append(Class(source, node))
                elif isinstance(node, Function):
                    found.setdefault(node.name, []).append(Routine(source, node))
        return found

    @cached_property
    def _calls(self) -> dict[str, list[tuple[Routine, ast.Call]]]:
        found: dict[str, list[tuple[Routine, ast.Call]]] = {}
        for routine in self.routines():
            for call in (node for node in routine.nodes if isinstance(node, ast.Call)):
                found.setdefault(last_name(call), []).append((routine, call))
        return found

    def calls_named(self, name: str) -> list[tuple[Routine, ast.Call]]:
        return self._calls.get(name, []) if name else []

    def named(self, name: str) -> list[Class | Routine]:
        return self._definitions.get(name, [])

    def resolve(self, source: Source, node: ast.expr) -> Class | Routine | None:
        """The class or plain function that a name, or `module.name`, stands for."""
        return self._resolve(source, source.imported_name(node) or (node.id if isinstance(node, ast.Name) else ""))

    @remembered
    def _resolve(self, source: Source, dotted: str) -> Class | Routine | None:
        *modules, name = dotted.split(".")
        if modules[:1] == ["torch"]:
            return None
        visible = (d for d in self.named(name) if d.source is source or not d.source.notebook)
        free = [d for d in visible if not isinstance(d.source.parents[d.node], ast.ClassDef)]
        if not modules:
            return next((d for d in free if d.source is source), None)
        # A package may hand on what one of its modules defines, so any folder on the way may match.
        matching = [d for d in free if modules[-1] in d.source.path.with_suffix("").parts]
        return max(matching, key=lambda d: len(set(d.source.path.parents) & set(source.path.parents)), default=None)

    def lineage(self, cls: Class) -> list[Class]:
        classes = [cls]
        for known in classes:
            bases = (self.resolve(known.source, base) for base in known.node.bases)
            classes += [base for base in bases if isinstance(base, Class) and base not in classes]
        return classes

    @remembered
    def methods(self, cls: Class) -> list[Routine]:
        return [Routine(c.source, n) for c in self.lineage(cls) for n in c.node.body if isinstance(n, Function)]

    def method(self, cls: Class | None, name: str) -> Routine | None:
        return next((method for method in self.methods(cls) if method.name == name), None) if cls else None

    @remembered
    def is_network(self, cls: Class | None) -> bool:
        if cls is None:
            return False
        bases = (last_name(base) for known in self.lineage(cls) for base in known.node.bases)
        return any(base.endswith("Module") for base in bases) or self.method(cls, "forward") is not None

    def callee(self, routine: Routine, call: ast.Call) -> Routine | None:
        """The function that is called, where the source leaves no doubt."""
        if name := attribute_of_self(call.func):
            return self.method(routine.owner, name)
        found = self.resolve(routine.source, call.func)
        return found if isinstance(found, Routine) else None

    def possible_callees(self, routine: Routine, call: ast.Call) -> list[Routine]:
        """As `callee`, or else every method of that name."""
        if certain := self.callee(routine, call):
            return [certain]
        if not isinstance(call.func, ast.Attribute) or routine.source.imported_name(call.func):
            return []
        namesakes = self.named(call.func.attr)
        return [m for m in namesakes if isinstance(m, Routine) and m.owner] if len(namesakes) <= MOST_NAMESAKES else []

    @remembered
    def attributes(self, cls: Class) -> dict[str, list[tuple[Routine, ast.expr]]]:
        """What the class's methods assign or append to each attribute of `self`."""
        found: dict[str, list[tuple[Routine, ast.expr]]] = {}
        for method in self.methods(cls):
            for node in method.nodes:
                for name, value in _assigned_attributes(node):
                    found.setdefault(name, []).append((method, value))
        return found


def _assigned_attributes(node: ast.AST) -> list[tuple[str, ast.expr]]:
    match node:
        case ast.Assign(targets=targets, value=value):
            return [(name, value) for name in map(attribute_of_self, targets) if name]
        case ast.AnnAssign(target=target, value=ast.expr() as value) if name := attribute_of_self(target):
            return [(name, value)]
        case ast.Call(func=ast.Attribute(value=holder, attr="append"), args=[value]) if attribute_of_self(holder):
            return [(attribute_of_self(holder), value)]
        case ast.Call(func=func, args=[ast.Constant(value=str(name)), value, *_]):
            if attribute_of_self(func) in ("register_buffer", "register_parameter", "add_module"):
                return [(name, value)]
    return []
