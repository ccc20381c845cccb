"""What people expect of a linter: `explain`, help, completion and a pre-commit hook."""

import os
import re
import shlex
import shutil
import site
import subprocess
import sys

import pytest
from file_styles import notebook
from support import FIXGRAPH, GATE_LAYER, MENDED, ROOT, committed, write

from codemods.rules import all_rules


def test_explain_lists_the_rules_and_shows_each(bench):
    listed = [line.split()[:2] for line in bench.fixgraph("explain").stdout.splitlines()]

    assert listed == [[rule.CODE, rule.NAME] for rule in all_rules().values()]
    for code, name in listed:
        page = bench.fixgraph("explain", code).stdout
        assert page.startswith(f"# {code} {name}\n") and "## Why" in page and "](../" not in page
        assert bench.fixgraph("explain", name).stdout == page
    assert "## Why" not in bench.on_a_terminal("explain", "FG301").stdout


def test_explain_suggests_the_nearest_rule(bench):
    done = bench.fixgraph("explain", "stale_forward")
    assert (done.returncode, "Did you mean `stale-forward`?" in done.stderr) == (2, True)


@pytest.mark.parametrize("command", [[], ["check"], ["apply"], ["verify"], ["explain"]])
def test_help_has_examples_whose_flags_exist(command, bench):
    examples = bench.fixgraph(*command, "--help").stdout.partition("Examples:\n")[2].splitlines()

    assert len(examples) >= 2
    for _, name, *words in (shlex.split(example.partition(" -- ")[0]) for example in examples):
        known = re.findall(r"--[\w-]+", bench.fixgraph(name, "--help").stdout.partition("Examples:")[0])
        assert {word for word in words if word.startswith("--")} <= set(known)


def test_bash_completes_commands_flags_and_rules():
    script = """
        eval "$(_FIXGRAPH_COMPLETE=source_bash fixgraph)"
        offer() { COMP_WORDS=(fixgraph "$@"); COMP_CWORD=$#; _fixgraph_completion fixgraph; echo "${COMPREPLY[@]}"; }
        offer ver; offer apply --dry; offer explain FG9
    """
    environment = os.environ | {"PATH": os.pathsep.join([os.path.dirname(FIXGRAPH), *os.get_exec_path()])}
    done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["verify", "--dry-run", "FG901"], done.stderr


@pytest.mark.slow
def test_pre_commit_installs_the_hook_and_stops_a_fault(tmp_path):
    hooks = write(tmp_path / "hooks")
    for name in ("codemods", "fixgraph", "verifier"):
        shutil.copytree(ROOT / name, hooks / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, hooks)
    revision = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=committed(hooks), text=True).strip()
    project = write(tmp_path / "project", train=MENDED, vendored=GATE_LAYER)
    (project / "pyproject.toml").write_text('[tool.fixgraph]\nexclude = ["vendored.py"]')
    (project / ".pre-commit-config.yaml").write_text(
        f"repos: [{{repo: {hooks}, rev: '{revision}', hooks: [id: fixgraph]}}]"
    )
    # pip builds the real wheel, but takes the dependencies from this environment and not from the network.
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_IGNORE_INSTALLED": "1"}
    environment = (
        os.environ | offline | {"PYTHONPATH": site.getsitepackages()[0], "PRE_COMMIT_HOME": str(tmp_path / "cache")}
    )

    def run():
        command = [sys.executable, "-m", "pre_commit", "run", "--all-files"]
        return subprocess.run(command, cwd=committed(project), env=environment, capture_output=True, text=True)

    clean = run()
    (write(project, layers=GATE_LAYER) / "cells.ipynb").write_text(notebook(GATE_LAYER))
    faulty = run()

    assert (clean.returncode, clean.stdout.endswith("Passed\n")) == (0, True), clean.stdout
    assert (faulty.returncode, re.findall(r"--> (\S+?):", faulty.stdout)) == (1, ["cells.ipynb", "layers.py"])
