"""The name by which a file is imported, and the folders that have to be on the search path for it."""

import ast
from pathlib import Path

from codemods.source import Source


def import_of(source: Source, root: Path) -> tuple[tuple[Path, ...], str]:
    path = source.path
    levels = (node.level for node in source.parents if isinstance(node, ast.ImportFrom))
    named = {dotted.split(".")[0] for dotted in source.imports.values()}
    # A package may do without `__init__.py`. Then only the file's own imports show where it begins.
    tops = [depth + 1 for depth, folder in enumerate(path.parents) if _is_package(folder, named, root)]
    start = path.parents[min(max([0, *levels, *tops[:1]]), len(path.parents) - 1)]
    while (start / "__init__.py").exists() and start.parent != start:
        start = start.parent
    parts = path.relative_to(start).with_suffix("").parts
    return tuple(dict.fromkeys([start, root])), ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


def _is_package(folder: Path, named: set[str], root: Path) -> bool:
    holds_namesake = (folder / f"{folder.name}.py").exists() and not (folder / "__init__.py").exists()
    return folder.name in named and folder.is_relative_to(root) and not holds_namesake
