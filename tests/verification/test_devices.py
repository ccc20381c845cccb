"""What only a card can show. A test that also makes sense on the CPU runs there too."""

import json

import pytest
from support import BROKEN, outcome_of, patched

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
@pytest.mark.parametrize("fixture", ["cache-keeps-graph/dict-of-tuples", "stale-forward/two-heads-under-autocast"])
def test_the_gpu_is_the_default(fixture, bench):
    bench.take(fixture)

    status, report = bench.apply()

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


WITH_WORKERS_AND_DROPOUT = """
    import torch
    from torch import nn

    model = nn.Sequential(nn.Linear(8, 64), nn.Sigmoid(), nn.Dropout(0.3, inplace=True), nn.Linear(64, 1)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    rows = torch.utils.data.TensorDataset(torch.randn(256, 8))
    for [x] in torch.utils.data.DataLoader(rows, 16, shuffle=True, num_workers=2, pin_memory=True):
        optimizer.zero_grad()
        model(x.cuda(non_blocking=True)).square().mean().backward()
        optimizer.step()
"""


@pytest.mark.gpu
def test_data_workers_and_dropout_out_of_place(bench):
    """A worker is forked after CUDA has started, and only dropout out of place has a fused kernel."""
    bench.holding(train=WITH_WORKERS_AND_DROPOUT)

    status, report = bench.apply()

    assert (status, report["run"]["devices"]) == (0, ["cuda:0"]), report
    assert "nn.Dropout(0.3), " in (bench.folder / "train.py").read_text()


TUNED_CONVNET = """
    import torch
    from torch import nn

    torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = True, False
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    blocks = [nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()) for _ in range(8)]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(32 * 32 * 32, 10)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    while True:
        images, labels = torch.randn(32, 32, 32, 32).cuda(), torch.randint(10, (32,)).cuda()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
"""


@pytest.mark.gpu
def test_probed_runs_are_identical_despite_benchmark_and_tf32(bench):
    bench.holding(train=TUNED_CONVNET)
    first, second = (bench.probed_gradients(steps=5) for _ in range(2))
    assert all(first) and first == second


COUNTS_ITS_WAITS = """
    import warnings

    import torch
    from torch import nn

    def waits(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            result = function()
            torch.cuda.set_sync_debug_mode("default")
        return result, [f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)]

    def forward():
        hidden = model(torch.randn(16, 8, device="cuda")).tanh()
        hidden *= 2
        return hidden.square().mean()

    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 8)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    assert waits(torch.ones((), device="cuda").item)[1], "a wait goes unnoticed"
    while True:
        loss, places = waits(forward)
        assert not places, f"the forward pass waited for the device at {places}"
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""


@pytest.mark.gpu
def test_a_probed_forward_pass_never_waits_for_the_device(bench):
    bench.holding(train=COUNTS_ITS_WAITS)

    status, report = bench.apply()

    assert (status, [finding["status"] for finding in report["findings"]]) == (0, ["verified"]), report


ON_TWO_CARDS = """
    import torch
    from torch import nn

    class Gate(nn.Linear):
        def forward(self, x):
            assert len(x) == 8, "each card gets half of the batch"
            gate = super().forward(x).sigmoid()
            gate *= x
            return gate

    model = nn.DataParallel(Gate(8, 8).cuda(), device_ids=[0, 1])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    while True:
        optimizer.zero_grad()
        model(torch.randn(16, 8)).square().mean().backward()
        optimizer.step()
"""


@pytest.mark.gpu(cards=2)
def test_a_fault_under_data_parallel_is_repaired(bench):
    bench.holding(train=ON_TWO_CARDS)

    status, report = bench.apply()

    assert status == 0, report
    assert [(finding["status"], finding["line"]) for finding in report["findings"]] == [("verified", 9)]


PENALTY_THROUGH_AN_LSTM = """
    import torch

    lstm = torch.nn.LSTM(4, 4).to(DEVICE)
    optimizer = torch.optim.SGD(lstm.parameters(), lr=0.1)
    while True:
        x = torch.randn(3, 2, 4, device=DEVICE, requires_grad=True)
        score = lstm(x)[0].sum()
        [slope] = torch.autograd.grad(score, x, retain_graph=True)
        optimizer.zero_grad()
        (score + slope.square().sum()).backward()
        optimizer.step()
"""


@on_each_device
def test_create_graph_through_an_lstm_holds_only_on_the_cpu(device, bench):
    before = PENALTY_THROUGH_AN_LSTM.replace("DEVICE", repr(device))

    status, report = bench.verify(before, patched(before, "retain_graph", "create_graph"))

    if device == "cpu":
        assert outcome_of(status, report) == "verified", report
    else:  # cuDNN's RNNs have no double backward
        assert status != 0 and "cudnn" in json.dumps(report).lower(), report
