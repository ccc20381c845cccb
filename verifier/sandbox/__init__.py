"""Starts the user's command where it can do no harm, and ends all that it started."""

import contextlib
import errno
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from verifier.errors import CannotRun
from verifier.plan import Job
from verifier.sandbox import preload
from verifier.sandbox.folders import remove
from verifier.sandbox.keeper import Keeper
from verifier.sandbox.stage import Stage, disk_full
from verifier.sandbox.views import can_overlay

__all__ = ["Sandbox", "Stage"]


class Sandbox:
    """Lives as long as the job's runs, which take place one at a time."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._keeper = stack.enter_context(contextlib.closing(Keeper()))
            self._warm = preload.suits(self.job)
            try:
                self._scratch = Path(self._keeper.ask("folder", parent=None))
            except OSError as error:
                raise CannotRun(f"cannot make a scratch folder: {error.strerror}") from error
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._keeper.close()
        remove(self._scratch)  # in case the keeper was killed

    @property
    def unprotected(self) -> str:
        """What a run here can still damage, for the user. Empty under an overlay."""
        if can_overlay(self.job.project):
            return ""
        return "the runs use a scratch copy of the project, which does not catch writes to absolute paths"

    @contextlib.contextmanager
    def stage(self, files: Mapping[Path, bytes | None]) -> Iterator[Stage]:
        """The run sees `files` in place of the user's. None hides a file."""
        folder = self._scratch / "run"  # always the same, since a fork keeps the paths that its server started with
        warm = self._warm and not preload.prepares_import(filter(None, files.values()))
        try:
            yield Stage(self.job, self._keeper, folder, files, warm)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise disk_full(self._scratch.parent) from error
            raise
        finally:
            self._keeper.ask("stop")
            remove(folder)
