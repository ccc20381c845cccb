"""Where a run on the CPU cannot speak for one on a GPU, the report says why, and only then."""

import pytest
from support import SHORT, patched

PENALTY = """
    import torch
    from torch import nn

    device = "cuda" if torch.cuda.is_available() else "cpu"
    critic = nn.GRU(4, 4)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(0)
        critic.cuda()
    optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
    for step in range(20):
        x = torch.randn(5, 3, 4, device=device, requires_grad=True)
        if True:
            score = critic(x)[0]
        [slope] = torch.autograd.grad(score.sum(), x)
        optimizer.zero_grad()
        (score.mean() + slope.square().mean()).backward()
        optimizer.step()
"""
DENSE = "nn.GRU(4, 4)", "nn.Sequential(nn.Linear(4, 4), nn.Tanh())"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ((), "the derivative at train.py:15 cannot be trained through: the RNN at train.py:14 would run in cuDNN"),
        (("if True", "with torch.backends.cudnn.flags(enabled=False)"), ""),
        (DENSE, ""),
        (
            ("nn.GRU(4, 4)", "nn.MultiheadAttention(4, 2, 0.1)", "critic(x)", "critic(x, x, x, need_weights=False)"),
            "the attention at train.py:14 would run in a fused kernel",
        ),
        ((*DENSE, "if True", 'with torch.autocast("cuda")'), "the autocast at train.py:13 acts only on a GPU"),
        (
            (*DENSE, "critic(x)[0]", "fused(x) if x.is_cuda else critic(x)"),
            "only runs on a GPU was not run: train.py:14",
        ),
    ],
    ids=["RNN", "RNN without cuDNN", "only moved to the device", "attention", "autocast", "branch"],
)
def test_the_reason(changes, reason, bench):
    program = patched(PENALTY, *changes)

    status, report = bench.verify(
        program, patched(program, "sum(), x)", "sum(), x, create_graph=True)"), *SHORT, "--device", "cpu"
    )

    assert (status, report["verdict"]["verified"]) == (0, True), report
    assert [reason in note for note in report["notes"] if "GPU" in note] == [True] * bool(reason)
