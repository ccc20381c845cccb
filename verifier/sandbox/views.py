"""Gives a run a disposable view of the project, with the patched files in it."""

import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from verifier.errors import CannotRun

COPY_LIMIT = 2 << 30


@dataclass(frozen=True)
class View:
    project: Path
    root: Path  # where the run sees the project
    mounts: dict[str, str] | None = None

    def inside(self, path: Path) -> Path:
        return _moved(path, self.project, self.root)

    def outside(self, path: Path) -> Path:
        return _moved(path, self.root, self.project)


def _moved(path: Path, old: Path, new: Path) -> Path:
    return new / path.relative_to(old) if path.is_relative_to(old) else path


def make_view(project: Path, cwd: Path, scratch: Path, patched: Mapping[Path, bytes]) -> View:
    if can_overlay(project):
        view, layer = View(project, project, _overlay(project, cwd, scratch)), scratch / "upper"
    else:
        layer = scratch / "copy" / project.name
        _copy(project, layer, scratch)
        view = View(project, layer)
    for path, data in patched.items():
        target = layer / path.relative_to(project)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        target.write_bytes(data)
        shutil.copymode(path, target)
    return view


def _overlay(project: Path, cwd: Path, scratch: Path) -> dict[str, str]:
    (scratch / "lower").symlink_to(project)
    (scratch / "upper").mkdir()
    (scratch / "work").mkdir()
    return {"folder": str(scratch), "cwd": str(cwd)}


@functools.cache
def can_overlay(project: Path) -> bool:
    if not shutil.which("unshare"):
        return False
    with tempfile.TemporaryDirectory(prefix="fixgraph-") as scratch:
        if Path(scratch).resolve().is_relative_to(project):  # the layers of an overlay may not nest
            return False
        _overlay(project, project, Path(scratch))
        mount = "mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work,userxattr lower/"
        trial = ["unshare", "-Urm", *mount.split()]
        return subprocess.run(trial, cwd=scratch, capture_output=True).returncode == 0


def _copy(project: Path, copy: Path, scratch: Path) -> None:
    size = 0
    for folder, subfolders, files in os.walk(project):
        here = copy / Path(folder).relative_to(project)
        here.mkdir(parents=True)
        for name in [*subfolders, *files]:
            path = Path(folder, name)
            if path.is_symlink():
                (here / name).symlink_to(_moved(path.resolve(), project, copy))
            elif name in subfolders and (path / "pyvenv.cfg").exists():  # large, and tied to its own path
                (here / name).symlink_to(path)
                subfolders.remove(name)
            elif name in subfolders and (name == ".git" or path == scratch):
                subfolders.remove(name)
            elif path.is_file():
                size += path.stat().st_size
                if size > COPY_LIMIT:
                    raise CannotRun(
                        f"{project} holds more than {COPY_LIMIT >> 30} GB, and this system offers no overlay "
                        "mount, so each run would have to copy it. Move the data out of the project."
                    )
                shutil.copy2(path, here / name)
