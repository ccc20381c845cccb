"""One run: its view of the files, its trace folder and its processes."""

import errno
import os
import shutil
import signal
from collections.abc import Mapping
from pathlib import Path

from verifier.errors import CannotRun
from verifier.plan import Job
from verifier.sandbox.keeper import Keeper
from verifier.sandbox.processes import Launch
from verifier.sandbox.views import make_view

BOOT = Path(__file__).parent.with_name("probe") / "boot"
TAIL_BYTES, TAIL_LINES = 8000, 15
LEAST_FREE_BYTES = 1 << 20


def disk_full(folder: Path) -> CannotRun:
    return CannotRun(f"the disk that holds {folder} is full. Make room there, or set TMPDIR to another folder.")


class Stage:
    def __init__(self, job: Job, keeper: Keeper, folder: Path, files: Mapping[Path, bytes | None], warm: bool) -> None:
        self.job, self.keeper, self.folder, self.warm = job, keeper, folder, warm
        self.traces, self.log = folder / "trace", folder / "output"
        self.traces.mkdir(parents=True)
        self.log.touch()
        self.view = make_view(job.project, job.cwd, folder, {p: d for p, d in files.items() if d is not None})
        self.inside, self.outside = self.view.inside, self.view.outside
        self.status: int | None = None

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
        launch = Launch(
            command=[*map(in_view, job.command)],
            cwd=str(view.inside(job.cwd)),
            environment=environment,
            output=str(self.log),
            mounts=view.mounts,
            warm_project=str(view.root) if self.warm else None,
            grace=0,
        )
        self.keeper.ask("start", **vars(launch))

    def ending(self) -> str | None:
        """None while the command runs, empty if it succeeded, else how it failed."""
        if self.status is None:
            self.status = self.keeper.ask("status")
        self._require_room()
        return None if self.status is None else _in_words(self.status, self.output())

    def output(self) -> str:
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - TAIL_BYTES))
            tail = "\n".join(file.read().decode(errors="replace").splitlines()[-TAIL_LINES:])
        return tail.replace(str(self.view.root), str(self.job.project))

    def stop(self) -> None:
        """Returns once every process of the run is gone."""
        self.keeper.ask("stop")
        self._require_room()
        if os.strerror(errno.ENOSPC) in self.output():  # the program may have made room again
            raise CannotRun(f"{disk_full(self.folder.parents[1])} The run's output ends:\n{self.output()}")

    def _require_room(self) -> None:
        """A trace that lacks its end could pass for that of a run with no fault."""
        if shutil.disk_usage(self.folder).free < LEAST_FREE_BYTES:
            raise disk_full(self.folder.parents[1])


def _in_words(status: int, output: str) -> str:
    if status == 0:
        return ""
    if status < 0:
        name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
        return f"was killed by {name}" + (", which often means that it ran out of memory" if name == "SIGKILL" else "")
    if any(sign in output for sign in ("MemoryError", "can't allocate memory")):
        return f"ran out of memory and exited with status {status}"
    return f"exited with status {status}"
