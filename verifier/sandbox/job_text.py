"""Reads the job's code and settings as plain text, for hints about what a run will do."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from verifier.plan import Job
from verifier.sandbox.folders import SMALL_FILE, survey

NOT_IMPORTED = {"__pycache__", "docs", "node_modules", "site-packages"}
SETTINGS = (".yaml", ".yml", ".toml", ".sh")
IMPORT = re.compile(rb"(?:from[ \t]+\S+[ \t]+)?import[ \t]*(?:\([^()]*\)|(?:.*\\\r?\n)*.*)")
LOADS_BY_OTHER_MEANS = re.compile(rb"importlib|__import__|runpy|\bexec\(|subprocess|os\.system|hydra|%run|get_ipython")
ABSOLUTE_PATH = re.compile(rb"""(?:^|[\s"'=])(~?/\w[\w.@+/-]*)""")


class JobText:
    def __init__(self, job: Job) -> None:
        self.job = job
        walk = survey(job.project, lambda folder: folder.name[0] == "." or folder.name in NOT_IMPORTED)
        self.entries = [entry for _, entries in walk for entry in entries]
        named = [read(job.cwd / word) for word in job.command[1:3] if word.endswith(".py")]
        starts = [*named, *(job.notebooks.scripts.values() if job.notebooks else ())]
        is_a_script = Path(job.command[0]).name.startswith("python") and starts and not job.is_harness
        self.python = (self._imported_by(starts) if is_a_script else None) or [*starts, *self._texts(".py")]

    def _imported_by(self, starts: list[bytes]) -> list[bytes] | None:
        """With the files of each name that they import, and so on. None if they may load any other."""
        modules: dict[bytes, list[str]] = {}
        for entry in (entry for entry in self.entries if entry.name.endswith(".py")):
            name = os.path.basename(os.path.dirname(entry)) if entry.name == "__init__.py" else entry.name[:-3]
            modules.setdefault(os.fsencode(name), []).append(entry.path)
        texts = list(starts)
        for text in texts:
            if LOADS_BY_OTHER_MEANS.search(text):
                return None
            words = (word for line in IMPORT.findall(text) for word in re.split(rb"[\s.,()]+", line))
            texts += [read(Path(path)) for word in words for path in modules.pop(word, ()) if os.path.isfile(path)]
        return texts

    def _texts(self, *suffixes: str) -> list[bytes]:
        return [read(Path(e)) for e in self.entries if e.name.endswith(suffixes) and os.path.isfile(e)]

    def places(self) -> set[Path]:
        """Existing folders and files that the job names, and that the user may write to."""
        texts = [*self.python, *self._texts(*SETTINGS), *map(os.fsencode, self.job.command[1:])]
        named = {os.fsdecode(path) for text in texts for path in ABSOLUTE_PATH.findall(text)}
        return _writable([self.job.cwd, *named, *(entry for entry in self.entries if entry.is_symlink())])

    def usual_places(self) -> set[Path]:
        """The folders where libraries keep their caches."""
        named = (value for value in self.job.environment.values() if value.startswith("/"))
        return _writable(["~", tempfile.gettempdir(), "/var/tmp", *named])


def _writable(paths: Iterable[str | os.PathLike[str]]) -> set[Path]:
    real = (Path(os.path.realpath(os.path.expanduser(path))) for path in paths)
    existing = {next(place for place in (path, *path.parents) if os.path.exists(place)) for path in real}
    return {place for place in existing if place.parents and os.access(place, os.W_OK)}


def read(path: Path, size: int = SMALL_FILE) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError:  # the run cannot read it either
        return b""
