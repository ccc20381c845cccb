"""Starts the user's command where it can do no harm, and ends all that it started."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from verifier.plan import Job
from verifier.sandbox.views import can_overlay, make_view

BOOT = Path(__file__).parent.with_name("probe") / "boot"
TAIL_BYTES, TAIL_LINES = 8000, 15


class Stage:
    """One run: its view of the files, its trace folder and its processes."""

    def __init__(self, job: Job, scratch: Path, files: Mapping[Path, bytes | None]) -> None:
        self.job, self.traces, self.log = job, scratch / "trace", scratch / "output"
        self.traces.mkdir()
        self.view = make_view(job.project, job.cwd, scratch, {p: d for p, d in files.items() if d is not None})
        self.inside, self.outside = self.view.inside, self.view.outside
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        job, view = self.job, self.view

        def in_view(word: str) -> str:
            return str(view.inside(Path(word))) if Path(word).is_relative_to(job.project) else word

        search_path = filter(None, job.environment.get("PYTHONPATH", "").split(os.pathsep))
        environment = {
            "PYTHONHASHSEED": "0",
            **job.environment,
            "PYTHONPATH": os.pathsep.join([str(BOOT), *map(in_view, search_path)]),
            "PYTHONUNBUFFERED": "1",
            "FIXGRAPH_TRACE": str(self.traces),
        }
        with self.log.open("wb") as sink:
            self.process = subprocess.Popen(
                [*view.prefix, *map(in_view, job.command)],
                cwd=view.inside(job.cwd),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def ending(self) -> str | None:
        """None while the command runs, empty if it succeeded, else how it failed."""
        status = self.process.poll() if self.process else None
        return None if status is None else f"exited with status {status}" if status else ""

    def output(self) -> str:
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - TAIL_BYTES))
            tail = "\n".join(file.read().decode(errors="replace").splitlines()[-TAIL_LINES:])
        return tail.replace(str(self.view.root), str(self.job.project))

    def stop(self) -> None:
        if self.process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Sandbox:
    """Lives as long as the job's runs."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    @property
    def unprotected(self) -> str:
        """What a run here can still damage, for the user. Empty under an overlay."""
        if can_overlay(self.job.project):
            return ""
        return "the runs use a scratch copy of the project, which does not catch writes to absolute paths"

    @contextlib.contextmanager
    def stage(self, files: Mapping[Path, bytes | None]) -> Iterator[Stage]:
        """The run sees `files` in place of the user's. None hides a file."""
        with tempfile.TemporaryDirectory(prefix="fixgraph-") as name:
            stage = Stage(self.job, Path(name).resolve(), files)
            try:
                yield stage
            finally:
                stage.stop()
