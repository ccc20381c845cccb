"""The name by which a file is imported, and the folders that have to be on the search path for it."""

import ast
from pathlib import Path

from codemods.analysis.project import Project, remembered


def import_of(project: Project, path: Path, root: Path) -> tuple[tuple[Path, ...], str]:
    start = _start(project, path.parent, root)
    parts = path.relative_to(start).with_suffix("").parts
    return tuple(dict.fromkeys([start, root])), ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


@remembered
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
