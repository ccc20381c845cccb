"""Sets up the guard, before any of the program runs."""

from __future__ import annotations

import json
import os
import threading
import time

from ..schema.guard_settings import GUARD_VARIABLE, GuardSettings
from . import landlock
from .import_paths import WorktreeFinder, redirect_imports
from .libraries import redirect_libraries
from .moves import allow_moves
from .redirect import redirect_files
from .shadow import Shadow
from .stacks import dump_on_hub_errors, dump_when_asked
from .trackers import keep_trackers_off


def start() -> None:
    """Exits on any error, since Python would only print a warning and then run the program unguarded."""
    try:
        settings = GuardSettings(**json.loads(os.environ[GUARD_VARIABLE]))
        if settings.alive_file:
            _guard_another_machine(settings)
            threading.Thread(target=_end_with, args=[settings.alive_file], daemon=True).start()
        dump_when_asked(os.environ["FIXGRAPH_TRACE"])
        if not settings.network:
            dump_on_hub_errors(os.environ["FIXGRAPH_TRACE"])
        if settings.worktree:
            WorktreeFinder(*settings.worktree).install()
        if settings.shadow:
            shadow = Shadow(settings.shadow, settings.passed)
            redirect_files(shadow)
            redirect_imports(shadow)
            redirect_libraries(shadow)
        allow_moves()
        keep_trackers_off(settings.trackers)
    except Exception as error:
        os.write(2, f"fixgraph cannot guard this process's files: {error!r}\n".encode())
        os._exit(1)


def _guard_another_machine(settings: GuardSettings) -> None:
    """Confines the process with Landlock, since another machine has no supervisor."""
    os.makedirs(os.environ["TMPDIR"], exist_ok=True)
    is_home = settings.host == os.uname().nodename
    if not (landlock.restrict(settings.passed) or is_home or settings.uncontained):
        raise OSError(f"{os.uname().nodename} has no Landlock, so native writes would be real. See --allow-uncontained")


def _end_with(alive_file: str) -> None:
    """Exits once the file is removed, since the keeper cannot kill a process on another machine."""
    while os.path.exists(alive_file):
        time.sleep(0.5)
    os._exit(1)
