"""Decides what is run, where, and in which interpreter."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from codemods.analysis.training_scripts import required_arguments
from codemods.source import notebooks
from codemods.source.project import Project
from fixgraph.errors import FixgraphError
from fixgraph.jobs.notebook_job import staged
from fixgraph.jobs.own_commands import Command, ranked_scripts, start_of
from fixgraph.project.files import shown
from fixgraph.project.options import Device, Options, project_root
from verifier.plan import Allowed, Job, Notebooks


def named_command(options: Options) -> Command | None:
    if options.command:
        return Command(tuple(options.command), Path.cwd())
    return Command(tuple(options.run), project_root(options.paths)) if options.run else None


def only_job(project: Project, options: Options) -> Job | None:
    """The one command that speaks for the project. None if it has nothing to run but examples."""
    command = named_command(options) or _only_script(project, options)
    return job_of(command, options) if command else None


def job_of(command: Command, options: Options) -> Job:
    job = job_for([*command.words], command.cwd, options, command.unsaved)
    search_path = os.pathsep.join(map(str, filter(None, [command.search_path, job.environment.get("PYTHONPATH")])))
    return replace(job, environment={**job.environment, "PYTHONPATH": search_path}) if search_path else job


def job_for(command: list[str], cwd: Path, options: Options, unsaved: Notebooks | None = None) -> Job:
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
        job,
        notebooks=unsaved or staged(notebook) if notebook else None,
        checkout_and_worktree=options.checkout_and_worktree,
    )


def _only_script(project: Project, options: Options) -> Command | None:
    found = ranked_scripts(project, options, tuple)
    scripts = [script for script in found if not script.is_example] or found[: len(found) == 1]
    if not scripts or (len(scripts) == 1 and scripts[0].commands):
        return scripts[0].commands[0] if scripts else None
    sources = [script.source for script in scripts]
    lines = [" ".join([options.line_for(start_of(s, Path.cwd())), *required_arguments(s)]) for s in sources]
    several = f"there are several training {'notebooks' if sources[0].notebook else 'scripts'}"
    why = f"{shown(sources[0].path)} needs arguments" if len(scripts) == 1 else several
    raise FixgraphError("\n  ".join([f"{why}. Say what to run:", *lines]))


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
