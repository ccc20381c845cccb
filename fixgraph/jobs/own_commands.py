"""Finds the project's own scripts, notebooks and tests that train, the nearest to a finding first."""

import ast
import math
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from codemods.analysis.training_scripts import (
    imported_files,
    reached_from,
    required_arguments,
    tests_in,
    training_scripts,
    trains,
)
from codemods.harness_targets.trainable import definition_of, modules, procedure_at, users
from codemods.source.file import Source
from codemods.source.nodes import last_name
from codemods.source.project import Project
from fixgraph.jobs.documented_arguments import Documented, documented_arguments
from fixgraph.project.options import Options, project_root
from verifier.plan import Notebooks
from verifier.probe.recipes.script import STARTER
from verifier.record import Place

EXAMPLE_FOLDERS = ("example", "demo", "doc", "tutorial", "notebook", "benchmark", "test", "gallery", "recipe")
MOST_TESTS = 3


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    cwd: Path
    page: Path | None = None  # that gave the arguments
    search_path: Path | None = None  # where it finds the project's package, which need not be installed
    unsaved: Notebooks | None = field(default=None, compare=False)  # the notebook that it names, if that is in no file

    def shown(self, root: Path) -> str:
        cd = f"cd {shlex.quote(os.path.relpath(self.cwd, root))} && " * (self.cwd != root)
        path = f"PYTHONPATH={shlex.quote(os.path.relpath(self.search_path, self.cwd))} " if self.search_path else ""
        return cd + path + shlex.join(self.words)


@dataclass(frozen=True)
class Script:
    source: Source
    commands: tuple[Command, ...]  # to try in this order. With none, it needs arguments that nothing gives
    distance: float  # to the nearest finding, in calls
    is_example: bool  # it shows or tests a library, and is not what the project trains with
    is_main: bool = False  # the one that the project trains with


def own_scripts(project: Project) -> list[Source]:
    """A starter trains one module at best, and must not take the place of the other modules' harnesses."""
    return [script for script in training_scripts(project) if ast.get_docstring(script.tree) != STARTER]


def ranked_scripts(project: Project, options: Options, suspected: Callable[[], Sequence[Place]]) -> list[Script]:
    """`suspected` takes a scan of the whole project, which a lone script does without."""
    root, sources = project_root(options.paths), own_scripts(project)
    notebooks = [source for source in sources if source.notebook]
    # Beside a script, or several of them beside a library, notebooks are not the project's training.
    are_examples = len(notebooks) < len(sources) or (len(notebooks) > 1 and bool(modules(project)))
    documented = documented_arguments(root) if len(notebooks) < len(sources) else {}
    scripts, around = [], cache(lambda: _around(project, suspected()))
    for source in sources:
        is_in_a_folder = _is_example(source, options)
        commands = tuple(_commands(project, source, root, documented.get(source.path, [])))
        distance = _distance(project, source, source.tree, around()) if len(sources) > 1 or is_in_a_folder else 0
        scripts.append(Script(source, commands, distance, is_in_a_folder or (are_examples and bool(source.notebook))))
    if sum(not script.is_example for script in scripts) == 1:
        scripts = [replace(script, is_main=not script.is_example) for script in scripts]
    has_main = any(script.is_main for script in scripts)
    tests = [] if has_main else sorted(_tests(project, root, suspected()), key=lambda test: test.distance)[:MOST_TESTS]
    return [*sorted(scripts, key=lambda script: (not script.is_main, script.distance, script.is_example)), *tests]


def _is_example(source: Source, options: Options) -> bool:
    """Whoever names that folder, or the file, wants it repaired."""
    given = (path.resolve() for path in options.paths if source.path.is_relative_to(path.resolve()))
    below = min((source.path.relative_to(path).parent.parts for path in given), key=len, default=())
    return any(folder.lower().removesuffix("s") in EXAMPLE_FOLDERS for folder in below)


def start_of(script: Source, cwd: Path) -> tuple[str, ...]:
    path = Path(os.path.relpath(script.path, cwd))
    if script.notebook:
        return (str(path),)
    imported = {dotted.split(".")[0] for dotted in script.imports.values()}
    if len(path.parts) > 1 and (script.has_relative_imports or path.parts[0] in imported):
        return "python", "-m", ".".join(path.with_suffix("").parts)
    return "python", str(path)


def _commands(project: Project, script: Source, root: Path, documented: list[Documented]) -> Iterator[Command]:
    lines = [Documented((), root, root)] * bool(script.notebook or not required_arguments(script))
    for line in (*lines, *documented):
        words = (*start_of(script, line.cwd), *line.arguments)
        first = line.cwd if words[1:2] == ("-m",) else script.path.parent
        yield Command(
            words, line.cwd, line.page if line.arguments else None, _package_home(project, script, root, first)
        )


def _package_home(project: Project, script: Source, root: Path, first: Path) -> Path | None:
    """The folder of the project's own package, if the script imports that and would not find it in `first`."""
    imported = {
        dotted.split(".")[0] for file in (script, *imported_files(project, script)) for dotted in file.imports.values()
    }
    names = [name for name in imported if name and not (first / name).exists() and not (first / f"{name}.py").exists()]
    return next(
        (home for home in (root, root / "src") for name in names if (home / name / "__init__.py").exists()), None
    )


def _around(project: Project, suspected: Sequence[Place]) -> dict[ast.AST, int]:
    """A module may run the finding although nothing names that method, so the modules around it count too."""
    around: dict[ast.AST, int] = {}
    for site in project.sites(suspected):
        holder = procedure_at(project, site.source.path, site.statement.lineno)
        definition = holder and definition_of(holder)
        around = dict.fromkeys([user.node for user in users(project, definition)] if definition else (), 1) | around
        around |= dict.fromkeys([site.procedure.node, *([definition.node] if definition else ())], 0)
    return around


def _distance(project: Project, source: Source, code: ast.AST, around: dict[ast.AST, int]) -> float:
    reached = reached_from(project, source, code) if around else ()
    return min((depth + around[scope] for _, scope, depth in reached if scope in around), default=math.inf)


def _tests(project: Project, root: Path, suspected: Sequence[Place]) -> Iterator[Script]:
    """Those that take a backward pass near a finding. One that expects an error may provoke a fault on purpose."""
    around = _around(project, [place for place in suspected if not project.sources[place.path].is_test_or_setup])
    for source in project.sources.values() if around else ():
        for name, test in (found for found in tests_in(source) if trains(source, found[1])):
            named = {last_name(node).lower() for node in ast.walk(test) if isinstance(node, ast.Attribute | ast.Name)}
            expects_an_error = any("raises" in word or word == "xfail" for word in named)
            if not expects_an_error and math.isfinite(distance := _distance(project, source, test, around)):
                node_id = f"{os.path.relpath(source.path, root)}::{name}"
                words, home = ("python", "-m", "pytest", "-q", node_id), _package_home(project, source, root, root)
                yield Script(source, (Command(words, root, search_path=home),), distance, is_example=True)
