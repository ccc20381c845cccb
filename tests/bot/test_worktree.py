"""The run is of the base branch's code, with the checkout's data and environment."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from github_server import TOKEN
from support import GATE_LAYER, report_of
from team import SOUND_GATE, TRAIN, Clone, layers

from fixgraph.bot.git import Git
from fixgraph.bot.worktree import PREFIX, temporary_worktree

READS_DATA = """\
import pathlib, sys
assert pathlib.Path(sys.prefix).name == ".venv"
for name in ("data/rows.csv", "src/net/weights.pt", "../outside.txt"):
    assert pathlib.Path(name).read_text() == "real"
    pathlib.Path(name).write_text("overwritten")
"""
KILLED = """
import os, pathlib
from fixgraph.bot.worktree import Git, temporary_worktree
with temporary_worktree(Git(pathlib.Path.cwd())):
    os.kill(os.getpid(), 9)
"""
# What setuptools and hatch leave in site-packages.
EDITABLE = {
    "finder": "import sys, types, importlib.machinery as m; sys.meta_path.append(types.SimpleNamespace("
    "find_spec=lambda name, *_, m=m: m.PathFinder.find_spec(name, [{src!r}]) if name == 'net' else None))",
    "path": "{src}",
}


@pytest.mark.parametrize(("install", "flags"), [("finder", []), ("path", ["--no-overlay"])])
def test_ignored_files_are_read_and_an_editable_install_gives_the_bases_code(install, flags, github, person, tmp_path):
    person.git("rm", "-q", "layers.py")
    files = {"src/net/__init__": "", "src/net/layers": layers(), ".gitignore": "data/\n*.pt\n"}
    person.push(train=READS_DATA + TRAIN.replace("from layers", "from net.layers"), **files)
    folder = person.folder
    person.git("remote", "add", "origin", github.bare)
    data = [folder / "data/rows.csv", folder / "src/net/weights.pt", tmp_path / "outside.txt"]
    for path in data:
        path.parent.mkdir(exist_ok=True)
        path.write_text("real")
    venv.create(folder / ".venv", symlinks=True)
    [packages] = folder.glob(".venv/lib/*/site-packages")
    line = EDITABLE[install].format(src=str(folder / "src"))
    (packages / "net.pth").write_text(f"{sysconfig.get_path('purelib')}\n{line}\n")
    (folder / "src/net/layers.py").write_text(layers(SOUND_GATE))
    flags = *flags, "--api-url", github.api, "--repo", "acme/trainer", "--", "python", folder / "train.py"

    status, report = report_of("pr", *flags, cwd=folder, GITHUB_TOKEN=TOKEN)

    assert (status, report["errors"]) == (0, [])
    assert github.git("show", "fixgraph/main:src/net/layers.py") == layers(SOUND_GATE).strip()
    assert github.git("diff", "--name-only", "main", "fixgraph/main") == "src/net/layers.py"
    assert [path.read_text() for path in data] == ["real"] * 3
    assert (str(tmp_path) in github.pulls[0]["body"], PREFIX in github.pulls[0]["body"]) == (False, False)


def test_a_command_that_runs_the_checkouts_code_gives_no_verdict(bot, person):
    person.push(layers=layers(SOUND_GATE), start=f"import runpy\nrunpy.run_path('{bot.checkout.folder}/train.py')\n")
    assert bot("--", "python", "start.py") == (2, None, None)
    assert "train.py, which is the checkout's and not the base branch's" in bot.report["errors"][0]


def test_a_submodule_is_used_only_as_the_base_pins_it(bot, github, person, tmp_path):
    library = Clone.founded(tmp_path / "library", tmp_path / "library")
    pinned = library.push(sizes="WIDTH = 4\n")
    person.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library.folder, "vendor")
    person.push(train="from vendor.sizes import WIDTH\n" + TRAIN)
    bot("--dry-run")
    assert [tried["outcome"] for tried in bot.report["tried"]] == ["failed"]
    assert bot.report["notes"][-1] == "not checked out: vendor. `git submodule update --init` does that"

    bot.checkout.git("clone", "-q", library.folder, "vendor")
    assert bot() == (0, "opened", 1)

    bot.checkout.git("-C", "vendor", "switch", "-q", "--detach", "HEAD^")
    assert bot() == (2, None, None)
    assert f"the submodule vendor differs from {pinned[:12]}" in bot.report["errors"][0]


def test_line_endings_and_modes_stay_as_git_stores_them(bot, github, person):
    (person.folder / "layers.py").chmod(0o755)
    person.push(**{".gitattributes": "*.py text eol=crlf\n"})

    assert bot() == (0, "opened", 1)
    assert github.git("diff", "--numstat", "--summary", "main", "fixgraph/main") == "1\t1\tlayers.py"


def test_a_library_is_verified_in_a_harness(bot, github, person):
    person.git("rm", "-q", "train.py", "layers.py")
    person.push(gating=GATE_LAYER)

    assert bot() == (0, "opened", 1)
    assert "| Command | none: each module was trained in a harness |" in github.pulls[0]["body"]
    assert "The evidence is from a harness: `model = Gate(); model(x)`" in github.pulls[0]["body"]


def test_a_killed_runs_worktree_is_forgotten_and_the_users_own_is_not(person, tmp_path):
    person.git("worktree", "add", "-q", "--detach", tmp_path / "unmounted")
    shutil.rmtree(tmp_path / "unmounted")
    # Its output ends only when the keeper has ended too.
    killed = subprocess.run([sys.executable, "-c", KILLED], cwd=person.folder, capture_output=True, text=True)
    assert (killed.returncode, PREFIX in person.git("worktree", "list")) == (-9, True)

    with temporary_worktree(Git(person.folder)) as worktree:
        pass

    listed = person.git("worktree", "list")
    assert (PREFIX in listed, "unmounted" in listed, worktree.top.parent.exists()) == (False, True, False)
