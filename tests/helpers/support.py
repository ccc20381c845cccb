import functools
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from codemods.source.file import Source
from codemods.source.project import Project
from fixgraph.project.files import load
from fixgraph.project.options import Options

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
STAND_INS = ROOT / "tests" / "stand_ins"
FIXGRAPH = str(Path(sys.executable).with_name("fixgraph"))
SHORT = "--steps", 6  # for tests of what is edited, whose time is mostly steps

# Updates by hand: it starts twice as fast as a program with an optimizer, whose import is slow.
BROKEN = """\
import torch

weight = torch.randn(4, requires_grad=True)
for step in range(10**9):
    gate = weight.sigmoid()
    gate += torch.rand(4)
    gate.square().sum().backward()
    with torch.no_grad():
        weight -= 0.1 * weight.grad
    weight.grad = None
"""
MENDED = BROKEN.replace("gate += ", "gate = gate + ")
GATE_LAYER = """
    from torch import nn


    class Gate(nn.Linear):
        def __init__(self):
            super().__init__(4, 4)
            self.inner = nn.Linear(4, 4)

        def forward(self, x):
            gate = self.inner(x).sigmoid()
            gate *= 2
            return gate * x
"""


def fixgraph(*arguments, cwd, **environment):
    command = [FIXGRAPH, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)


def report_of(*arguments, cwd, **environment):
    done = fixgraph(arguments[0], "--format", "json", *arguments[1:], cwd=cwd, **environment)
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout)


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))
    return folder


def copy_program(fixture, folder):
    return Path(shutil.copytree(FIXTURES / fixture, folder, ignore=shutil.ignore_patterns("*.diff", "*.txt")))


@functools.cache
def cards():
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def patched(text, *pairs):
    """Each pair is a text of the program, and what the patch puts in its place."""
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def outcome_of(status, report):
    """Of `verify`. A patch that merely crashes has not been told from a right one by its numbers."""
    if status == 2:
        return "no verdict"
    failed = [check["name"] for check in report["verdict"]["checks"] if check["outcome"] == "failed"]
    if failed:
        return "rejected" if "replay" in failed and "runs" not in failed else f"failed {', '.join(failed)}"
    return "verified" if status == 0 and report["verdict"]["verified"] else "not verified"


def tolerance_of(report):
    """The one that a `verify` report states."""
    [replay] = (check["evidence"] for check in report["verdict"]["checks"] if check["name"] == "replay")
    stated = replay.rpartition("to within ")[2]
    return round(float(stated[:-1]) / 100, 6) if stated.endswith("%") else float(stated)


def on_the_device_thread(folder):
    """Moves the backward passes of the folder's `train.py` there. Its lines move down by one."""
    script = folder / "train.py"
    script.write_text(f"import device_thread\n{script.read_text()}")
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {p.relative_to(folder): p.read_bytes() for p in files if not {"__pycache__", ".git"} & set(p.parts)}


def committed(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Train"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True)
    return folder


def git_apply(diff, cwd):
    subprocess.run(["git", "apply"], input=diff, cwd=cwd, check=True)


def project_in(path):
    return load(Options([path]))


def project_of(**files):
    return Project(Source(Path(f"/p/{name}.py"), textwrap.dedent(text).encode()) for name, text in files.items())
