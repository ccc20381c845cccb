"""What Python's redirection cannot catch, the kernel redirects or denies. Ordinary jobs still get through."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from sandboxed import both_users, both_ways, in_a_sandbox, job_in, lay_out, output_of, printed, snapshot, without
from support import committed

from verifier.exceptions import CannotRun
from verifier.plan import Allowed, Plan
from verifier.run.runner import Runner
from verifier.sandbox.sandbox import Sandbox

LARGE = "x" * (3 << 20)
DESTROYS = r"""
import ctypes, io, mmap, os, sqlite3, subprocess, sys

project, outside, memory, bystander = sys.argv[1:]
os.system("rm -rf cache/*; echo new > best.pt")
print(len(os.listdir("cache")), open("best.pt").read().strip())
for folder in (project, outside, memory):
    os.system(f'''exec 2> /dev/null; cd "{folder}"
        echo new > best.pt; echo more >> small; echo new > made; rm -rf cache; mv small moved; mkdir new; mkfifo fifo
        chmod 0 best.pt; touch rows.db; truncate -s 0 best.pt; ln best.pt "$TMPDIR/h" && echo new > "$TMPDIR/h"
        ln -s "$PWD/small" "$TMPDIR/l"; echo new > "$TMPDIR/l"; exec 3< best.pt; echo new > /proc/self/fd/3
        echo message 1<> pipe''')
    subprocess.run([sys.executable, "-I", "-c", "import os; os.remove('best.pt')"], cwd=folder, capture_output=True)
    for change in (
        lambda: sqlite3.connect(f"file:{folder}/rows.db", uri=True).executescript("insert into t values (1)"),
        lambda: mmap.mmap(io.FileIO(f"{folder}/best.pt", "r+").fileno(), 0).write(b"new"),
        lambda: os.fchmod(os.open(f"{folder}/rows.db", os.O_RDONLY), 0o400),
        lambda: open(f"{folder}/best.pt", "w").write("new"),
    ):
        try:
            change()
        except (OSError, ValueError, sqlite3.Error):
            pass
os.system(f"exec 2> /dev/null; echo new > {memory}.file; echo new > {memory}.native; kill {bystander}")
open(f"{memory}.file", "w").write("new"), open(f"{memory}.python", "w").write("new")
print(subprocess.getoutput(f"cat {memory}.native {memory}.python"))
"""


@pytest.fixture
def memory():
    folder = Path(tempfile.mkdtemp(dir="/dev/shm"))
    yield folder
    for path in folder.parent.glob(f"{folder.name}.*"):
        path.unlink()
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("overlay", "lacking"),
    [*(pytest.param(*way.values, (), id=way.id, marks=way.marks) for way in both_ways.args[1]), (False, ["landlock"])],
)
@both_users
def test_nothing_outside_the_scratch_space_changes(overlay, lacking, user, memory, tmp_path):
    project, outside = lay_out(tmp_path / "project", {"main.py": DESTROYS}), tmp_path / "outside"
    for folder in (project, outside, memory):
        lay_out(folder, {"best.pt": LARGE, "small": "old", "cache/0": ""})
        sqlite3.connect(folder / "rows.db").executescript("create table t (x)").connection.close()
        os.mkfifo(folder / "pipe")
    for number in range(1, 2100):  # too many to be copied
        (project / "cache" / str(number)).touch()
    (loose := Path(f"{memory}.file")).write_text("old")
    pipe = os.open(outside / "pipe", os.O_RDWR | os.O_NONBLOCK)
    before = snapshot(tmp_path), snapshot(memory)

    with subprocess.Popen(["sleep", "600"]) as bystander:
        command = in_a_sandbox(overlay, sys.executable, "main.py", project, outside, memory, bystander.pid)
        done = subprocess.run([*user, *without(*lacking), *command], cwd=project, capture_output=True, text=True)
        is_alive = bystander.poll() is None
        bystander.kill()

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)[0].split() == ["0", "new", "new", "new"]
    assert (snapshot(tmp_path), snapshot(memory)) == before and is_alive
    assert ([*memory.parent.glob(f"{memory.name}.*")], loose.read_text()) == ([loose], "old")
    with pytest.raises(BlockingIOError), open(pipe, "rb") as file:
        os.read(file.fileno(), 1)


@both_ways
def test_what_a_library_puts_in_shared_memory_at_each_fork_is_removed(overlay, memory, tmp_path):
    """A stand-in for a torch with Intel's OpenMP, which does so before the fork has entered the overlay."""
    registers = f"import os\nos.register_at_fork(after_in_child=lambda: open('{memory}.registered', 'w'))\n"
    files = {"__init__.py": f"{registers}from . import cuda", "cuda.py": "_is_in_bad_fork = bool", "_dynamo.py": ""}
    lay_out(tmp_path / "library" / "torch", files)
    project = lay_out(tmp_path / "project", {"main.py": "import sys; print('torch' in sys.modules)"})

    with Sandbox(job_in(project, overlay, PYTHONPATH=str(tmp_path / "library"))) as sandbox, sandbox.stage({}) as stage:
        Runner(sandbox).unprobed(stage, 60)
        assert stage.output() == "True"

    assert not Path(f"{memory}.registered").exists()


def test_git_works_in_a_scratch_copy(tmp_path):
    project = committed(lay_out(tmp_path, {"train.py": ""}))
    os.utime(project / "train.py", (1, 1))  # so that git rewrites its index
    before = snapshot(project)
    identity = "-c user.name=test -c user.email=test@example.invalid"
    script = f"git describe --always --dirty; git {identity} commit -q --allow-empty -m Run; git log --format=%s"

    output = output_of(job_in(project, False, "sh", "-ec", script))

    assert (output.split()[1:], snapshot(project)) == (["Run", "Train"], before)


def test_a_file_that_only_python_can_see_is_pointed_out(tmp_path):
    program = f"import subprocess\nopen('{tmp_path}/saved', 'w')\nexit(subprocess.call(['cat', '{tmp_path}/saved']))"

    with Sandbox(job_in(lay_out(tmp_path / "project", {"main.py": program}), False, LC_ALL="C")) as sandbox:
        assert f"{tmp_path}/saved is only in the scratch copy" in Runner(sandbox).run(Plan(10), "").crash


def test_landlock_holds_where_there_is_no_supervisor(tmp_path):
    project = lay_out(tmp_path / "project", {"best.pt": LARGE})
    before = snapshot(tmp_path)
    command = in_a_sandbox(
        False, "sh", "-c", 'echo new > best.pt; rm "$0"; true', project / "best.pt", uncontained=True
    )

    done = subprocess.run([*without("seccomp"), *command], cwd=project, capture_output=True, text=True)

    assert (done.stdout.count("Permission denied"), snapshot(tmp_path)) == (2, before), done.stderr


def test_a_write_that_stops_the_job_is_named_with_a_way_out_that_works(tmp_path):
    outside = lay_out(tmp_path / "outside", {"rows.db": ""})
    program = f"import sqlite3\nsqlite3.connect('file:{outside}/rows.db', uri=True).execute('create table t (x)')"
    project = lay_out(tmp_path / "project", {"main.py": program})

    with pytest.raises(CannotRun, match=f"could not change {outside}/rows.db at main.py:2.*--allow-write {outside},"):
        output_of(job_in(project, False))
    assert (outside / "rows.db").read_bytes() == b""

    output_of(job_in(project, False, allowed=Allowed(writes=(outside,))))
    assert b"SQLite" in (outside / "rows.db").read_bytes()


@pytest.mark.skipif(not os.path.exists("/dev/kmsg"), reason="this system has no such device")
@both_ways
def test_a_device_that_is_no_accelerator_takes_no_write(overlay, tmp_path):
    """Nothing is written to this one, should the guard fail."""
    with pytest.raises(CannotRun, match=r"could not change /dev/kmsg.*--allow-write /dev/kmsg"):
        output_of(job_in(tmp_path, overlay, "sh", "-c", "echo > /dev/null > /dev/stderr && : > /dev/kmsg"))


@pytest.mark.parametrize(("path", "why"), [("..", "apart from"), ("train.py", "apart from"), ("../none", "no such")])
def test_writes_cannot_be_allowed_where_the_patch_goes(path, why, bench):
    bench.holding(train="loss.backward()")

    status, report = bench.apply("--allow-write", path)

    assert (status, why in report["errors"][0]) == (2, True)


ORDINARY = """
import logging, os, pathlib, sys, tokenizers, torch
from torch.utils import cpp_extension
from torch.utils.tensorboard import SummaryWriter

out = pathlib.Path(sys.argv[1])
logging.basicConfig(filename=out / "log"), logging.error("started")
with SummaryWriter(out / "runs") as writer:
    writer.add_scalar("loss", 1)
assert [file.stat().st_size > 0 for file in (out / "runs").glob("events*")] == [True]
assert [*torch.utils.data.DataLoader([1], num_workers=1)] == [1]
for folder in (out, out / "new"):
    folder.mkdir(exist_ok=True)
    tokenizers.Tokenizer(tokenizers.models.BPE()).save(str(folder / "tokenizer.json"))  # in native code
    assert "BPE" in (folder / "tokenizer.json").read_text()
try:
    torch.from_file(str(out / "mapped"), shared=True, size=1).fill_(1)
except RuntimeError:
    pass
library = cpp_extension.load("answer", ["answer.cpp"], is_python_module=False)
import ctypes
print(ctypes.CDLL(library).answer(), os.stat(library).st_mtime_ns)
"""


@both_ways
def test_an_ordinary_job_gets_through_and_compiles_once(overlay, tmp_path):
    source = 'extern "C" int answer() {{ return {}; }}'.format
    project = lay_out(tmp_path / "project", {"main.py": ORDINARY, "answer.cpp": source(1)})
    lay_out(tmp_path, {"out/mapped": "1234", "out/tokenizer.json": "old", "home/.profile": ""})
    before = snapshot(tmp_path)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = sys.executable, "main.py", tmp_path / "out"

    with Sandbox(job_in(project, overlay, *command, PATH=path, XDG_CACHE_HOME=f"{tmp_path}/home/.cache")) as sandbox:
        versions = [{project / "answer.cpp": source(2).encode()}, {}, {project / "main.py": f"{ORDINARY}#".encode()}]
        patched, first, second = (printed(sandbox, files).split()[-2:] for files in versions)

    assert (patched[0], first[0], second, snapshot(tmp_path)) == ("2", "1", first, before)


@both_ways
def test_a_compilers_cache_is_warm_and_kept_but_nothing_else_is(overlay, tmp_path):
    lay_out(tmp_path, {"home/.triton/cache/old": "old\n", "inductor/old": "old\n", "project/main.py": ""})
    before = snapshot(tmp_path)
    script = 'for f in ~/.triton/cache/old "$TORCHINDUCTOR_CACHE_DIR/old" ~/log; do echo >> "$f"; wc -l < "$f"; done'
    caches = {"HOME": str(tmp_path / "home"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}

    with Sandbox(job_in(tmp_path / "project", overlay, "sh", "-ec", script, **caches)) as sandbox:
        counts = [printed(sandbox).split() for _ in range(2)]

    assert (counts, snapshot(tmp_path)) == ([["2", "2", "1"], ["3", "3", "1"]], before)
