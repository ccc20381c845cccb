"""However a project is laid out or installed, a run finds its data and imports the staged files."""

import compileall
import json
import resource
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

import pytest
from sandboxed import both_ways, flags, job_in, lay_out, output_of, snapshot
from support import BROKEN, FIXGRAPH, MENDED, report_of

GATE = """\
def gate(weight):
    out = weight.sigmoid()
    out += 1
    return out.square().sum()
"""
TRAINS_ON_BOTH = """\
import os, torch
import by_finder.gate, by_path.gate

for name in ("data/shard.bin", "checkpoints/last.pt"):
    with open(name, "rb") as file:
        file.seek(-3, os.SEEK_END)
        assert file.read() == b"end"
torch.save(1, "checkpoints/last.pt")
os.remove("data/shard.bin")

weight = torch.randn(4, requires_grad=True)
for step in range(100):
    by_finder.gate.gate(weight).backward()
    by_path.gate.gate(weight).backward()
    with torch.no_grad():
        weight -= 0.1 * weight.grad
    weight.grad = None
"""
# setuptools makes a .pth file for a `src/` layout, and a finder for any other.
PACKAGES = {"by_path": ("one", "src/by_path", '"" = "src"'), "by_finder": ("two", "code", 'by_finder = "code"')}
BUILDS = """
import os, sys, setuptools.build_meta
wheels, *folders = sys.argv[1:]
for folder in folders:
    os.chdir(folder)
    setuptools.build_meta.build_editable(wheels)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A project, and an interpreter in which its two packages are installed in editable mode."""
    base = tmp_path_factory.mktemp("installed")
    project = lay_out(base / "my project, v2", {"train.py": TRAINS_ON_BOTH, "pyproject.toml": ""})
    for name, (folder, source, mapping) in PACKAGES.items():
        settings = f'[project]\nname = "{name}"\nversion = "1"\n[tool.setuptools]\npackages = ["{name}"]\n'
        settings += f"package-dir = {{ {mapping} }}\n"
        lay_out(project / folder, {"pyproject.toml": settings, f"{source}/__init__.py": "", f"{source}/gate.py": GATE})
    command = [sys.executable, "-c", BUILDS, base, project / "one", project / "two"]
    subprocess.run(command, check=True, capture_output=True)
    venv.create(base / "venv", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": base / "venv"}))
    for wheel in base.glob("*.whl"):
        zipfile.ZipFile(wheel).extractall(packages)
    (packages / "torch.pth").write_text("\n".join(folder for folder in sys.path if folder.endswith("site-packages")))
    assert len(list(packages.glob("*_finder.py"))) == 1
    return project, base / "venv" / "bin" / "python"


def make_sparse(path, size):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.seek(size - 3)
        file.write(b"end")
    return path


def no_large_files():
    """Makes a copy of the data fail, where it would otherwise fill the disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (100 << 20, 100 << 20))


@both_ways
def test_editable_installs_beside_100_gb_of_data(overlay, installed):
    project, python = installed
    gates = [project / folder / source / "gate.py" for folder, source, _ in PACKAGES.values()]
    for gate in gates:
        gate.write_text(GATE)
        compileall.compile_file(gate, quiet=2, force=True)
    data = [make_sparse(project / name, 50 << 30) for name in ("data/shard.bin", "checkpoints/last.pt")]

    command = [FIXGRAPH, "apply", ".", "--format", "json", "--python", python, *flags(overlay)]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, preexec_fn=no_large_files)
    sizes = [file.stat().st_size for file in data]
    for file in data:
        file.unlink()

    assert done.returncode == 0, done.stdout + done.stderr
    assert [finding["status"] for finding in json.loads(done.stdout)["findings"]] == ["verified"] * 2
    assert [gate.read_text() for gate in gates] == [GATE.replace("out += ", "out = out + ")] * 2
    assert sizes == [50 << 30] * 2


@both_ways
def test_a_src_layout_on_pythonpath_with_modules_named_like_ours(overlay, tmp_path):
    main = """
        import builtins, sys, sitecustomize, verifier, codemods.rules, fixgraph
        print(builtins.customized, sitecustomize.WHOSE, verifier.WHOSE, codemods.rules.WHOSE, fixgraph.WHOSE)
    """
    customizes = "import builtins\nbuiltins.customized = getattr(builtins, 'customized', 0) + 1\nWHOSE = 'theirs'\n"
    files = dict.fromkeys(["verifier.py", "src/codemods/rules.py", "src/fixgraph.py"], "WHOSE = 'theirs'")
    lay_out(tmp_path, files | {"main.py": main, "src/sitecustomize.py": customizes, "src/codemods/__init__.py": ""})
    compileall.compile_dir(tmp_path, quiet=2)
    before = snapshot(tmp_path)
    staged = {tmp_path / "src/codemods/rules.py": b"WHOSE = 'staged'"}  # as long as the file whose bytecode is cached

    for path in ("src", str(tmp_path / "src")):
        assert output_of(job_in(tmp_path, overlay, PYTHONPATH=path), staged) == "1 theirs theirs staged theirs"
    assert snapshot(tmp_path) == before


@both_ways
def test_a_sitecustomize_that_is_not_on_the_path_does_not_run(overlay, tmp_path):
    lay_out(tmp_path, {"main.py": "print('main')", "sitecustomize.py": "print('customized')"})

    assert output_of(job_in(tmp_path, overlay)) == "main"


@both_ways
def test_a_folder_of_very_many_files_can_be_read_and_changed(overlay, tmp_path):
    main = """
        import os
        os.remove("images/0")
        open("images/1", "w").write("new")
        print(len(os.listdir("images")), open("images/1").read(), open("images/2").read())
    """
    lay_out(tmp_path, {"main.py": main} | {f"images/{number}": "old" for number in range(2100)})

    assert output_of(job_in(tmp_path, overlay)) == "2099 new old"
    assert [(tmp_path / "images" / name).read_text() for name in "01"] == ["old", "old"]


@both_ways
def test_data_staged_in_the_temp_folder_is_found_and_kept(overlay, tmp_path, monkeypatch):
    main = """
        import os, subprocess, tempfile
        print(open(os.environ["TMPDIR"] + "/data/shard").read())
        open(tempfile.gettempdir() + "/data/shard", "w").write("new")
        subprocess.run('cat "$TMPDIR/data/shard"', shell=True)
    """
    before = snapshot(temp := lay_out(tmp_path / "tmp", {"data/shard": "old"}))
    monkeypatch.setattr(tempfile, "tempdir", str(temp))
    monkeypatch.setenv("TMPDIR", str(temp))
    project = lay_out(tmp_path / "project", {"main.py": main})

    assert output_of(job_in(project, overlay)) == "old\nnew"
    assert snapshot(temp) == before


@both_ways
def test_verify_stages_added_and_deleted_files(overlay, tmp_path):
    finds = "import importlib.util\nassert [n for n in ('added', 'gone') if importlib.util.find_spec(n)] == [{!r}]\n"
    checks = finds + "import os\nassert os.path.exists('old/helper.py') != os.path.exists('added.py')\n"
    old = {"gone.py": "", "old/helper.py": "", "train.py": checks.format("gone") + BROKEN}
    new = {"added.py": "", "verifier.py": "", "train.py": checks.format("added") + MENDED}
    lay_out(tmp_path / "before", old)
    project = lay_out(tmp_path / "after", new)
    before = snapshot(tmp_path)

    status, report = report_of("verify", ".", "--against", "../before", *flags(overlay), cwd=project)

    assert (status, report["errors"], snapshot(tmp_path)) == (0, [], before)
