"""Gives each run of a job its workspace."""

import contextlib
import errno
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from verifier.exceptions import CannotRun
from verifier.plan import Job
from verifier.sandbox import permissions, preload
from verifier.sandbox.build_cache import BuildCache
from verifier.sandbox.denials import Denial
from verifier.sandbox.folders import remove
from verifier.sandbox.isolation import set_up
from verifier.sandbox.job_text import JobText
from verifier.sandbox.keeper import Keeper
from verifier.sandbox.permissions import refuse_unguarded
from verifier.sandbox.processes import kill_strays
from verifier.sandbox.saved_set_up import SavedSetUp
from verifier.sandbox.workspace import Start, Workspace, disk_full


class Sandbox:
    """Lives as long as the job's runs, which take place one at a time."""

    def __init__(self, job: Job) -> None:
        self.job, self._runs = job, 0
        self.denials: dict[Denial, bool] = {}  # and whether a run got past it

    def __enter__(self) -> Self:
        if sys.platform == "win32":
            raise CannotRun("fixgraph cannot protect files from a run on Windows. Use WSL 2, or --no-verify.")
        permissions.require_for_the_command(self.job)
        with contextlib.ExitStack() as stack:
            self._keeper = stack.enter_context(contextlib.closing(Keeper()))
            sources = JobText(self.job)
            self._warm = preload.suits(self.job, sources.python)
            try:
                self._isolation = set_up(self.job, self._keeper, sources)
            except OSError as error:
                raise CannotRun(f"cannot prepare a scratch folder: {error}") from error
            if self.job.shared or not self.has_overlay:
                refuse_unguarded(self.job)
            self.uncontained = permissions.require_for_the_system(self.job, self._isolation)
            store = self._isolation.common if self._isolation.shadowed else self._isolation.local
            self._builds = BuildCache(store / "compiled", self.job.environment)
            self.set_up = SavedSetUp(self._isolation.local / "set-up")
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._keeper.close()
        if self._keeper.process.returncode:  # it was killed
            kill_strays(str(self._isolation.common))
            for folder in self._isolation.scratch:
                remove(folder)

    @property
    def has_overlay(self) -> bool:
        return self._isolation.overlay is not None

    @contextlib.contextmanager
    def shared_folder(self) -> Iterator[Path]:
        """A folder that keeps what one run writes for the next."""
        (folder := self._isolation.common / "shared").mkdir()
        try:
            yield folder
        finally:
            remove(folder)

    @contextlib.contextmanager
    def stage(self, files: Mapping[Path, bytes | None], start: Start = Start.WARM) -> Iterator[Workspace]:
        """The run sees `files` in place of the user's. None hides a file."""
        self._runs += 1
        # A fork keeps the paths that its server started with. A straggler on another machine must not find them.
        folder = self._isolation.common / (f"run-{self._runs}" if self.job.shared else "run")
        # Once fresh, always fresh: runs that are compared must start alike.
        self._warm = self._warm and (self.job.is_harness or not preload.prepares_import(filter(None, files.values())))
        start = start if self._warm else Start.FRESH
        workspace = Workspace(self.job, self._isolation, self._keeper, folder, start, self._builds, self.set_up)
        try:
            workspace.prepare(files)
            yield workspace
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise disk_full(self._isolation.common, shared=bool(self.job.shared)) from error
            raise
        finally:
            workspace.clear()
