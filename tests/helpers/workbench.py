"""Runs the command line in this process, and keeps its sandboxes. Importing torch is most of a small run's time.

Its programs can import the stand-ins for a GPU, as they would a library.
"""

import contextlib
import io
import json
import os
import pty
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest import mock

import jsonschema
import pytest
from support import FIXTURES, ROOT, STAND_INS, write

from fixgraph.cli import app
from fixgraph.jobs import start
from fixgraph.jobs.job import job_for
from fixgraph.project.options import Options
from verifier.plan import Plan
from verifier.run.runner import Runner
from verifier.sandbox import preload
from verifier.sandbox.job_text import JobText
from verifier.sandbox.sandbox import Sandbox

REPORTS = jsonschema.Draft202012Validator(json.loads((ROOT / "docs" / "report.schema.json").read_text()))
# Making and removing each run's folders on a disk takes about a quarter of a test's time.
IN_MEMORY = {"TMPDIR": "/dev/shm"} if os.access("/dev/shm", os.W_OK) else {}


def read_to_the_end(device):
    data = b""
    with contextlib.suppress(OSError):  # how Linux says that the other side is closed
        while more := device.read(4096):
            data += more
    return data


class Workbench:
    def __init__(self, folder):
        self.folder, self.sandboxes, self.stack = folder, {}, contextlib.ExitStack()

    def clear(self):
        for entry in self.folder.iterdir():
            shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
        return self.folder

    def take(self, fixture):
        ignored = shutil.ignore_patterns("*.diff", "*.txt")
        return shutil.copytree(FIXTURES / fixture, self.clear(), ignore=ignored, dirs_exist_ok=True)

    def holding(self, **files):
        return write(self.clear(), **files)

    def _lend(self, job):
        path = os.pathsep.join(filter(None, [job.environment.get("PYTHONPATH"), str(STAND_INS)]))
        job = replace(job, environment={**job.environment, "PYTHONPATH": path})
        key = job.command, job.cwd, job.project, job.overlay, job.checkout_and_worktree, job.allowed
        key += (job.environment.get("CUDA_VISIBLE_DEVICES"), path, job.notebooks and repr(job.notebooks.settings))
        if key not in self.sandboxes:
            with mock.patch.dict(os.environ, IN_MEMORY):
                self.sandboxes[key] = self.stack.enter_context(Sandbox(job))
        sandbox = self.sandboxes[key]
        # One program that needs fresh starts must not leave them to all the tests after it.
        sandbox.job, sandbox._warm = job, sandbox._warm or preload.suits(job, JobText(job).python)
        sandbox.denials = {}
        return contextlib.nullcontext(sandbox)

    @property
    def sandbox(self):
        return self._lend(job_for(["python", "train.py"], self.folder, Options([self.folder]))).enter_result

    @contextlib.contextmanager
    def in_use(self):
        with contextlib.chdir(self.folder), mock.patch.object(start, "Sandbox", self._lend):
            yield

    def fixgraph(self, *arguments):
        """stdout is in bytes for a dry run, whose patch is."""
        stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        status = self._run(arguments, stdout=stdout, stderr=stderr)
        printed, errors = stdout.buffer.getvalue(), stderr.buffer.getvalue().decode()
        printed = printed if "--dry-run" in arguments else printed.decode()
        return subprocess.CompletedProcess(arguments, status, printed, errors)

    def on_a_terminal(self, *arguments, typed=""):
        """stdout is all that the screen got."""
        screen, terminal = pty.openpty()
        with ThreadPoolExecutor() as pool, open(screen, "r+b", buffering=0) as device:
            shown = pool.submit(read_to_the_end, device)
            device.write(typed.encode())
            with (
                open(os.dup(terminal)) as keys,
                open(terminal, "w") as output,
                mock.patch.dict(os.environ, TERM="xterm"),
            ):
                status = self._run(arguments, stdin=keys, stdout=output, stderr=output)
            return subprocess.CompletedProcess(arguments, status, shown.result().decode().replace("\r\n", "\n"))

    def _run(self, arguments, **streams):
        with self.in_use(), mock.patch.multiple("sys", **streams), pytest.raises(SystemExit) as end:
            app.run(list(map(str, arguments)))
        return end.value.code

    def report_of(self, command, *arguments):
        done = self.fixgraph(command, "--format", "json", *arguments)
        REPORTS.validate(report := json.loads(done.stdout))
        return done.returncode, report

    def apply(self, *arguments):
        return self.report_of("apply", ".", *arguments)

    def verify(self, before, after, *arguments):
        """Takes two texts of `train.py`."""
        self.holding(train=after)
        with tempfile.TemporaryDirectory() as original:
            return self.report_of("verify", ".", "--against", write(Path(original), train=before), *arguments)

    def probed_gradients(self, steps):
        """The sketches that one run under the probe records, for each backward pass or else the update after it."""
        run = Runner(self.sandbox).run(Plan(steps), "")
        assert run.got_through and run.lead.finished, run.output
        return [done.gradients or run.lead.updates.get(count) for count, done in enumerate(run.lead.finished, 1)]

    def runs_differ(self, steps=2):
        """Whether two probed runs do. An overflow does not count, although it equals nothing."""
        return repr(self.probed_gradients(steps)) != repr(self.probed_gradients(steps))

    def is_noisy(self, program, steps=2):
        self.holding(train=program)
        return self.runs_differ(steps)
