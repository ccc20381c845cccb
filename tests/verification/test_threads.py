"""Code on other threads is located and repaired like any other."""

import textwrap

import pytest
from support import SHORT, patched

CACHE_ON_A_POOL = """
    from concurrent.futures import ThreadPoolExecutor

    import torch
    from torch import nn

    class Tracking(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            centred = y - self.mean
            self.mean = 0.9 * self.mean + 0.1 * y.mean(0)
            return centred

    replicas = nn.ModuleList(Tracking(4, 4) for _ in range(2))
    for replica in replicas:
        replica.mean = torch.zeros(4)
    optimizer = torch.optim.SGD(replicas.parameters(), lr=0.1)
    pool = ThreadPoolExecutor(2)
    for step in range(20):
        outputs = pool.map(nn.Module.__call__, replicas, torch.randn(2, 8, 4))
        optimizer.zero_grad()
        torch.cat(list(outputs)).square().mean().backward()
        optimizer.step()
"""


def test_an_old_graph_on_a_lasting_pool_gets_the_edit_that_it_gets_on_one_thread(bench):
    diffs = []
    for program in CACHE_ON_A_POOL, patched(CACHE_ON_A_POOL, "pool.map", "map"):
        bench.holding(train=program)
        status, report = bench.apply(*SHORT)
        assert (status, report["findings"][0]["status"]) == (0, "verified"), report
        diffs.append(report["diff"])
    assert diffs[0] == diffs[1]


IN_A_HOOK = """
    import device_thread
    import torch

    def damp(gradient):
        factor = gradient.square().neg().exp()
        factor /= 2
        return gradient * factor

    layer = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    for step in range(20):
        x = torch.randn(3, 4, requires_grad=True)
        y = layer(x).tanh()
        y.register_hook(damp)
        [slope] = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        optimizer.zero_grad()
        slope.square().mean().backward()
        optimizer.step()
"""
TRAINING_ON_A_THREAD = """
    import threading

    import torch

    def train():
        layer = torch.nn.Linear(4, 4)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
        for step in range(20):
            factor = layer(torch.randn(3, 4)).exp()
            factor /= 2
            optimizer.zero_grad()
            factor.mean().backward()
            optimizer.step()

    (thread := threading.Thread(target=train)).start()
    thread.join()
"""


@pytest.mark.parametrize("program", [IN_A_HOOK, TRAINING_ON_A_THREAD], ids=["hook", "whole loop"])
def test_a_write_on_another_thread_is_repaired(program, bench):
    script = bench.holding(train=program) / "train.py"

    status, report = bench.apply(*SHORT)

    assert status == 0, report
    assert script.read_text() == textwrap.dedent(patched(program, "factor /= 2", "factor = factor / 2"))
