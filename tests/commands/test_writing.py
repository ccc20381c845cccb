"""A fix that spans files is written whole or not at all."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from sandboxed import in_namespace, lay_out, needs_namespaces
from support import FIXGRAPH, GATE_LAYER, contents, project_in

from fixgraph.errors import FixgraphError
from fixgraph.project.writing import replace_files


@pytest.fixture
def patch(tmp_path):
    lay_out(tmp_path, {"a.py": "a = 1\n", "b.py": "b = 1\n", "unedited.py": "c = 1\n"})
    return {tmp_path / "a.py": b"a = 2\n", tmp_path / "b.py": b"b = 2\n"}


def test_all_files_are_replaced_and_keep_their_modes(patch, tmp_path):
    (tmp_path / "a.py").chmod(0o751)
    before = contents(tmp_path)

    replace_files(project_in(tmp_path), patch)

    assert contents(tmp_path) == before | {Path(path.name): data for path, data in patch.items()}
    assert (tmp_path / "a.py").stat().st_mode & 0o777 == 0o751


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [("unedited.py", lambda path: path.write_text("c = 3\n"), "changed while"), ("b.py", Path.unlink, "gone")],
    ids=["edited", "removed"],
)
def test_nothing_is_written_once_the_user_has_changed_a_file(name, change, message, patch, tmp_path):
    project = project_in(tmp_path)
    change(tmp_path / name)
    before = contents(tmp_path)

    with pytest.raises(FixgraphError, match=message):
        replace_files(project, patch)

    assert contents(tmp_path) == before


@needs_namespaces
@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("mount -t tmpfs -o size=8k tmpfs late; cp a.py late/b.py", "No space left on device"),
        ("cp a.py late/b.py; mount --bind late/b.py late/b.py", "Device or resource busy"),
    ],
    ids=["full disk", "last rename fails"],
)
def test_trouble_with_the_last_file_leaves_the_first_as_it_was(setup, cause, tmp_path):
    before = contents(lay_out(tmp_path, {"a.py": GATE_LAYER}))
    (tmp_path / "late").mkdir()
    script = '"$@"; echo "exit $?" $(ls -A . late); cmp a.py late/b.py'

    command = in_namespace(setup, "sh", "-c", script, "sh", FIXGRAPH, "apply", "--no-verify", ".")
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.stderr == f"error: cannot write late/b.py: {cause}; nothing was written\n"
    assert done.stdout.endswith("exit 2 .: a.py late late: b.py\n")
    assert (tmp_path / "a.py").read_bytes() == before[Path("a.py")]


# A named pipe among the files holds the writer up, at a known point after its first file.
HELD_UP = """
    import signal, sys
    from pathlib import Path
    from fixgraph import __main__
    from fixgraph.commands import apply
    from fixgraph.project import writing

    signal.signal(signal.SIGINT, signal.default_int_handler)
    apply.replace_files = lambda project, files: writing.replace_files(project, files | {Path("pipe"): b""})
    sys.argv[1:] = ["apply", "--no-verify", "."]
    __main__.main()
"""


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)], ids=str
)
def test_a_signal_in_the_middle_of_writing_does_not_stop_it_and_the_files_are_named(number, status, tmp_path):
    lay_out(tmp_path, {"a.py": GATE_LAYER, "b.py": GATE_LAYER, "sound.py": ""})
    os.mkfifo(tmp_path / "pipe")
    command = [sys.executable, "-c", textwrap.dedent(HELD_UP)]

    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        with open(tmp_path / "pipe", "w"):
            os.killpg(process.pid, number)
        told = process.stderr.read()  # the writer shares it

    assert all("gate = gate * 2" in (tmp_path / name).read_text() for name in ("a.py", "b.py"))
    assert (process.returncode, told) == (status, "interrupted: the fix was written to a.py, b.py\n" * (status > 0))
