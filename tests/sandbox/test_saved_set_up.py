"""A run that starts after a saved set-up gives what a run from the top gives, or else starts from the top."""

import json
import subprocess
from dataclasses import replace

import pytest
from sandboxed import AS_A_USER, both_ways, job_in, lay_out, needs_namespaces, snapshot
from support import BROKEN, FIXGRAPH, MENDED, patched

from verifier.plan import Plan
from verifier.probe.schema.events import TrainingStarted
from verifier.run import runner
from verifier.sandbox.sandbox import Sandbox

PROGRAM = """\
import json, os, random, sys, time
import numpy, torch, tqdm
from torch.autograd import grad
import layers


def load():
    time.sleep(SLOW)
    os.makedirs("cache")
    os.remove("old.txt")
    torch.ones(300, 300).exp()  # starts OpenMP's threads
    return torch.randn(8, 2) * random.random()


def main(scale):
    model, log, lines = layers.Net(), open("log.txt", "a", buffering=1), open("lines.txt", "rb", buffering=0)
    initial = model.weight.detach().clone()
    log.write("set-up " + lines.read(1).decode())
    for _ in tqdm.tqdm(range(5000), file=log, leave=False, bar_format=" ", mininterval=99):
        pass
    data = load()
    open("cache/once", "x").close()
    log.write("training\\n")
    loss = model(data).sum() * scale
    facts = [grad(loss, model.weight)[0].tolist(), random.random(), numpy.random.rand(), torch.rand(1).item()]
    facts += [torch.ones(300, 300).exp().sum().item(), lines.read(1).decode(), os.path.exists("old.txt")]
    print(json.dumps([*facts, open("log.txt").read().split(), sys._getframe().f_lineno, __file__[-7:]]))
    return 0


if __name__ == "__main__":
    sys.exit(main(2.0))
""".replace("SLOW", "0.4")
LAYERS = """\
import torch


class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x)

    def __init__(self):
        super().__init__(2, 1)
"""
FILES = {"main.py": PROGRAM, "layers.py": LAYERS, "old.txt": "", "lines.txt": "abc"}
SMALL = """\
import time
import torch
BEFORE
time.sleep(0.4)
torch.ones(1, requires_grad=True).sum().backward()
"""


@pytest.fixture(autouse=True)
def soon_slow(monkeypatch):
    monkeypatch.setattr(runner, "SLOW_SECONDS", 0.35)


def events_of(run):
    return [event for event in run.lead.log if not isinstance(event, TrainingStarted)]  # which has the time


class Runs:
    def __init__(self, sandbox):
        self.sandbox, self.told = sandbox, []
        self.runner = runner.Runner(sandbox, self.told.append, saves_set_up=True)
        self.runner.run(Plan(10), "first")

    def start_of(self, plan):
        run = self.runner.run(plan, "")
        return self.told[-1].partition(", ")[2], run

    def against_a_fresh_start(self, **texts):
        plan = Plan(10, {self.sandbox.job.project / f"{name}.py": text.encode() for name, text in texts.items()})
        (start, run), fresh = self.start_of(plan), runner.Runner(self.sandbox).run(plan, "")
        assert not run.crash, run.output
        assert json.loads(run.output) == json.loads(fresh.output)
        assert events_of(run) == events_of(fresh)
        return start


@both_ways
def test_a_resumed_run_equals_one_from_the_top(overlay, tmp_path):
    before = snapshot(lay_out(tmp_path, FILES))
    forward = patched(LAYERS, "        return super", "        x = x * 2\n        return super")
    training = patched(PROGRAM, "    loss = model(data).sum() *", "    data = data + 1\n    loss = model(data).sum() *")

    with Sandbox(job_in(tmp_path, overlay)) as sandbox:
        runs = Runs(sandbox)
        starts = [runs.against_a_fresh_start(**files) for files in ({}, {"layers": forward, "main": training})]

    assert starts == ["from after the set-up"] * 2
    assert snapshot(tmp_path) == before


def test_a_run_that_needs_to_see_the_set_up_starts_from_the_top(bench):
    folder = lay_out(bench.clear(), FILES | {"train.py": PROGRAM})
    runs, in_load = Runs(bench.sandbox), (folder / "train.py", 12, 12)
    rebinding = patched(
        PROGRAM,
        "    data = load()",
        "    late = lambda: scale; data = load()",
        "    loss =",
        "    scale = 1\n    loss =",
    )

    assert runs.against_a_fresh_start(layers=patched(LAYERS, "(2, 1)", "(2, 3)")).endswith("changes the set-up")
    assert runs.start_of(Plan(10, watched=(in_load,)))[0] == "from the top: a watched line may have run"
    assert runs.start_of(Plan(10, follows_cuts=True))[0] == "from the top: a cut may lie in the set-up"
    assert runs.start_of(replace(Plan(10), other_clock=True))[0] == ""

    bench.holding(layers=LAYERS, train=patched(rebinding, "    scale = 1\n", ""))
    lay_out(folder, {"old.txt": "", "lines.txt": "abc"})
    assert "closure" in Runs(bench.sandbox).against_a_fresh_start(train=rebinding)


@pytest.mark.parametrize(
    ("line", "is_saved"),
    [
        ("pass", True),
        ("import threading; threading.Thread(target=time.sleep, args=[9], daemon=True).start()", False),
        ("import subprocess; child = subprocess.Popen(['sleep', '9'])", False),
        ("import os; ends = os.pipe()", False),
        ("counter = torch.zeros(1).share_memory_()", False),
        ("graph = torch.ones(1, requires_grad=True) * 2", False),
    ],
)
def test_what_a_fork_cannot_take_along_is_not_saved(line, is_saved, bench):
    bench.holding(train=SMALL.replace("BEFORE", line))

    assert Runs(bench.sandbox).start_of(Plan(10))[0] == "from after the set-up" * is_saved


BUSY = """\
import sys, time
import torch
def parse():
    return sys.gettrace()
def load():
    end = time.monotonic() + 0.7
    while time.monotonic() < end:
        tracer = parse()
    return tracer
LOADING
weight = torch.ones(1, requires_grad=True)
print(tracer)
(weight * 2).sum().backward()
"""


@pytest.mark.parametrize(
    "loading", ["tracer = load()", "end = time.monotonic() + 0.7\nwhile time.monotonic() < end:\n    tracer = parse()"]
)
def test_a_set_up_in_python_runs_untraced_and_is_still_saved(loading, bench):
    file = bench.holding(train=(program := BUSY.replace("LOADING", loading))) / "train.py"
    runs = Runs(bench.sandbox)

    start, run = runs.start_of(Plan(10, {file: patched(program, "* 2", "* 3").encode()}))

    assert (start, run.output, run.lead.finished[0].loss) == ("from after the set-up", "None", 3)
    changed = patched(program, "return sys.gettrace()", "return 1")
    assert runs.start_of(Plan(10, {file: changed.encode()}))[0].endswith("the patch changes the set-up")


@needs_namespaces
def test_an_ordinary_user_repairs_a_script_with_one_set_up(tmp_path):
    program = (
        SMALL.replace("BEFORE", "")
        .replace("0.4", "3.1")
        .replace("torch.ones(1, requires_grad=True).sum().backward()\n", "")
    )
    program += "open('made', 'x')\n" + BROKEN
    lay_out(tmp_path, {"train.py": program})

    done = subprocess.run([*AS_A_USER, FIXGRAPH, "apply", "."], cwd=tmp_path, capture_output=True, text=True)

    later_runs = [line for line in done.stderr.splitlines() if line.startswith("run ")][1:]
    assert (done.returncode, (tmp_path / "train.py").read_text()) == (0, program.replace(BROKEN, MENDED))
    assert {line.rpartition(", ")[2] for line in later_runs} == {"from after the set-up"}
