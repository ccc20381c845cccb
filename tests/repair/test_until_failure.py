"""Faults that come after the window."""

from support import MENDED, write

UNFREEZES_IN_EPOCH_2 = """\
import torch

trunk, head = torch.nn.Linear(4, 4).requires_grad_(False), torch.nn.Linear(4, 1)
for epoch in range(1, 10**6):
    trunk.requires_grad_(epoch > 1)
    for batch in range(40):
        hidden = trunk(torch.randn(3, 4)).sigmoid()
        hidden -= 0.5
        head(hidden).square().mean().backward()
        for weight in (*trunk.parameters(), *head.parameters()):
            if weight.grad is not None:
                weight.data -= 0.1 * weight.grad
            weight.grad = None
    with torch.no_grad():
        print(head(trunk(torch.ones(1, 4))).item())
    if epoch == 3:
        break
"""
REPAIRED = UNFREEZES_IN_EPOCH_2.replace("hidden -= ", "hidden = hidden - ")
UNFREEZES_A_CONSTANT = """\
import torch
from torch import nn


class Wave(nn.Module):
    def __init__(self):
        super().__init__()
        self.rates = nn.Parameter(torch.linspace(0, 1, 4), requires_grad=False)
        self.table = None
        self.head = nn.Linear(4, 1)

    def forward(self, x):
        if self.table is None:
            self.table = self.rates.exp()
        return self.head(x * self.table)


model = Wave()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for epoch in range(1, 4):
    if epoch == 2:
        model.requires_grad_(True)
    model.table = None
    for batch in range(20):
        optimizer.zero_grad()
        model(torch.randn(3, 4)).square().mean().backward()
        optimizer.step()
"""


def test_a_crash_after_an_unfreeze_is_offered_and_then_reached(bench):
    bench.holding(train=UNFREEZES_IN_EPOCH_2)

    status, report = bench.apply()
    assert (status, report["written"]) == (0, [])
    assert any("--until-failure" in note for note in report["notes"])

    status, report = bench.apply("--until-failure")
    assert (status, (bench.folder / "train.py").read_text()) == (0, REPAIRED)
    assert "failed in step 41 before" in report["findings"][0]["detail"]


def test_a_constant_that_is_unfrozen_with_its_network_in_epoch_2(bench):
    bench.holding(train=UNFREEZES_A_CONSTANT)

    status, report = bench.apply("--until-failure")

    assert (status, (bench.folder / "train.py").read_text()) == (
        0,
        UNFREEZES_A_CONSTANT.replace("exp()", "exp().detach()"),
    )
    assert "`model.rates` was declared with requires_grad=False" in report["findings"][0]["notes"][0]


def test_verify_rejects_a_wrong_patch_to_a_late_crash(bench):
    write(bench.clear() / "old", train=UNFREEZES_IN_EPOCH_2)
    write(bench.folder / "new", train=UNFREEZES_IN_EPOCH_2.replace("hidden -= ", "hidden = hidden.detach() - "))

    status, report = bench.report_of("verify", "new", "--against", "old", "--until-failure")

    failed = {check["name"]: check["evidence"] for check in report["verdict"]["checks"] if check["outcome"] == "failed"}
    assert status == 1
    assert failed["replay"].startswith("`trunk.weight` gets no gradient in step 41")


def test_the_time_out_bounds_the_search_in_an_endless_program(bench):
    bench.holding(train=MENDED)
    bench.apply()  # so that torch's import does not count against the time-out

    status, report = bench.apply("--until-failure", "--timeout", 3)

    assert (status, report["run"]["steps"] > 10) == (0, True)
    assert any(note.startswith("the time ran out after") for note in report["notes"])
