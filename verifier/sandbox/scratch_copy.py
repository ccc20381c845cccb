"""Fills the project's place in a shadow tree, so that even native code finds its own copy by a relative path."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from verifier.probe.guard.shadow import Shadow
from verifier.sandbox.folders import SMALL_FILE, SMALL_FILES_IN_ALL, put, survey


def fill(shadow: Shadow, project: Path, cwd: Path, files: Mapping[Path, bytes | None]) -> None:
    """What is not copied keeps its link."""
    shadow.create()
    shadow.own(str(cwd))
    budget = SMALL_FILES_IN_ALL
    for folder, entries in survey(project, lambda f: f.name in (".git", "__pycache__") or str(f) in shadow.passed):
        copy = Path(shadow.own(str(folder)))
        for entry in entries:
            place = copy / entry.name
            if entry.name == "__pycache__":  # Python would write the patched code's bytecode through the link
                place.unlink(missing_ok=True)
            elif entry.is_symlink():
                target = os.readlink(entry)
                place.unlink(missing_ok=True)
                place.symlink_to(shadow.root + target if os.path.isabs(target) else target)
            elif entry.is_file() and os.access(entry, os.R_OK):
                size = entry.stat().st_size
                if entry.name.endswith(".py") or size <= min(SMALL_FILE, budget):
                    budget -= size
                    place.unlink(missing_ok=True)
                    shutil.copy2(entry, place)
    for path, data in files.items():
        place = Path(shadow.slot(str(path)))
        put(place, path, data)
        if (bytecode := place.with_name("__pycache__")).is_symlink():
            bytecode.unlink()
