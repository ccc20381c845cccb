"""Python's environments, whose files are not the user's."""

import os
from pathlib import Path


def is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
