"""`fixgraph apply` as a user meets it: what it runs, what it leaves alone, and what it says when it cannot."""

import subprocess
import venv

import pytest
from support import BROKEN, GATE_LAYER, MENDED, contents, fixgraph, git_apply, report_of, write

UNREPEATABLE = "import os\n" + BROKEN.replace("torch.rand(4)", "torch.tensor([*os.urandom(4)])")


def test_a_dry_run_applies_below_the_top_of_a_repository(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    script = write(tmp_path / "experiments" / "first try", train=BROKEN) / "train.py"

    done = fixgraph("apply", "--dry-run", "first try", cwd=tmp_path / "experiments")
    git_apply(done.stdout.encode(), tmp_path / "experiments")

    assert (done.returncode, script.read_text()) == (0, MENDED)


def test_a_command_runs_from_the_current_folder_and_the_window_passes_the_failure(bench):
    late = BROKEN.replace("    gate +=", "    if step == int(sys.argv[1]):\n        gate +=")
    write(bench.clear() / "src", train="import sys\n" + late)

    status, report = bench.report_of("apply", "src", "--steps", 5, "--", "python", "src/train.py", "4")

    assert (status, report["written"], report["run"]["steps"]) == (0, ["src/train.py"], 8)


def test_a_set_of_edits_that_never_gets_through_is_not_written(bench):
    text = BROKEN.replace("    gate.square().sum()", "    loss = gate.square().sum()\n    loss.backward()\n    loss")

    bench.holding(train=text)

    status, report = bench.apply()

    assert (status, [finding["status"] for finding in report["findings"]]) == (1, ["held-back", "declined"])
    assert "+    gate = gate + torch.rand(4)" in report["partial_diff"]
    assert (report["diff"], (bench.folder / "train.py").read_text()) == ("", text)


def test_a_finding_that_no_run_reached_is_shown_and_not_written(bench):
    before = contents(bench.holding(train=MENDED, layers="\n    open('a_missing_file')" + GATE_LAYER))

    done = bench.fixgraph("apply", ".")

    assert "+        gate = gate * 2\n" in done.stdout
    assert "not written: no run reached this line" in done.stdout
    assert "its file cannot be imported: FileNotFoundError" in done.stdout
    assert (done.returncode, contents(bench.folder)) == (1, before)


def test_a_finding_that_ran_without_harm_is_cleared(bench):
    bench.holding(train="from layers import Gate\nimport torch\nGate()(torch.ones(4))\n" + MENDED, layers=GATE_LAYER)

    status, report = bench.apply()

    assert (status, report["findings"][0]["status"]) == (0, "cleared")
    assert "# fixgraph: ignore[FG301]" in report["findings"][0]["detail"]


def test_no_verify_writes_only_safe_fixes_and_runs_nothing(tmp_path):
    risky = GATE_LAYER.replace("gate *= 2", "gate *= x")
    write(tmp_path, safe=GATE_LAYER, risky=risky, train="open('ran', 'w')\nloss.backward()\n")

    status, report = report_of("apply", "--no-verify", ".", cwd=tmp_path)

    assert {f["path"]: f["status"] for f in report["findings"]} == {"safe.py": "unverified", "risky.py": "held-back"}
    assert (status, report["written"], report["run"]) == (1, ["safe.py"], None)
    assert "gate = gate * 2" in (tmp_path / "safe.py").read_text()


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("open('data.csv')\n" + BROKEN, ["."], "No such file or directory: 'data.csv'"),
        (BROKEN.replace("10**9", "0"), ["."], "the program ended without a backward pass"),
        ("import time\ntime.sleep(60)\n" + BROKEN, [".", "--timeout", "1"], "a run took more than 1 s"),
        (UNREPEATABLE, ["."], "The likely source is the clock, the system's entropy"),
        (BROKEN, ["missing"], "missing: no such file or folder"),
        (BROKEN, [".", "--python", "missing"], "--python missing: no such interpreter"),
        (BROKEN, [".", "--", "missing"], "missing"),
        ("import torch\n", ["."], "found no training script"),
    ],
    ids=["crash", "no backward", "time-out", "unrepeatable", "no path", "no python", "no command", "no script"],
)
def test_what_stops_the_job_is_said_and_nothing_is_edited(text, arguments, message, bench):
    script = bench.holding(train=text) / "train.py"

    done = bench.fixgraph("apply", *arguments)

    assert message in done.stderr.partition("error: ")[2]
    assert "Nothing to fix" not in done.stdout
    assert (done.returncode, script.read_text()) == (2, text)


def test_an_interpreter_without_torch_is_named(tmp_path):
    venv.create(write(tmp_path, train=BROKEN) / ".venv", symlinks=True)

    done = fixgraph("apply", ".", cwd=tmp_path)

    assert done.returncode == 2
    assert f"error: {tmp_path}/.venv/bin/python has no torch" in done.stderr


def test_a_project_on_the_path_cannot_stand_in_for_fixgraphs_own_packages(tmp_path):
    write(tmp_path, train=MENDED, verifier="raise SystemExit(7)", codemods="raise SystemExit(7)")

    assert fixgraph("check", ".", cwd=tmp_path, PYTHONPATH=str(tmp_path)).returncode == 0
