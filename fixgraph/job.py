"""Decides what is run, where, and in which interpreter."""

import ast
import os
import shlex
import shutil
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from codemods.analysis.project import Project
from codemods.analysis.scripts import required_arguments, training_scripts
from codemods.source import Source
from fixgraph.errors import FixgraphError
from fixgraph.files import shown
from verifier.plan import Job
from verifier.probe.scout.script import STARTER


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


class State(StrEnum):
    RESET = "reset"
    DETACH = "detach"


@dataclass(frozen=True)
class Options:
    paths: Sequence[Path]
    command: Sequence[str]
    python: str | None
    steps: int
    timeout: float
    device: Device
    overlay: bool = True
    trace_dir: Path | None = None
    until_failure: bool = False
    state: State | None = None
    harness: bool = False
    save_harness: Path | None = None


def project_root(paths: Sequence[Path]) -> Path:
    start = Path(os.path.commonpath([path.resolve() for path in paths]))
    start = start if start.is_dir() else start.parent
    marked = (f for f in (start, *start.parents) if (f / "pyproject.toml").exists() or (f / ".git").exists())
    return next(marked, start)


def make_job(project: Project, options: Options) -> Job | None:
    """None if there is nothing to run."""
    root = cwd = project_root(options.paths)
    command = list(options.command)
    if command:
        cwd = Path.cwd()
    command = command or _configured_command(root)
    named = bool(command) or all(path.is_file() for path in options.paths)
    if not command and not options.harness:
        command = _script_command(project, root, options.paths)
    return job_for(command, cwd, named, options) if command else None


def job_for(command: list[str], cwd: Path, named: bool, options: Options) -> Job:
    root = project_root(options.paths)
    python = _interpreter(options.python, root)
    if command[0] in ("python", "python3"):
        command[0] = python
    environment = {**os.environ, "PATH": os.pathsep.join([os.path.dirname(python), *os.get_exec_path()])}
    if options.device is Device.CPU:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    # A command that starts above the project writes there too, so a scratch copy has to hold that folder.
    folder = cwd if root.is_relative_to(cwd) else root
    shared = options.trace_dir and options.trace_dir.resolve()
    return Job(tuple(command), cwd, folder, environment, options.timeout, options.overlay, shared, named)


def _configured_command(root: Path) -> list[str]:
    file = root / "pyproject.toml"
    if not file.exists():
        return []
    try:
        run = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {}).get("fixgraph", {}).get("run", [])
        command = shlex.split(run) if isinstance(run, str) else run
    except (ValueError, OSError) as error:
        raise FixgraphError(f"{shown(file)}: {error}") from error
    if not isinstance(command, list) or not all(isinstance(word, str) for word in command):
        raise FixgraphError(f"{shown(file)}: `run` under [tool.fixgraph] must be a string or a list of strings")
    return command


def own_scripts(project: Project) -> list[Source]:
    """A starter trains one module at best, and must not take the place of the other modules' harnesses."""
    return [script for script in training_scripts(project) if ast.get_docstring(script.tree) != STARTER]


def _script_command(project: Project, root: Path, paths: Sequence[Path]) -> list[str]:
    scripts = own_scripts(project)
    if not scripts:
        return []
    if len(scripts) == 1 and not required_arguments(scripts[0]):
        return _start(scripts[0], root)
    start = f"fixgraph apply {shlex.join(map(str, paths))} --"
    lines = [" ".join([start, shlex.join(_start(s, Path.cwd())), *required_arguments(s)]) for s in scripts]
    why = f"{shown(scripts[0].path)} needs arguments" if len(scripts) == 1 else "there are several training scripts"
    raise FixgraphError("\n  ".join([f"{why} (`apply --harness` needs no script). Say what to run:", *lines]))


def _start(script: Source, cwd: Path) -> list[str]:
    path = Path(os.path.relpath(script.path, cwd))
    imported = {dotted.split(".")[0] for dotted in script.imports.values()}
    if len(path.parts) > 1 and (script.has_relative_imports or path.parts[0] in imported):
        return ["python", "-m", ".".join(path.with_suffix("").parts)]
    return ["python", str(path)]


def _interpreter(chosen: str | None, root: Path) -> str:
    if chosen:
        found = shutil.which(chosen)
        if found is None:
            raise FixgraphError(f"--python {chosen}: no such interpreter")
        return os.path.abspath(found)  # not resolved: a virtual environment's python is a link
    environments = filter(None, (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"), str(root / ".venv")))
    pythons = (Path(environment, "bin", "python") for environment in environments)
    return str(next((python for python in pythons if python.exists()), sys.executable))
