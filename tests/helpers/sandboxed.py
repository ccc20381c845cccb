"""Runs small programs in the sandbox, in each of its ways. Without torch such a run takes a tenth of a second."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from verifier.plan import Allowed, Job, Plan
from verifier.run.runner import Runner
from verifier.sandbox.sandbox import Sandbox


def _has_namespaces():
    trial = ["unshare", "-Urm", "mount", "-t", "tmpfs", "tmpfs", "/tmp"]
    return bool(shutil.which("unshare")) and subprocess.run(trial, capture_output=True).returncode == 0


needs_namespaces = pytest.mark.skipif(not _has_namespaces(), reason="this system has no user namespaces")
both_ways = pytest.mark.parametrize(
    "overlay", [pytest.param(True, id="overlay", marks=needs_namespaces), pytest.param(False, id="scratch copy")]
)
AS_A_USER = ["unshare", "--map-user=1000", "--map-group=1000"]
both_users = pytest.mark.parametrize(
    "user",
    [
        pytest.param([], id="root") if os.geteuid() == 0 else pytest.param(["unshare", "-Ur"], marks=needs_namespaces),
        pytest.param(AS_A_USER, id="ordinary user", marks=needs_namespaces),
    ],
)


def without(*calls):
    """Goes before a command, which then finds a kernel that lacks "seccomp" or "landlock"."""
    return [sys.executable, "-S", str(Path(__file__).with_name("old_kernel.py")), *calls, "--"] if calls else []


def in_a_sandbox(overlay, *command, **allowed):
    """A command that runs another in a sandbox, for a test that needs a process of its own."""
    script = Path(__file__).with_name("one_run.py")
    return [
        sys.executable,
        str(script),
        json.dumps([overlay, allowed]),
        *map(str, command or [sys.executable, "main.py"]),
    ]


def flags(overlay):
    return [] if overlay else ["--no-overlay"]


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def snapshot(folder):
    """All that a run could change: names, modes, times of change, links and bytes."""

    def state(path):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return status.st_mode, status.st_mtime_ns, content

    return {path.relative_to(folder): state(path) for path in folder.rglob("*")}


def job_in(project, overlay, *command, shared=None, timeout=300, allowed=None, **environment):
    command = tuple(map(str, command)) or (sys.executable, "main.py")
    return Job(
        command, project, project, os.environ | environment, timeout, overlay, shared, allowed or Allowed(bool(shared))
    )


def printed(sandbox, files=None):
    run = Runner(sandbox).run(Plan(10, files or {}), "")
    assert not run.crash, run.output
    return run.output


def output_of(job, files=None):
    with Sandbox(job) as sandbox:
        assert job.shared or sandbox.has_overlay == job.overlay
        return printed(sandbox, files)


def in_namespace(setup, *command):
    """The command, after a shell has made its own mounts or limits, which nothing else on the machine sees."""
    return ["unshare", "-Urm", "sh", "-ec", f'{setup}; exec "$@"', "sh", *map(str, command)]
