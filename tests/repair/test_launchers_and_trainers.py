"""Real jobs, unchanged: each trains a faulty model in its own way, with the real library or launcher."""

import shutil
import socket

import psutil
import pytest
from support import FIXTURES, contents, report_of

JOBS = FIXTURES / "jobs"
FIXES = {
    "in_place": ("h += ", "h = h + "),
    "in_place_on_rank_1": ("h *= ", "h = h * "),
    "cached": ("rates.exp()", "rates.exp().detach()"),
}
TORCHRUN = "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} distributed.py"


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(JOBS, tmp_path / "project", ignore=shutil.ignore_patterns("models"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def apply(project, model, command, *options):
    shutil.copy(JOBS / "models" / f"{model}.py", project / "model.py")
    words = command.format(port=free_port()).split()
    return report_of("apply", ".", "--timeout", 240, *options, "--", *words, cwd=project, GLOO_SOCKET_IFNAME="lo")


def repaired(project, model, command, *options):
    """The report, once it is known that the model got its fix, and that nothing else changed or was left running."""
    before = contents(project)

    status, report = apply(project, model, command, *options)

    assert (status, [finding["status"] for finding in report["findings"]]) == (0, ["verified"]), report
    after = contents(project)
    [fixed] = [after.pop(path).decode() for path in set(after) - set(before)]
    assert fixed == (JOBS / "models" / f"{model}.py").read_text().replace(*FIXES[model])
    assert after == before
    assert [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(project)] == []
    assert report["run"]["steps"] == 10
    return report


def evidence(report, check):
    return next(found["evidence"] for found in report["findings"][0]["checks"] if found["name"] == check)


@pytest.mark.parametrize(
    ("model", "command"),
    [
        ("in_place", "python endless_with_workers.py"),
        ("in_place", "python -m by_hand"),
        pytest.param("cached", "sh launch.sh", marks=pytest.mark.slow),
        pytest.param("in_place", "pytest -q test_training.py", marks=pytest.mark.slow),
        ("cached", "python with_lightning.py"),
        pytest.param("in_place", "python with_trainer.py", marks=pytest.mark.slow),
        pytest.param("in_place", "accelerate launch --cpu with_accelerate.py", marks=pytest.mark.slow),
    ],
)
def test_one_process(model, command, project):
    assert repaired(project, model, command)["run"]["ranks"] == 1


def test_accumulation_and_skipped_steps_do_not_shorten_the_window(project):
    assert repaired(project, "cached", "python accumulation_with_scaler.py")["run"]["backward_passes"] > 3 * 10


def test_reentrant_checkpointing(project):
    assert "also with checkpointing" in evidence(
        repaired(project, "in_place", "python checkpointed.py reentrant"), "runs"
    )


def test_a_write_that_checkpointing_turns_into_wrong_gradients(project):
    report = repaired(project, "in_place", "python checkpointed.py non-reentrant")
    assert "checkpointing hides the error, and the gradient of" in evidence(report, "reproduced")


@pytest.mark.slow
def test_torch_compile(project):
    report = repaired(project, "cached", "python compiled.py aot_eager")
    assert "also with torch.compile" in evidence(report, "runs")
    assert any("the numbers come from eager runs" in note for note in report["notes"])


def is_replayed_on_two_ranks(report):
    on_both = "on each of 2 ranks" in evidence(report, "runs")
    return on_both and evidence(report, "replay").endswith("in 10 updates, to within 5e-07")


@pytest.mark.slow
def test_fsdp2_under_torchrun(project):
    assert is_replayed_on_two_ranks(repaired(project, "in_place", f"{TORCHRUN} --fsdp"))


@pytest.mark.slow
def test_a_fault_on_one_of_two_ddp_agents_with_a_shared_trace_folder(project, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    report = repaired(
        project, "in_place_on_rank_1", "sh two_agents.sh {port}", "--allow-network", "--trace-dir", shared
    )
    assert (report["run"]["ranks"], list(shared.iterdir())) == (2, [])
    assert is_replayed_on_two_ranks(report)


def test_one_rank_that_fails_ends_the_run(project):
    shutil.copy(JOBS / "models" / "in_place.py", project / "model.py")
    (project / "model.py").write_text((project / "model.py").read_text().replace(*FIXES["in_place"]))
    command = f"{TORCHRUN.format(port=free_port())} --lose-rank 1".split()

    status, report = report_of("apply", ".", "--", *command, cwd=project, GLOO_SOCKET_IFNAME="lo")

    assert status == 2
    assert "not because of a graph fault" in report["errors"][0]
    assert "this rank cannot read its shard" in report["errors"][0]
