"""Each test runs on the CPU, and again on a GPU where there is one."""

import pytest
from support import BROKEN, copy_program, report_of

on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])

UNDER_AUTOCAST = """
    import threading

    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    layer = torch.nn.Linear(8, 8).to(device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler(device)
    threads = set()
    for step in range(100):
        with torch.autocast(device):
            hidden = layer(torch.randn(4, 8, device=device)).tanh()
            hidden.register_hook(lambda _: threads.add(threading.get_ident()))
            hidden *= 2
        scaler.scale(hidden.float().square().mean()).backward()
        assert (threading.get_ident() in threads) == (device == "cpu")
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
"""


@on_each_device
def test_autocast_and_backward_on_the_devices_own_thread(device, bench):
    bench.holding(train=UNDER_AUTOCAST)

    status, report = bench.apply("--device", device)

    [finding] = report["findings"]
    assert (status, finding["status"], report["run"]["steps"]) == (0, "verified", 10)
    assert report["run"]["devices"] == ["cpu" if device == "cpu" else "cuda:0"]
    assert [(place["line"], place["text"]) for place in finding["places"]] == [
        (15, "overwritten here"),
        (13, "saved here"),
        (16, "needed here, in step 1"),
    ]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "fixture",
    [
        "cache-keeps-graph/dict-of-tuples",
        "stale-forward/batchnorm-and-dropout",
        "stale-forward/two-heads-under-autocast",
        "saved-tensor-overwritten/residual",
    ],
)
def test_the_gpu_is_the_default(fixture, tmp_path):
    status, report = report_of("apply", ".", cwd=copy_program(fixture, tmp_path / "program"))
    assert (status, report["run"]["devices"]) == (0, ["cuda:0"])
    assert report["findings"][0]["detail"].startswith("on cuda:0")


def test_asking_for_cuda_fails_when_backward_ran_on_the_cpu(bench):
    bench.holding(train=BROKEN)

    status, report = bench.apply("--device", "cuda")
    assert (status, report["errors"]) == (2, ["--device cuda was asked for, but the backward passes ran on cpu"])
    assert (bench.folder / "train.py").read_text() == BROKEN


@on_each_device
def test_a_harness_runs_on_the_gpu_where_there_is_one(device, bench):
    bench.take("libraries/chunk-view-with-a-config")

    status, report = bench.apply(*["--device", "cpu"] * (device == "cpu"))

    assert (status, report["findings"][0]["status"]) == (0, "verified")
    assert report["run"]["devices"] == ["cpu" if device == "cpu" else "cuda:0"]
