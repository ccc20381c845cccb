"""Redirects imports by the project's real path, as in an editable install, to the scratch copy or a worktree."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

from .patching import replace
from .shadow import Shadow


def redirect_imports(shadow: Shadow) -> None:
    def finder_for(folder: str) -> Any:
        entry = shadow.find(folder or ".")
        if not entry.untouched and entry.content != folder:
            for hook in sys.path_hooks:
                if hook is not finder_for:
                    with contextlib.suppress(ImportError):
                        return hook(entry.content)
        raise ImportError("the other hooks can take it as it is")

    def spec_from_file(original: Callable[..., Any], name: str, location: Any = None, **options: Any) -> Any:
        if location is not None and options.get("loader") is None:
            entry = shadow.find(os.fsdecode(location))
            location = location if entry.untouched else entry.content
        return original(name, location, **options)

    sys.path_hooks.insert(0, finder_for)
    sys.path_importer_cache.clear()
    replace({(importlib.util, "spec_from_file_location"): spec_from_file})


class WorktreeFinder:
    def __init__(self, checkout: str, worktree: str) -> None:
        self.checkout, self.worktree = checkout, worktree

    def install(self) -> None:
        sys.path[:] = [self._moved(folder) or folder for folder in sys.path]
        sys.meta_path.insert(0, self)

    def _moved(self, path: str) -> str:
        """Empty for what is elsewhere, or only linked into the worktree, as an environment is."""
        real = os.path.realpath(path)
        if not (real + os.sep).startswith(self.checkout + os.sep):
            return ""
        moved = self.worktree + real[len(self.checkout) :]
        is_inside = (real + os.sep).startswith(self.worktree + os.sep)  # TMPDIR may be in the checkout
        return "" if is_inside or os.path.realpath(moved) == real else moved

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        later = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if not (spec and spec.has_location and spec.origin and (moved := self._moved(spec.origin))):
            return spec
        if not os.path.exists(moved):
            raise ModuleNotFoundError(f"No module named {name!r} on the base branch", name=name)
        return importlib.util.spec_from_file_location(name, moved)
