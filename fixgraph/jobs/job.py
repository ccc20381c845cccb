"""Decides what is run, where, and in which interpreter."""

import ast
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from codemods.analysis.training_scripts import required_arguments, training_scripts
from codemods.harness_targets.trainable import modules
from codemods.source import notebooks
from codemods.source.file import Source
from codemods.source.project import Project
from fixgraph.errors import FixgraphError
from fixgraph.jobs.notebook_job import staged
from fixgraph.project.files import shown
from fixgraph.project.options import Device, Options, project_root
from verifier.plan import Allowed, Job
from verifier.probe.recipes.script import STARTER


def make_job(project: Project, options: Options) -> Job | None:
    """None if there is nothing to run."""
    root = cwd = project_root(options.paths)
    command = list(options.command)
    if command:
        cwd = Path.cwd()
    command = command or list(options.run)
    if not command and not options.harness:
        command = _script_command(project, root, options)
    return job_for(command, cwd, options) if command else None


def job_for(command: list[str], cwd: Path, options: Options) -> Job:
    root = project_root(options.paths)
    python, why = _interpreter(options.python, root)
    if command[0].endswith(notebooks.SUFFIX):
        command.insert(0, "python")
    if command[0] in ("python", "python3"):
        command[0] = python
    notebook = None
    if Path(command[0]).name.startswith("python") and "".join(command[1:2]).endswith(notebooks.SUFFIX):
        notebook = (cwd / command[1]).resolve()
        cwd, command[1] = notebook.parent, notebook.name  # as Jupyter starts it
    environment = {**os.environ, "PATH": os.pathsep.join([os.path.dirname(python), *os.get_exec_path()])}
    if options.device is Device.CPU:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    # A command that starts above the project writes there too, so a scratch copy has to hold that folder.
    folder = cwd if root.is_relative_to(cwd) else root
    shared = options.trace_dir and options.trace_dir.resolve()
    writes = tuple(Path(path).resolve() for path in options.allow_write)
    allowed = Allowed(bool(options.allow_network), writes, bool(options.allow_uncontained))
    job = Job(tuple(command), cwd, folder, environment, options.timeout, options.overlay, shared, allowed)
    job = replace(job, interpreter=f"{'interpreter' if command[0] == python else 'first on PATH'}: {python} ({why})")
    return replace(
        job, notebooks=staged(notebook) if notebook else None, checkout_and_worktree=options.checkout_and_worktree
    )


def own_scripts(project: Project) -> list[Source]:
    """A starter trains one module at best, and must not take the place of the other modules' harnesses."""
    return [script for script in training_scripts(project) if ast.get_docstring(script.tree) != STARTER]


def _script_command(project: Project, root: Path, options: Options) -> list[str]:
    found = own_scripts(project)
    scripts = [script for script in found if not script.notebook] or found
    # Several notebooks beside a library are its examples, and none of them is the project's training.
    if not scripts or (len(scripts) > 1 and scripts[0].notebook and modules(project)):
        return []
    if len(scripts) == 1 and (scripts[0].notebook or not required_arguments(scripts[0])):
        return _start(scripts[0], root)
    lines = [" ".join([options.line_for(_start(s, Path.cwd())), *required_arguments(s)]) for s in scripts]
    several = f"there are several training {'notebooks' if scripts[0].notebook else 'scripts'}"
    why = f"{shown(scripts[0].path)} needs arguments" if len(scripts) == 1 else several
    raise FixgraphError("\n  ".join([f"{why} (`apply --harness` needs no script). Say what to run:", *lines]))


def _start(script: Source, cwd: Path) -> list[str]:
    path = Path(os.path.relpath(script.path, cwd))
    if script.notebook:
        return [str(path)]
    imported = {dotted.split(".")[0] for dotted in script.imports.values()}
    if len(path.parts) > 1 and (script.has_relative_imports or path.parts[0] in imported):
        return ["python", "-m", ".".join(path.with_suffix("").parts)]
    return ["python", str(path)]


def _interpreter(chosen: str | None, root: Path) -> tuple[str, str]:
    """The Python that runs the program, and the reason for that choice."""
    if chosen:
        found = shutil.which(chosen)
        if found is None:
            raise FixgraphError(f"--python {chosen}: no such interpreter")
        # Not resolved: a virtual environment's python is a link.
        return os.path.abspath(found), "from --python or the settings"
    environments = {
        "the active virtual environment": os.environ.get("VIRTUAL_ENV"),
        "the active conda environment": os.environ.get("CONDA_PREFIX"),
        "the project's .venv": str(root / ".venv"),
    }
    for why, environment in environments.items():
        if environment and (python := Path(environment, "bin", "python")).exists():
            return os.path.abspath(python), why
    return sys.executable, "fixgraph's own: no environment is active, and the project has no .venv"
