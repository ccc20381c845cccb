"""The cache of scanned files, and the workers: neither may change a result."""

import gc
import gzip
import os
import subprocess
import sys
import textwrap
import weakref
from random import Random

import pytest
from support import FIXGRAPH, FIXTURES, GATE_LAYER, report_of, write

import fixgraph
from fixgraph.project.files import read_all
from fixgraph.project.options import Options
from fixgraph.scan import cache, scanner
from fixgraph.scan.entries import entry_for

USER = """
    from torch import nn
    from parts import Part

    class Net(nn.Module):
        def __init__(self):
            self.part = Part()
        def forward(self, x):
            h = self.part(x)
            h += x
            return h
"""
PART = """
    from torch import nn

    class Part(nn.Module):
        def __init__(self):
            self.fc = nn.Linear(4, 4)
        def forward(self, x):
            return self.fc(x).relu()
"""


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "fixgraph"


@pytest.fixture
def project(tmp_path, stored):
    return write(tmp_path / "project", net=USER, parts=PART, gate=GATE_LAYER)


@pytest.fixture
def scanned(monkeypatch):
    """The names of the files that were scanned, and not taken from the cache."""
    names, real = [], scanner.entry_for
    monkeypatch.setattr(scanner, "entry_for", lambda *given: names.append(given[-1].stem) or real(*given))
    return names


def files_with_findings(folder, **flags):
    report = fixgraph.check(folder, **flags)
    assert report == fixgraph.check(folder, **flags | {"cache": False})
    return [os.path.basename(finding.path) for finding in report.findings]


def test_only_what_a_change_can_touch_is_scanned_again(project, scanned):
    first = fixgraph.check(project)
    assert (len(first.findings), scanned) == (2, ["gate", "net", "parts"])
    scanned.clear()

    assert (fixgraph.check(project), scanned) == (first, [])
    write(project, parts=PART.replace(".relu()", ".sin() "))
    assert (len(fixgraph.check(project).findings), scanned) == (1, ["net", "parts"])


def test_a_change_that_keeps_the_size_and_the_time_is_seen(project):
    assert files_with_findings(project) == ["gate.py", "net.py"]
    before = (project / "parts.py").stat()
    write(project, parts=PART.replace(".relu()", ".sin() "))
    os.utime(project / "parts.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert files_with_findings(project) == ["gate.py"]


def test_a_file_that_goes_breaks_or_comes_is_seen(project):
    assert files_with_findings(project) == ["gate.py", "net.py"]
    (project / "parts.py").unlink()
    assert files_with_findings(project) == ["gate.py"]
    write(project, parts=PART + "(")
    assert files_with_findings(project) == ["gate.py"]
    write(project, parts=PART)
    assert files_with_findings(project) == ["gate.py", "net.py"]


def test_a_new_caller_is_seen(project):
    write(project, scale="import torch\ndef scale(t):\n    y = torch.exp(t)\n    y *= 2\n    return y\n")
    assert "scale.py" not in files_with_findings(project)
    write(project, caller="from scale import scale\n" + PART.replace("\n    ", "\n").replace("self.fc(x)", "scale(x)"))
    assert "scale.py" in files_with_findings(project)


def test_settings_and_the_version_count(project, scanned, monkeypatch):
    write(project, maybe="import torch\ndef f(x):\n    y = torch.exp(x)\n    y += 1\n    return y\n")
    assert files_with_findings(project, ignore=["FG301"]) == []
    assert files_with_findings(project) == ["gate.py", "net.py"]
    assert files_with_findings(project, include_possible=True) == ["gate.py", "maybe.py", "net.py"]
    assert files_with_findings(project, exclude=["parts.py"]) == ["gate.py"]
    scanned.clear()
    monkeypatch.setattr(cache, "__version__", "99")
    fixgraph.check(project)
    assert len(scanned) == 4


def flipped(data):
    position = Random(0).randrange(20, len(data) - 8)
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


DAMAGES = [lambda data: b"", lambda data: data[:-9], flipped, lambda data: gzip.compress(b"[1, 2]"), bytes.upper]


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_cache_is_made_anew(damage, project, stored, scanned):
    expected = fixgraph.check(project)
    [file] = stored.iterdir()
    file.write_bytes(damage(file.read_bytes()))

    assert [fixgraph.check(project), fixgraph.check(project)] == [expected, expected]
    assert len(scanned) == 6


def test_a_cache_that_cannot_be_written_is_done_without(project, stored):
    stored.parent.write_text("a file in its place")
    assert files_with_findings(project) == ["gate.py", "net.py"]


@pytest.mark.parametrize("command", [["check"], ["apply", "--no-verify", "--dry-run"]])
def test_no_cache_leaves_none(command, project, stored):
    assert report_of(*command, "--no-cache", ".", cwd=project)[0] == 1
    assert not stored.exists()


def test_edits_are_made_although_the_findings_were_cached(project):
    assert files_with_findings(project) == ["gate.py", "net.py"]
    assert fixgraph.apply(project, no_verify=True).written == [str(project / "gate.py")]


def test_runs_at_once_agree(project, stored):
    runs = [subprocess.Popen([FIXGRAPH, "check"], cwd=project, stdout=subprocess.PIPE) for _ in range(4)]
    [(output, status)] = {(run.communicate()[0], run.returncode) for run in runs}
    assert (status, output.count(b"FG301"), len(list(stored.iterdir()))) == (1, 2, 1)


def test_the_oldest_scans_go(project, stored, monkeypatch):
    monkeypatch.setattr(cache, "MOST_SCANS", 2)
    for file in project.iterdir():
        fixgraph.check(file)
    assert len(list(stored.iterdir())) == 2


@pytest.mark.parametrize("dying", [False, True])
def test_workers_with_little_room_give_the_same_report(dying, monkeypatch):
    folder, forks, fork = FIXTURES / "libraries", [], os.fork
    expected = fixgraph.check(folder, include_possible=True, cache=False)
    monkeypatch.setattr(os, "fork", lambda: forks.append(1) or fork())
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(3), raising=False)
    monkeypatch.setattr(scanner, "LEAST_BYTES_A_WORKER", 1)
    monkeypatch.setattr(scanner, "CHUNK_FILES", 2)
    if dying:
        monkeypatch.setattr(scanner, "_start_worker", lambda *_: os._exit(9))
    monkeypatch.setattr(scanner, "PARSED_BYTES", 3)

    assert fixgraph.check(folder, include_possible=True, cache=False) == expected
    assert len(forks) == 3 and len(expected.findings) > 10


def test_workers_do_not_outlive_a_killed_check(tmp_path):
    never_ends = """
        import os, time, fixgraph
        from fixgraph.scan import scanner
        os.sched_getaffinity, scanner.LEAST_BYTES_A_WORKER, scanner.CHUNK_FILES = lambda _: range(2), 1, 1
        scanner.entry_for = lambda *_: (os.write(1, b"working\\n"), time.sleep(600))
        fixgraph.check(".", cache=False)
    """
    command = [sys.executable, "-c", textwrap.dedent(never_ends)]
    with subprocess.Popen(command, cwd=write(tmp_path, a="a = 1", b="b = 2"), stdout=subprocess.PIPE) as check:
        assert [check.stdout.readline(), check.stdout.readline()] == [b"working\n"] * 2
        check.kill()
        assert check.communicate(timeout=30)[0] == b""  # the pipe ends only when no worker holds it


def test_a_scan_frees_its_trees_without_the_collector():
    """A scan switches it off, so one reference cycle would keep every file of a large project in memory."""
    sources, _ = read_all(Options([FIXTURES]))
    sources.parsed_bytes_limit, files = 1, []
    gc.disable()
    try:
        for path in sources:
            files.append(weakref.ref(source := sources[path]))
            entry_for(sources, True, path)
        del source
        assert len(files) > 200 and sum(file() is not None for file in files) <= 1
    finally:
        gc.enable()
