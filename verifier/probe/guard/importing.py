"""Makes imports by the project's real path, as an editable install does them, load the scratch copy."""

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
