"""Decides which modules and functions get a harness, and gives the recipe search what the source tells of them."""

import ast
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from codemods.analysis.call_graph import runs_without_gradients
from codemods.analysis.training_scripts import trains_when_imported
from codemods.harness_targets import trainable
from codemods.harness_targets.constructor_examples import Usage, snippets, usages
from codemods.harness_targets.trainable import Definition
from codemods.source.file import Source, SourceError
from codemods.source.procedures import Class, Procedure
from codemods.source.project import Project, cached_per_project
from fixgraph.project.files import files_under
from verifier.probe.recipes.protocol import Example, Line, Reset, SearchOutcome, SearchRequest, SearchResult
from verifier.record import Place

MOST_PAGES, MOST_BYTES_OF_PAGES = 500, 1 << 20
MOST_FALLBACKS = 4  # for one finding


@dataclass(frozen=True)
class Target:
    definition: Definition
    search_path: tuple[Path, ...]
    request: SearchRequest
    known_result: SearchResult | None  # from the source, so that it is not run

    @property
    def is_module(self) -> bool:
        return isinstance(self.definition, Class)


def targets_in(project: Project, root: Path, suspected: Sequence[Place], everything: bool) -> list[Target]:
    """The modules and functions to train. Those with findings come first."""
    held: dict[Definition, list[Place]] = {}
    fallbacks: dict[Definition, list[Place]] = {}
    for place in suspected:
        procedure = trainable.procedure_at(project, place.path, place.line)
        holder = procedure and not runs_without_gradients(project, procedure) and trainable.definition_of(procedure)
        if holder:
            if not isinstance(holder, Class) or holder in trainable.modules(project):
                held.setdefault(holder, []).append(place)
            for user in trainable.users(project, holder)[:MOST_FALLBACKS]:
                fallbacks.setdefault(user, []).append(place)
    targets = list(dict.fromkeys([*held, *fallbacks, *(trainable.modules(project) if everything else ())]))
    if not targets:  # as after most scripts, which must not pay for a search of the whole project
        return []
    classes = [definition for definition in targets if isinstance(definition, Class)]
    pages = _pages(project, root, {cls.node.name.encode() for cls in classes})
    examples = usages(project, classes, pages) if classes else {}
    line = partial(_import_line, project, root)
    resets = [_reset(function, names, line) for function, names in trainable.resetting_functions(project)]

    def target(definition: Definition) -> Target:
        search_path, module = import_of(project, definition.source.path, root)
        name = trainable.name_of(definition)
        writes = trainable.writing_lines(project, definition) if everything and isinstance(definition, Class) else []
        request = SearchRequest(
            str(definition.source.path),
            module,
            name,
            _lines([*held.get(definition, ()), *fallbacks.get(definition, ())]),
            _lines(writes),
            [_example(usage, line) for usage in examples.get(name, ())],
            [(list(shape), high) for usage in examples.get(name, ()) for shape, high in usage.shapes],
            resets,
            is_fallback=not everything and definition not in held,
        )
        return Target(definition, search_path, request, _known_result(project, definition))

    return list(map(target, targets))


def _known_result(project: Project, definition: Definition) -> SearchResult | None:
    if trains_when_imported(project, definition.source):
        return SearchResult(SearchOutcome.FAILED, "its file starts training when it is imported")
    forward = project.method(definition, "forward") if isinstance(definition, Class) else None
    if forward and runs_without_gradients(project, forward):
        return SearchResult(SearchOutcome.REFUSES, "the project runs it only without gradients")
    return None


def _lines(places: Sequence[Place]) -> list[Line]:
    return [(str(place.path), place.line) for place in places]


def _reset(function: Procedure, attributes: set[str], line: Callable[[Definition], str]) -> Reset:
    return Reset(f"{function.name}(model)", function.name, [line(function)], sorted(attributes))


def _example(usage: Usage, line: Callable[[Definition], str]) -> Example:
    return Example(list(usage.arguments), dict(usage.keywords), list(map(line, usage.classes)))


def _import_line(project: Project, root: Path, definition: Definition) -> str:
    return f"from {import_of(project, definition.source.path, root)[1]} import {trainable.name_of(definition)}"


def _pages(project: Project, root: Path, names: set[bytes]) -> Iterator[ast.Module]:
    """The project's docs, and those of its files that were not given, as far as they name a class."""
    others = (path for path in files_under(root, (".md", ".rst", ".py"), root) if path not in project.sources)
    left = MOST_BYTES_OF_PAGES
    for path in sorted(others, key=lambda path: (path.suffix == ".py", "test" not in path.name, path))[:MOST_PAGES]:
        with contextlib.suppress(OSError, SourceError):  # they only give hints
            data = path.read_bytes() if path.is_file() and path.stat().st_size < left else b""
            if not names.isdisjoint(re.findall(rb"(\w+)\(", data)):
                left -= len(data)
                yield from (
                    [Source(path, data).tree] if path.suffix == ".py" else snippets(data.decode(errors="replace"))
                )


def import_of(project: Project, path: Path, root: Path) -> tuple[tuple[Path, ...], str]:
    start = _start(project, path.parent, root)
    parts = path.relative_to(start).with_suffix("").parts
    return tuple(dict.fromkeys([start, root])), ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


@cached_per_project
def _start(project: Project, folder: Path, root: Path) -> Path:
    """A package may do without `__init__.py`. Then only the imports in it show where it begins."""
    sources = [source for path, source in project.sources.items() if path.parent == folder]
    levels = (node.level for source in sources for node in source.parents if isinstance(node, ast.ImportFrom))
    named = {dotted.split(".")[0] for source in sources for dotted in source.imports.values()}
    folders = (folder, *folder.parents)
    tops = [depth + 1 for depth, outer in enumerate(folders) if _is_package(outer, named, root)]
    start = folders[min(max([0, *levels, *tops[:1]]), len(folders) - 1)]
    while (start / "__init__.py").exists() and start.parent != start:
        start = start.parent
    return start


def _is_package(folder: Path, named: set[str], root: Path) -> bool:
    holds_namesake = (folder / f"{folder.name}.py").exists() or (folder / folder.name).is_dir()
    return folder.name in named and folder.is_relative_to(root) and not holds_namesake
