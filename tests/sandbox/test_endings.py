"""However a run or fixgraph ends, no process, scratch folder, traceback or edit is left."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest
from sandboxed import both_ways, flags, in_namespace, job_in, lay_out, needs_namespaces, printed, snapshot
from support import FIXGRAPH

from verifier.sandbox.sandbox import Sandbox

# The grandchild is as hard to find as a tracker's service: orphaned, in a session of its own, and deaf to SIGTERM.
SPAWNS = """\
import os, resource, signal, subprocess, sys, tempfile, time

tempfile.mkdtemp()
subprocess.run("trap '' TERM; sleep 600 &", shell=True, start_new_session=True)
"""
WAITS = 'subprocess.run(["sleep", "601"])\n'
LOADS_DATA = """\
import torch

loader = iter(torch.utils.data.DataLoader(range(100), num_workers=2))
next(loader)
"""


class Session:
    """A fixgraph process. All that it starts inherits a mark in its environment."""

    def __init__(self, folder):
        self.project, self.temp, self.mark = folder / "project", folder / "tmp", str(folder)
        self.temp.mkdir()

    def start(self, program, *options, wrap=lambda *command: command):
        self.before = snapshot(lay_out(self.project, {"main.py": program}))
        self.process = subprocess.Popen(
            wrap(FIXGRAPH, "apply", ".", *options, "--", sys.executable, "main.py"),
            cwd=self.project,
            env=os.environ | {"TMPDIR": str(self.temp), "TEST_MARK": self.mark},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
        )

    def processes(self):
        everyone = psutil.process_iter(["environ", "cmdline"])
        return [process for process in everyone if (process.info["environ"] or {}).get("TEST_MARK") == self.mark]

    def wait_for(self, *command):
        while list(command) not in (process.info["cmdline"] for process in self.processes()):
            assert self.process.poll() is None, self.process.stdout.read()
            time.sleep(0.1)

    def finish(self):
        """The output ends when the keeper, which shares it, has cleared up."""
        output = self.process.communicate(timeout=120)[0]
        assert [process.info["cmdline"] for process in self.processes()] == []
        assert (os.listdir(self.temp), snapshot(self.project)) == ([], self.before)
        assert "Traceback" not in output.partition("Its output ends")[0], output
        return self.process.returncode, output


@pytest.fixture
def session(tmp_path):
    yield (session := Session(tmp_path))
    for process in session.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


OVERLAY = {"marks": needs_namespaces}


@pytest.mark.parametrize(
    ("number", "status", "overlay", "middle"),
    [
        pytest.param(signal.SIGINT, 130, True, "", id="Ctrl-C, overlay", **OVERLAY),
        pytest.param(signal.SIGINT, 130, False, LOADS_DATA, id="Ctrl-C, scratch copy, data workers"),
        pytest.param(signal.SIGTERM, 143, False, "", id="SIGTERM, scratch copy"),
        pytest.param(signal.SIGKILL, -9, True, LOADS_DATA, id="SIGKILL, overlay, data workers", **OVERLAY),
        pytest.param(signal.SIGKILL, -9, False, "", id="SIGKILL, scratch copy"),
    ],
)
def test_a_signal_to_fixgraph(number, status, overlay, middle, session):
    session.start(SPAWNS + middle + WAITS, *flags(overlay))
    session.wait_for("sleep", "601")

    os.killpg(session.process.pid, number)  # the whole group, as a terminal does

    assert session.finish()[0] == status


def test_a_killed_keeper(session):
    session.start(SPAWNS + WAITS, "--no-overlay")
    session.wait_for("sleep", "601")
    [keeper] = psutil.Process(session.process.pid).children()

    keeper.kill()

    status, output = session.finish()
    assert (status, "looks after the runs was killed" in output) == (2, True)


def test_a_time_out(session):
    session.start(SPAWNS + WAITS, "--timeout", "1")

    status, output = session.finish()

    assert (status, "a run took more than 1 s" in output) == (2, True)


@pytest.mark.parametrize(
    "ending",
    ["os.kill(os.getpid(), signal.SIGKILL)", "resource.setrlimit(resource.RLIMIT_AS, (1 << 30,) * 2); bytes(2 << 30)"],
    ids=["killed", "refused"],
)
def test_a_program_that_runs_out_of_memory(ending, session):
    session.start(SPAWNS + ending)

    status, output = session.finish()

    assert (status, "ran out of memory" in output) == (2, True)


def on_a_small_disk(folder, size):
    """The disk goes with the namespace, so what is left on it is listed there."""
    disk = shlex.quote(str(folder))
    setup = f"mount -t tmpfs -o size={size} tmpfs {disk}"
    return lambda *command: in_namespace(setup, "sh", "-c", f'"$@"; echo "$? left: [$(ls -A {disk})]"', "sh", *command)


@needs_namespaces
@both_ways
def test_a_run_that_fills_the_disk(overlay, session):
    fills = 'open("best.pt", "wb").write(bytes(128 << 20))'
    session.start(SPAWNS + fills, *flags(overlay), wrap=on_a_small_disk(session.temp, "100m"))

    output = session.finish()[1]

    assert f"error: the disk that holds {session.temp} is full" in output
    assert output.endswith("2 left: []\n")


@needs_namespaces
def test_a_disk_too_small_for_the_scratch_copy(session):
    lay_out(session.project, {"notes.txt": "x" * 500_000})
    session.start(SPAWNS, "--no-overlay", wrap=on_a_small_disk(session.temp, "64k"))

    output = session.finish()[1]

    assert f"error: the disk that holds {session.temp} is full" in output
    assert output.endswith("2 left: []\n")


def test_a_run_leaves_nothing_to_the_next(tmp_path):
    program = SPAWNS + "print(subprocess.getoutput('sleep 600 > /dev/null 2>&1 & echo $!'))"

    with Sandbox(job_in(lay_out(tmp_path, {"main.py": program}), True)) as sandbox:
        assert not psutil.pid_exists(int(printed(sandbox)))


def test_a_rank_on_another_machine_is_guarded_and_ends_with_the_run(tmp_path):
    """Here that rank gets the run's environment, as a launcher would hand it on, but is no child of the keeper."""
    rank = f"import time; open({str(tmp_path / 'best.pt')!r}, 'w'); print('saved', flush=True); time.sleep(600)"
    (shared := tmp_path / "shared").mkdir()
    job = job_in(
        lay_out(tmp_path / "project", {"main.py": ""}),
        False,
        "sh",
        "-c",
        'env -0 > "$FIXGRAPH_TRACE/env"',
        shared=shared,
    )

    with Sandbox(job) as sandbox, sandbox.stage({}) as stage:
        stage.start()
        while stage.ending() is None:
            time.sleep(0.02)
        environment = dict(line.split("=", 1) for line in (stage.traces / "env").read_text().split("\0") if line)
        remote = subprocess.Popen([sys.executable, "-c", rank], env=environment, stdout=subprocess.PIPE)
        assert remote.stdout.readline() == b"saved\n"

    try:
        remote.communicate(timeout=60)
    finally:
        remote.kill()
    assert (sorted(os.listdir(tmp_path)), os.listdir(shared)) == (["project", "shared"], [])
