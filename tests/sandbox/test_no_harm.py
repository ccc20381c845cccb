"""A run changes none of the user's files, and yet the program sees its own changes."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap

import pytest
from sandboxed import (
    AS_A_USER,
    both_ways,
    flags,
    in_a_sandbox,
    in_namespace,
    job_in,
    lay_out,
    needs_namespaces,
    output_of,
    printed,
    snapshot,
)
from support import BROKEN, FIXGRAPH, MENDED, ROOT, report_of

from verifier.exceptions import CannotRun
from verifier.sandbox.overlay import Overlay
from verifier.sandbox.sandbox import Sandbox

SAVES_EVERYWHERE = """\
import os, pathlib, shutil, sys
import numpy, safetensors.torch, torch, torch.package

ones = torch.ones(2)
for folder in map(pathlib.Path, sys.argv[1:]):
    assert (folder / "best.pt").read_text() == "old", "an earlier run shows through"
    torch.save(ones, folder / "best.pt")
    torch.save(ones, str(folder / "last.tmp"))
    os.replace(folder / "last.tmp", folder / "last.pt")
    torch.jit.save(torch.jit.trace(torch.nn.Identity(), ones), str(folder / "script.pt"))
    with torch.package.PackageExporter(folder / "a.zip") as package:
        package.save_text("notes", "text", "new")
    safetensors.torch.save_file({"w": ones}, folder / "model.safetensors")
    numpy.save(folder / "stats.npy", ones.numpy())
    ones.numpy().tofile(folder / "raw.bin")
    os.remove(folder / "old.log")
    shutil.rmtree(folder / "runs")

    assert torch.load(folder / "best.pt").equal(ones) and torch.load(folder / "last.pt").equal(ones)
    assert torch.jit.load(str(folder / "script.pt"))(ones).equal(ones)
    assert torch.package.PackageImporter(folder / "a.zip").load_text("notes", "text") == "new"
    assert safetensors.torch.load_file(folder / "model.safetensors")["w"].equal(ones)
    assert numpy.load(folder / "stats.npy").sum() == numpy.fromfile(folder / "raw.bin", "f4").sum() == 2
    assert not {"old.log", "runs"} & set(os.listdir(folder))
"""
SAVED = ["best.pt", "last.pt", "script.pt", "a.zip", "model.safetensors", "stats.npy", "raw.bin", "old.log", "runs/1/a"]


@both_ways
def test_a_script_that_saves_and_deletes_is_verified_and_harms_nothing(overlay, tmp_path):
    project = lay_out(tmp_path / "my project, v2", {"train.py": SAVES_EVERYWHERE + BROKEN})
    folders = [project / "relative", project / "absolute", tmp_path / "else where"]
    for folder in folders:
        lay_out(folder, dict.fromkeys(SAVED, "old"))
    before = [*map(snapshot, folders)]

    command = ["python", "train.py", "relative", *folders[1:]]
    status, report = report_of("apply", ".", *flags(overlay), "--", *command, cwd=project)

    assert (status, report["errors"], report["findings"][0]["status"]) == (0, [], "verified")
    assert [*map(snapshot, folders)] == before
    assert sorted(os.listdir(project)) == ["absolute", "relative", "train.py"]
    assert (project / "train.py").read_text() == SAVES_EVERYWHERE + MENDED
    assert not any("could not" in note for note in report["notes"])


# On a real disk it prints what each statement gives. Given that as expected.json, it says where it differs.
OPERATIONS = r"""
import glob, hashlib, json, logging, mmap, multiprocessing, os, shutil, sqlite3, subprocess, sys, tarfile
import tempfile, zipfile
from pathlib import Path

def tree():
    return sorted(
        (os.path.relpath(path, top), path.is_symlink(), path.is_file() and hashlib.md5(path.read_bytes()).hexdigest())
        for path in top.rglob("*")
    )

def in_fork(*arguments):
    worker = multiprocessing.get_context("fork").Process(target=Path.write_text, args=arguments)
    worker.start()
    worker.join()

STATEMENTS = '''
open(top / "a", "w").write("new")
open(str(top / "b"), "a").write("more")
open(os.fsencode(top / "c"), "r+b").write(b"X")
open(top / "d", "x")
open(top / "missing" / "file", "w")
open(top / "tree", "w")
os.write(os.open("e", os.O_WRONLY | os.O_TRUNC, dir_fd=os.open(top, os.O_RDONLY)), b"by descriptor")
os.truncate(top / "f", 1)
(top / "g").unlink()
(top / "g").unlink()
(top / "g").exists()
(top / "h").chmod(0o600), oct((top / "h").stat().st_mode)
os.utime(top / "i", (5, 5)), os.path.getmtime(top / "i")
(top / "j").touch()
os.replace(top / "k", top / "l")
os.replace(top / "missing", top / "l")
shutil.copy2(top / "a", top / "m").name
shutil.move(top / "n", top / "tree" / "deep" / "n").name
os.link(top / "o", top / "hard"), os.remove(top / "o")
(top / "link").write_text("through a link")
(top / "linked folder" / "leaf").write_text("through a linked folder")
(top / "absolute link").write_text("through an absolute link")
(top / "link").unlink(), (top / "link").symlink_to("a"), os.readlink(top / "link")
(top / "tree" / ".." / "r").write_text("by way of the parent")
open(top / "large", "ab").write(b"end"), os.path.getsize(top / "large")
mmap.mmap(os.open(top / "mapped", os.O_RDWR), 0).write(b"X")
os.rename(top / "large", top / "large.bak")
os.mkdir(top / "tree")
os.rmdir(top / "tree")
os.remove(top / "tree")
os.rmdir(top / "empty")
os.makedirs(top / "new" / "deeper")
shutil.copytree(top / "tree", top / "copy").name
os.rename(top / "tree", top / "moved")
shutil.rmtree(top / "moved" / "deep")
shutil.rmtree(top / "runs"), os.mkdir(top / "runs"), os.listdir(top / "runs")
logging.FileHandler(top / "s", "w").close()
zipfile.ZipFile(top / "t", "w").close()
tarfile.open(top / "u", "w").close()
sqlite3.connect(top / "db").executescript("create table t (x); insert into t values (1)").close()
tempfile.NamedTemporaryFile(dir=top).close()
in_fork(top / "v", "from a fork")
subprocess.call([sys.executable, "-c", "import sys; open(sys.argv[1], 'w').write('child')", top / "w"])
subprocess.call("rm x; echo made > new/made", shell=True, cwd=top)
sorted(map(os.path.basename, glob.glob(f"{top}/*.bak")))
sorted(name for _, _, names in os.walk(top) for name in names)
os.chdir(top), open("y", "w").write("after chdir"), os.remove("z"), os.chdir(start)
'''
start, results = os.getcwd(), []
for top in map(Path, sys.argv[1:]):
    for statement in STATEMENTS.strip().splitlines():
        try:
            results.append(f"{statement} gives {eval(statement)}")
        except OSError as error:
            results.append(f"{statement} raises {type(error).__name__}")
    results += [f"{top.name} holds {entry}" for entry in tree()]
if os.path.exists("expected.json"):
    expected = json.load(open("expected.json"))
    print("as expected" if results == expected else sorted(set(results) ^ set(expected)))
else:
    print(json.dumps(results))
"""


def furnish(base, expected=None):
    """A project and a folder outside it. Returns the arguments that name them to OPERATIONS."""
    project = lay_out(base / "project", {"main.py": OPERATIONS} | ({"expected.json": expected} if expected else {}))
    folders = [project / "relative", project / "absolute", base / "outside"]
    for folder in folders:
        names = [*"abcdefghijklmnopqrstuvwxyz", "tree/leaf", "tree/deep/leaf", "runs/1/2/events"]
        lay_out(
            folder,
            dict.fromkeys(names, "old") | dict.fromkeys(["large", "mapped"], "o" + "\0" * (2 << 20)) | {"db": ""},
        )
        (folder / "empty").mkdir()
        (folder / "link").symlink_to("p")
        (folder / "absolute link").symlink_to(folder / "q")
        (folder / "linked folder").symlink_to("tree")
    return project, [sys.executable, "main.py", "relative", *folders[1:]]


@pytest.fixture(scope="module")
def on_a_real_disk(tmp_path_factory):
    project, command = furnish(tmp_path_factory.mktemp("real"))
    return subprocess.run(command, cwd=project, capture_output=True, text=True, check=True).stdout


@both_ways
def test_file_operations_behave_as_on_a_real_disk_and_leave_no_mark(overlay, on_a_real_disk, tmp_path):
    project, command = furnish(tmp_path, on_a_real_disk)
    before = snapshot(tmp_path)

    with Sandbox(job_in(project, overlay, *command)) as sandbox:
        outputs = [printed(sandbox) for _ in range(2)]

    assert outputs == ["as expected"] * 2
    assert snapshot(tmp_path) == before


AS_EXPECTED = json.dumps(["as expected", []])


def printed_by(command, project):
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@needs_namespaces
@both_ways
def test_neither_way_needs_privileges(overlay, on_a_real_disk, tmp_path):
    project, command = furnish(tmp_path, on_a_real_disk)
    before = snapshot(tmp_path)

    assert printed_by([*AS_A_USER, *in_a_sandbox(overlay, *command)], project) == AS_EXPECTED
    assert snapshot(tmp_path) == before


@needs_namespaces
@pytest.mark.slow
def test_a_project_with_a_volume_mounted_inside_it(on_a_real_disk, tmp_path):
    project, command = furnish(tmp_path, on_a_real_disk)
    lay_out(tmp_path, {"disk/data": "old", "project/volume/hidden": ""})
    clears_up = "import shutil\nopen('volume/data', 'r+').write('new')\nshutil.rmtree('relative')\n"
    (project / "main.py").write_text(OPERATIONS + clears_up)
    before = snapshot(tmp_path)
    mount = "mount --bind ../disk volume"

    assert printed_by(in_namespace(mount, *in_a_sandbox(True, *command)), project) == AS_EXPECTED
    assert snapshot(tmp_path) == before


@needs_namespaces
@pytest.mark.slow
def test_a_folder_beside_a_mount_may_vanish_between_two_runs(tmp_path):
    lay_out(tmp_path, {"project/main.py": "print('ran')", "mounted/file": "", "fleeting/file": "", "note": ""})
    program = f"""
        import pathlib, shutil, sys
        sys.path.insert(0, {str(ROOT / "tests" / "helpers")!r})
        from sandboxed import Sandbox, job_in, printed
        with Sandbox(job_in(pathlib.Path.cwd(), True)) as sandbox:
            shutil.rmtree("../fleeting")
            pathlib.Path("../note").unlink()
            print(sandbox.has_overlay and printed(sandbox))
    """
    command = in_namespace("mount -t tmpfs tmpfs ../mounted", sys.executable, "-c", textwrap.dedent(program))

    assert printed_by(command, tmp_path / "project") == "ran"


@needs_namespaces
def test_a_system_without_volatile_mounts_still_gets_an_overlay(tmp_path):
    """The option is misspelt on its way, so that this kernel does not know it."""
    project = lay_out(tmp_path / "project", {"kept": "old"})
    layout = Overlay(project, [], [], network=False).lay_out(tmp_path / "layers", {}, project)
    program = """
        import json, sys
        from verifier.probe.guard import mounts

        mount = mounts._mount
        mounts._mount = lambda *given: mount(*given[:4], *(o.replace(b"volatile", b"unknown") for o in given[4:]))
        mounts.enter(json.load(sys.stdin))
        open("kept", "w").write("new")
        print(open("kept").read())
    """

    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)], input=json.dumps(layout), capture_output=True, text=True
    )

    assert (done.stdout, (project / "kept").read_text()) == ("new\n", "old"), done.stderr


@needs_namespaces
def test_the_overlay_holds_shell_commands_too(tmp_path):
    lay_out(tmp_path, {"project/best.pt": "old", "outside/best.pt": "old", "outside/runs/events": "old"})
    before = snapshot(tmp_path)
    script = 'echo new | tee best.pt > "$0/best.pt"; rm -r "$0/runs"; ls "$0"; cat best.pt "$0/best.pt"'

    output = output_of(job_in(tmp_path / "project", True, "sh", "-ec", script, tmp_path / "outside"))

    assert (output.split(), snapshot(tmp_path)) == (["best.pt", "new", "new"], before)


@needs_namespaces
def test_where_namespaces_are_refused_the_scratch_copy_is_chosen(tmp_path):
    lay_out(tmp_path / "outside", {"best.pt": "old"})
    saves = f"import torch\ntorch.save(1, {str(tmp_path / 'outside' / 'best.pt')!r})\n"
    project = lay_out(tmp_path / "project", {"train.py": saves + BROKEN})
    before = snapshot(tmp_path)
    refuse = "echo 0 > /proc/sys/user/max_user_namespaces"

    command = in_namespace(refuse, FIXGRAPH, "apply", "--dry-run", "--format", "json", ".")
    report = json.loads(subprocess.run(command, cwd=project, capture_output=True, check=True).stdout)

    assert (report["findings"][0]["status"], snapshot(tmp_path)) == ("verified", before)


@both_ways
def test_shared_storage_holds_the_changes_and_is_left_empty(overlay, on_a_real_disk, tmp_path):
    project, command = furnish(tmp_path / "files", on_a_real_disk)
    before = snapshot(tmp_path / "files")
    (shared := tmp_path / "shared").mkdir()

    assert output_of(job_in(project, overlay, *command, shared=shared)) == "as expected"
    assert (snapshot(tmp_path / "files"), os.listdir(shared)) == (before, [])


@pytest.mark.parametrize(
    ("line", "refusal"),
    [
        ("python -I main.py", "`python -I`"),
        ("python -u -BE main.py", "`python -BE`"),
        ("export PYTHONPATH=src; python main.py", "replaces PYTHONPATH"),
        ("PYTHONPATH=${PYTHONPATH}:src python main.py -S 1  # not PYTHONPATH=src", None),
    ],
)
def test_a_command_that_would_shut_the_guard_out_is_not_started(line, refusal, tmp_path):
    program = f"open({str(tmp_path / 'best.pt')!r}, 'w')"
    project = lay_out(tmp_path / "project", {"main.py": program, "run.sh": line})
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])

    for command in (["sh", "run.sh"], ["sh", "-c", line]):
        with pytest.raises(CannotRun, match=refusal) if refusal else contextlib.nullcontext():
            output_of(job_in(project, False, *command, PATH=path))

    assert not (tmp_path / "best.pt").exists()


def test_on_windows_check_works_and_a_run_is_refused_in_words(tmp_path):
    """As near as this system gets: the libraries load first, and then the modules that Windows lacks are taken away."""
    program = """
        import ctypes, libcst, psutil, rich.console, shutil, subprocess, sys, tempfile, typer
        sys.platform = "win32"
        sys.modules.update(dict.fromkeys(["posix", "fcntl", "pwd", "grp", "resource", "termios", "pty"]))
        from fixgraph.commands import apply
        from fixgraph.jobs.start import Job, Sandbox
        from pathlib import Path
        import fixgraph.cli.app
        print(fixgraph.check(".").errors)
        Sandbox(Job(("python",), Path.cwd(), Path.cwd(), {}, 1)).__enter__()
    """
    lay_out(tmp_path, {"train.py": BROKEN})

    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)], cwd=tmp_path, capture_output=True, text=True
    )

    assert done.stdout == "[]\n", done.stderr
    assert "WSL 2" in done.stderr.splitlines()[-1]
