"""One run: its view of the files, its trace folder and its processes."""

import errno
import json
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import asdict
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any

from verifier.exceptions import CannotRun
from verifier.plan import Job
from verifier.probe.guard import trackers
from verifier.probe.guard.shadow import Shadow
from verifier.probe.schema.guard_settings import GUARD_VARIABLE, NOTEBOOK_VARIABLE, GuardSettings
from verifier.record import Place
from verifier.sandbox import scratch_copy
from verifier.sandbox.build_cache import CACHE_VARIABLES, BuildCache
from verifier.sandbox.denials import Denial, read_denials
from verifier.sandbox.folders import put, remove
from verifier.sandbox.isolation import Isolation
from verifier.sandbox.keeper import Keeper
from verifier.sandbox.processes import NOT_RESUMED, Launch
from verifier.sandbox.saved_set_up import NotResumed, SavedSetUp
from verifier.sandbox.supervisor.policy import Denied
from verifier.sandbox.supervisor.writes import Rules

TAIL_BYTES, TAIL_LINES = 8000, 15
SEARCHED_BYTES, SEARCHED_LINES = 32_000, 1000  # for the cause of a failure
LEAST_FREE_BYTES = 1 << 20
LAUNCHER_SECONDS = 5
NOTEBOOK_RUNNER = ("-m", "_fixgraph_probe.notebook.run_cells")
# Or Hugging Face's libraries would retry for a minute, before they took what is in their cache.
OFFLINE = dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "TRANSFORMERS_OFFLINE"), "1")
# Native code writes and reads under these, so in a scratch copy they have to name the copy.
HOME_VARIABLES = ("HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_DATASETS_CACHE")
OVERLAY_ERRORS = [os.strerror(code) for code in (errno.EBUSY, errno.EOVERFLOW, errno.EROFS, errno.EXDEV)]


def disk_full(scratch: Path, shared: bool = False) -> CannotRun:
    setting = "--trace-dir" if shared else "TMPDIR"
    return CannotRun(f"the disk that holds {scratch.parent} is full. Make room, or point {setting} at another disk.")


class Start(Enum):
    FRESH = auto()
    WARM = auto()  # in a fork of a process that has imported torch
    SAVING = auto()  # the same, and it may save its set-up
    RESUMED = auto()  # in a fork of the process that has run the set-up


class Workspace:
    def __init__(
        self,
        job: Job,
        isolation: Isolation,
        keeper: Keeper,
        folder: Path,
        start: Start,
        builds: BuildCache,
        set_up: SavedSetUp,
    ) -> None:
        self.job, self.isolation, self.keeper, self.folder = job, isolation, keeper, folder
        self.starts, self.set_up = start, set_up
        self.traces, self.layers, self.log = folder / "trace", isolation.local / "layers", folder / "output"
        self.alive_file, self.builds = folder / "running", builds
        self.shadow = Shadow(str(folder), isolation.passed) if isolation.shadowed else None
        self.mounts: dict[str, Any] | None = None
        self.status: int | None = None
        self.stopped = False
        self.denied: Denied = {}

    def prepare(self, files: Mapping[Path, bytes | None]) -> None:
        for path in (path for path in files if any(map(path.is_relative_to, self.job.allowed.writes))):
            raise CannotRun(f"--allow-write covers {path}, which the runs need in several versions")
        self.traces.mkdir(parents=True)
        self.log.touch()
        self.alive_file.touch()
        if self.shadow:
            scratch_copy.fill(self.shadow, self.job.project, self.job.cwd, files)
            if self.job.shared:  # each machine makes its own
                self.isolation.temp.mkdir()
            else:  # a cluster's job may have staged its data there
                self.isolation.temp.symlink_to(self.shadow.own(tempfile.gettempdir()))
        if self.isolation.overlay:
            self.mounts = self.isolation.overlay.lay_out(
                self.layers, {} if self.shadow else files, self.inside(self.job.cwd)
            )
        if self.starts is Start.RESUMED:
            self.set_up.restore(self._changes)
            for path, data in files.items():
                if not (place := self._place(path)):
                    raise NotResumed(f"{path} cannot be replaced")
                put(place, path, data)
        self.builds.restore(files, self._place)

    @property
    def _changes(self) -> list[Path]:
        """All folders that take the run's writes."""
        of_the_overlay = self.isolation.overlay.trees(self.layers).values() if self.isolation.overlay else ()
        return [*of_the_overlay, *([Path(self.shadow.root)] if self.shadow else ())]

    @cached_property
    def _trees(self) -> dict[Path, Path]:
        """Where the run's changes are, by the path that they were meant for."""
        if self.shadow:
            return {Path("/"): Path(self.shadow.root)}
        return self.isolation.overlay.trees(self.layers) if self.isolation.overlay else {}

    def _place(self, path: Path) -> Path | None:
        """Where to put what the run is to find at that path."""
        if self.shadow:
            slot = Path(self.shadow.slot(str(path)))
            return slot if slot.is_relative_to(self.shadow.root) else None
        return self.isolation.overlay.upper(self._trees, path) if self.isolation.overlay else None

    def keep_what_was_compiled(self) -> None:
        self.builds.keep(self._trees)

    def clear(self) -> None:
        if not self.stopped:
            self.keeper.ask("stop")
        for folder in (self.folder, self.layers, self.isolation.temp):
            remove(folder)

    def inside(self, path: Path) -> Path:
        """Where the run finds a file of the user's."""
        return Path(self.shadow.find(str(path)).content) if self.shadow else path

    def outside(self, path: Path) -> Path:
        in_shadow = self.shadow and path.is_relative_to(self.shadow.root)
        return "/" / path.relative_to(self.shadow.root) if self.shadow and in_shadow else path

    def start(self) -> None:
        job = self.job
        program, *arguments = map(self._in_view, job.command)
        rules = Rules(
            scratch=[*map(str, self.isolation.scratch)],
            passed=self.isolation.passed,
            overlaid=self.isolation.overlay.writable if self.isolation.overlay else {},
            shadow=str(self.folder) if self.shadow else "",
            traces=str(self.traces),
        )
        launch = Launch(
            command=[program, *(NOTEBOOK_RUNNER if job.notebooks else ()), *arguments],
            cwd=str(self.inside(job.cwd)),
            environment=self._environment(),
            output=str(self.log),
            mounts=self.mounts,
            warm=self.starts is not Start.FRESH,
            projects=[str(job.project), str(self.inside(job.project))],
            grace=LAUNCHER_SECONDS if job.shared else 0,
            rules=rules,
            saves=self.starts is Start.SAVING,
            resumes=self.starts is Start.RESUMED,
        )
        self.keeper.ask("start", launch=asdict(launch))

    def _in_view(self, word: str) -> str:
        """Links stay as they are: a virtual environment's python is one."""
        if not (self.shadow and Path(word).is_relative_to(self.job.project)):
            return word
        entry = self.shadow.find(word, follow=False)
        return word if entry.untouched else entry.content

    def _environment(self) -> dict[str, str]:
        job, isolation = self.job, self.isolation
        search_path = filter(None, job.environment.get("PYTHONPATH", "").split(os.pathsep))
        switches = trackers.switched_off((self.folder / "mlruns").as_uri())
        guard = GuardSettings(
            trackers=switches,
            shadow=str(self.folder) if self.shadow else "",
            passed=isolation.passed,
            network=job.allowed.network,
            uncontained=job.allowed.uncontained,
            host=os.uname().nodename,
            alive_file=str(self.alive_file) if job.shared else "",
            worktree=[*map(str, job.checkout_and_worktree or ())],
        )
        environment = {
            "PYTHONHASHSEED": "0",
            **{name: value for name, value in job.environment.items() if name not in trackers.NOT_IN_AN_EMPTY_STORE},
            **switches,
            **({} if job.allowed.network else OFFLINE),
            "PWD": str(self.inside(job.cwd)),
            "PYTHONPATH": os.pathsep.join([str(isolation.probe / "boot"), *map(self._in_view, search_path)]),
            "PYTHONUNBUFFERED": "1",
            "FIXGRAPH_TRACE": str(self.traces),
            GUARD_VARIABLE: json.dumps(guard._asdict()),
            **({NOTEBOOK_VARIABLE: json.dumps(job.notebooks.settings)} if job.notebooks else {}),
        }
        if self.shadow:
            # Python and native code share temporary files, and `git status` would rewrite the linked index.
            environment |= {"TMPDIR": str(isolation.temp), "GIT_OPTIONAL_LOCKS": "0"}
            for name in (*HOME_VARIABLES, *CACHE_VARIABLES):
                if os.path.isabs(environment.get(name, "")):
                    environment[name] = self.shadow.root + environment[name]
        return environment

    def ending(self) -> str | None:
        """None while the command runs, empty if it succeeded, else how it failed."""
        if self.status is None:
            self.status = self.keeper.ask("status")
        if self.status == NOT_RESUMED:
            raise NotResumed(self.output() or "the saved process has ended")
        if self.starts is Start.SAVING and self.keeper.ask("is_saving"):
            self.set_up.save(self._changes)
            self.keeper.ask("go_on")
        self._require_room()
        if not self.status:
            return None if self.status is None else ""
        output = self.output()
        return _in_words(self.status, output) + self._sandbox_hint(output)

    def _sandbox_hint(self, output: str) -> str:
        if self.mounts and any(error in output for error in OVERLAY_ERRORS):
            return ", perhaps because of the overlay (see --no-overlay)"
        missed = (line for line in output.splitlines() if os.strerror(errno.ENOENT) in line)
        for path in (path for line in missed for path in re.findall(r"(?<![\w.])/[^\s'\":]+", line)):
            if self.shadow and os.path.exists(self.shadow.root + path) and not os.path.exists(path):
                return f", perhaps because {path} is only in the scratch copy, where native code needs a relative path"
        return ""

    def output(self, size: int = TAIL_BYTES, lines: int = TAIL_LINES) -> str:
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - size))
            tail = "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
        return tail.replace(self.shadow.root, "") if self.shadow else tail

    def stop(self) -> None:
        """Returns once every process of the run is gone."""
        self.denied = self.keeper.ask("stop")
        self.stopped = True
        self.alive_file.unlink(missing_ok=True)
        self._require_room()
        if os.strerror(errno.ENOSPC) in self.output():  # the program may have made room again
            full = f"a disk filled up during a run, whose writes go to {self.folder.parents[1]}"
            raise CannotRun(f"{full}. Its output ends:\n{self.output()}")

    def denials(self, frame: Callable[[Path, int], Place]) -> list[Denial]:
        """Once it has stopped."""

        def in_project(name: Path, line: int) -> Place | None:
            path = self.outside(self.inside(self.job.cwd) / name)
            is_code = path.is_relative_to(self.job.project) and not name.name.startswith("<")
            return frame(path, line) if is_code and not Place(path, line).package else None

        return [*read_denials(self.denied, self.traces, self.job.environment.get("HF_ENDPOINT"), in_project)]

    def _require_room(self) -> None:
        """Raises if the disk is full, since a cut-off trace could look like a run with no fault."""
        for scratch in {self.isolation.local, self.isolation.common}:
            if shutil.disk_usage(scratch).free < LEAST_FREE_BYTES:
                raise disk_full(scratch, shared=scratch != self.isolation.local)


def _in_words(status: int, output: str) -> str:
    if status < 0:
        name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
        return f"was killed by {name}" + (", which often means that it ran out of memory" if name == "SIGKILL" else "")
    if any(sign in output for sign in ("MemoryError", "can't allocate memory")):
        return f"ran out of memory and exited with status {status}"
    return f"exited with status {status}"
