import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml
from github_server import TOKEN
from support import ROOT

from fixgraph.github_action import arguments

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
LAST_STEP = ACTION["runs"]["steps"][-1]
WORKFLOWS = sorted((ROOT / "docs" / "workflows").iterdir())
LIBPYTHON = Path(sys.base_prefix, "lib", sysconfig.get_config_var("INSTSONAME"))


def variables_for(given):
    inputs = {name: about.get("default", "") for name, about in ACTION["inputs"].items()} | given
    return {name: inputs[value.removeprefix("${{ inputs.")[:-3]] for name, value in LAST_STEP["env"].items()}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH; see docs/development.md")
def test_the_action_and_its_workflows_pass_actionlint(tmp_path):
    """It reads an action only through a workflow that uses it, and checks steps only in a workflow."""
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    shutil.copy(ROOT / "action.yml", tmp_path)
    (folder := tmp_path / ".github" / "workflows").mkdir(parents=True)
    for workflow in WORKFLOWS:
        shutil.copy(workflow, folder)
        (folder / f"local-{workflow.name}").write_text(workflow.read_text().replace("OWNER/fixgraph@COMMIT", "./"))
    trigger = {"workflow_call": {"inputs": {name: {"type": "string"} for name in ACTION["inputs"]}}}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    (folder / "steps.yml").write_text(yaml.safe_dump({"on": trigger, "jobs": {"steps": job}}))

    done = subprocess.run(["actionlint", "-verbose"], cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (0, "")
    assert "Found 0 errors in 5 files" in done.stderr


@pytest.mark.parametrize("workflow", WORKFLOWS, ids=lambda path: path.name)
def test_a_workflow_runs_no_strangers_code_and_stores_no_login(workflow):
    document = yaml.load(workflow.read_text(), yaml.BaseLoader)
    assert set(document["on"]) == {"push", "schedule", "workflow_dispatch"}
    assert document["jobs"]["fixgraph"]["steps"][0]["with"]["persist-credentials"] == "false"


def test_no_pinned_action_runs_on_node_20():
    first_on_node_24 = {"checkout": 5, "setup-python": 6}
    text = "".join(path.read_text() for path in (ROOT / "action.yml", *WORKFLOWS))
    pins = re.findall(r"uses: actions/(\S+)@v(\d+)", text)
    assert {int(major) >= first_on_node_24[name] for name, major in pins} == {True}


def test_the_network_is_allowed_only_on_request():
    assert arguments(variables_for({})) == ["pr", ".", "--"]
    assert arguments(variables_for({"allow-network": "true"})) == ["pr", ".", "--allow-network", "--"]


def test_inputs_become_flags_and_no_shell_reads_them():
    inputs = {
        "PATH": "my models",
        "LABELS": "bug, good first issue",
        "DRAFT": "true",
        "DEVICE": "",
        "ARGS": "--steps 5",
    }
    inputs["COMMAND"] = "python train.py \\\n  --name '$(whoami) x'\n"
    assert arguments({f"INPUT_{name}": value for name, value in inputs.items()}) == [
        *("pr", "my models", "--label=bug", "--label=good first issue", "--draft", "--steps", "5"),
        *("--", "python", "train.py", "--name", "$(whoami) x"),
    ]


@pytest.mark.skipif(
    not LIBPYTHON.match("*.so.1.0") or not LIBPYTHON.exists(), reason="this Python is linked statically"
)
def test_its_python_starts_on_a_self_hosted_runner_and_leaves_the_library_path_alone(tmp_path):
    """As in a runner's tool cache, the interpreter is not where it was built for."""
    tool, users = tmp_path / "tool", tmp_path / "users"
    for folder in (tool / "bin", tool / "lib", users):
        folder.mkdir(parents=True)
    for entry in (LIBPYTHON, Path(sysconfig.get_path("stdlib"))):
        (tool / "lib" / entry.name).symlink_to(entry)
    python = shutil.copy(Path(sys.executable).resolve(), tool / "bin" / "python")
    (users / LIBPYTHON.name).touch()  # hides the one that this machine's loader would find
    variables = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": str(users), "OWN_PYTHON": str(python)}
    variables |= {"GITHUB_ACTION_PATH": str(ROOT), "RUNNER_TEMP": str(tmp_path)}
    assert subprocess.run([python, "-c", ""], env=variables, capture_output=True).returncode == 127

    subprocess.run(["bash", "-ec", ACTION["runs"]["steps"][1]["run"]], env=variables, check=True)

    child = "import os; print(os.environ['LD_LIBRARY_PATH'])"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-I', '-S', '-c', {child!r}]); print(sys.prefix)"
    printed = subprocess.check_output([tmp_path / "fixgraph/bin/python", "-I", "-c", parent], env=variables, text=True)
    assert printed.splitlines() == [str(users), str(tmp_path / "fixgraph")]


@pytest.mark.parametrize(
    ("event", "message"),
    [("push", "acme/trainer has no branch `trunk`"), ("pull_request_target", "it could run a stranger's code")],
)
def test_its_last_step_reaches_the_forge_except_for_a_pull_request(event, message, bot, tmp_path):
    variables = variables_for({"token": TOKEN, "args": "--base trunk"})
    variables |= {"GITHUB_EVENT_NAME": event, "RUNNER_TEMP": str(tmp_path)}
    (tmp_path / "fixgraph").symlink_to(sys.prefix)

    done = subprocess.run(
        ["bash", "-c", LAST_STEP["run"]],
        cwd=bot.checkout.folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )

    assert (done.returncode, message in done.stderr) == (2, True)
