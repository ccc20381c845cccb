"""The wheel, in an empty environment outside the checkout.

Its requirements are linked in from this environment, as its metadata names them, so the tests need no network.
"""

import os
import subprocess
import sys
import venv
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from support import BROKEN, MENDED, ROOT, write

PIP = sys.executable, "-m", "pip", "--quiet"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-index", "--no-deps", "--no-build-isolation", "-w", folder, ROOT], check=True)
    [built] = folder.iterdir()
    return built


def link_requirements(distribution, extras, packages):
    for requirement in map(Requirement, distribution.requires or ()):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            needed = metadata.distribution(requirement.name)
            assert requirement.specifier.contains(needed.version, prereleases=True)
            for name in {file.parts[0] for file in needed.files} - {"..", "__pycache__", *os.listdir(packages)}:
                (packages / name).symlink_to(needed.locate_file(name))
            link_requirements(needed, requirement.extras, packages)


def installed(wheel, folder, *extras):
    """Gives the means to run its command, with nothing of the checkout on the path."""
    venv.create(folder, symlinks=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    install = [*PIP, "--python", folder, "install", "--no-index", "--no-deps", wheel]
    subprocess.run(install, env=environment, check=True)
    [packages] = folder.glob("lib/*/site-packages")
    [distribution] = metadata.distributions(name="fixgraph", path=[str(packages)])
    link_requirements(distribution, extras, packages)
    return lambda *arguments, cwd: subprocess.run(
        [folder / "bin" / "fixgraph", *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )


def test_without_the_extra_it_has_no_torch_and_repairs_through_another_interpreter(wheel, tmp_path):
    fixgraph, project = installed(wheel, tmp_path / "tool"), write(tmp_path / "project", train=BROKEN)

    alone = fixgraph("apply", ".", cwd=project)
    helped = fixgraph("apply", ".", "--python", sys.executable, "--html", "fix.html", cwd=project)

    assert (alone.returncode, f"error: {tmp_path}/tool/bin/python has no torch" in alone.stderr) == (2, True)
    assert helped.stderr.startswith(f"interpreter: {sys.executable} (from --python"), helped.stderr
    assert (helped.returncode, (project / "train.py").read_text()) == (0, MENDED)
    assert "<style>" in (project / "fix.html").read_text()
    assert fixgraph("explain", "FG301", cwd=project).stdout.startswith("# FG301 ")
    assert list(tmp_path.glob("tool/lib/*/site-packages/fixgraph/py.typed"))


@pytest.mark.slow
def test_with_the_extra_it_repairs_by_itself(wheel, tmp_path):
    fixgraph, project = installed(wheel, tmp_path / "tool", "torch"), write(tmp_path / "project", train=BROKEN)

    done = fixgraph("apply", ".", cwd=project)

    assert done.stderr.startswith(f"interpreter: {tmp_path}/tool/bin/python (fixgraph's own"), done.stderr
    assert (done.returncode, (project / "train.py").read_text()) == (0, MENDED)
