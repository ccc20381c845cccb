"""Runs `apply` on one program after another in the same sandbox. Importing torch is most of a small run's time."""

import contextlib
import json
import shutil
from unittest import mock

from support import FIXTURES

from fixgraph import commands, json_report
from fixgraph.files import load
from fixgraph.job import Device, Options, make_job
from verifier.sandbox import Sandbox


class Workbench:
    def __init__(self, folder):
        self.folder = folder
        (folder / "train.py").write_text("import torch\n")
        with contextlib.chdir(folder):
            job = make_job(load([folder])[0], Options([folder], ["python", "train.py"], None, 10, 120, Device.AUTO))
        self.sandbox, self.for_harnesses, self.stack = Sandbox(job), None, contextlib.ExitStack()

    def clear(self):
        for entry in self.folder.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        return self.folder

    def take(self, fixture):
        ignored = shutil.ignore_patterns("*.diff", "*.txt")
        return shutil.copytree(FIXTURES / fixture, self.clear(), ignore=ignored, dirs_exist_ok=True)

    def apply(self, *command, **settings):
        def lent(job):
            if job.is_harness:
                self.for_harnesses = self.for_harnesses or self.stack.enter_context(Sandbox(job))
                return contextlib.nullcontext(self.for_harnesses)
            assert (job.command, job.cwd) == (self.sandbox.job.command, self.sandbox.job.cwd)
            return contextlib.nullcontext(self.sandbox)

        options = Options([self.folder], command, None, 10, 120, Device.AUTO, **settings)
        with contextlib.chdir(self.folder), mock.patch.object(commands, "Sandbox", lent):
            report = commands.apply(options, dry_run=False, announce=print, progress=print)
            return report.exit_code, json.loads(json_report.render(report))
