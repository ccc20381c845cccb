"""The probe saves memory and time where it can, and loses no evidence by it."""

import pytest
from support import SHORT, outcome_of, patched, write

from verifier.plan import Plan
from verifier.run.runner import Runner

CHECKPOINTED = """
    import torch
    from small_card import SmallCard
    from torch.utils.checkpoint import checkpoint

    card = SmallCard(room=7)
    gain = torch.ones(6, requires_grad=True)
    optimizer = torch.optim.SGD([gain], lr=0.02)

    def block(x):
        for _ in range(3):
            x = card.hold(x.tanh())
        return x + 0.5

    for step in range(20):
        x = gain * torch.randn(32, 6)
        for _ in range(5):
            x = checkpoint(block, x, use_reentrant=False)
        y = x.exp()
        y += 1
        optimizer.zero_grad()
        y.square().mean().backward()
        optimizer.step()
"""


@pytest.mark.parametrize(("line", "outcome"), [("y = y + 1", "verified"), ("y.data += 1", "rejected")])
def test_a_job_that_fits_its_card_only_with_checkpointing_is_judged(line, outcome, bench):
    assert outcome_of(*bench.verify(CHECKPOINTED, patched(CHECKPOINTED, "y += 1", line), *SHORT)) == outcome


SHORT_OF_MEMORY = """
    import torch

    gain = torch.ones(6, requires_grad=True)
    optimizer = torch.optim.SGD([gain], lr=0.02)
    for step in range(20):
        y = (gain * torch.randn(32, 6)).exp()
        y += 1
        if y._version and step == LAST:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        optimizer.zero_grad()
        y.mean().backward()
        optimizer.step()
"""


@pytest.mark.parametrize(("last", "status"), [(2, 1), (5, 0)])
def test_a_reference_that_ends_early_is_never_silent(last, status, bench):
    program = patched(SHORT_OF_MEMORY, "LAST", str(last))
    bench.holding(train=patched(program, "y += 1", "y = y + 1"))
    write(bench.folder / "old", train=program)

    done = bench.fixgraph("verify", ".", "--against", "old")

    assert done.returncode == status
    assert "ran out of memory" in done.stdout


LATE = """
    import torch

    layer = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    for step in range(60):
        y = layer(torch.randn(3, 4)).sigmoid()
        if step == 20:
            print("modes:", torch._C._len_torch_function_stack())
            kept = layer(torch.ones(4)).exp().sum()
        if step >= 40:
            y *= 2
        optimizer.zero_grad()
        y.mean().backward()
        optimizer.step()
"""


def test_steps_that_are_not_recorded_are_not_watched(bench):
    bench.holding(train=LATE)
    run = Runner(bench.sandbox).run(Plan(4).covering(41, 3), "")
    assert (run.lead.failure.step, run.output) == (41, "modes: 0")


@pytest.mark.parametrize(
    ("changes", "lines"),
    [((), {7, 12}), (("y *= 2", "y.chunk(2)[0].mul_(2)"), {12}), (("y *= 2", "y = y + kept"), {10})],
    ids=["write", "view", "graph from a light step"],
)
def test_a_late_fault_is_located(changes, lines, bench):
    bench.holding(train=patched(LATE, *changes))

    _, report = bench.apply("--steps", 4, "--until-failure")

    [finding] = report["findings"]
    assert lines <= {place["line"] for place in finding["places"]}, report


def test_an_edit_that_runs_only_in_a_light_step_is_still_watched(bench):
    program = patched(
        LATE, "print(", "total = alias = torch.ones(2)\n            total += 1\n            print(alias.sum(), "
    )
    status, report = bench.verify(
        program,
        patched(program, "y *= 2", "y = y * 2", "total += 1", "total = total + 1"),
        "--steps",
        4,
        "--until-failure",
    )
    assert outcome_of(status, report) == "failed same effect"


def test_a_patch_that_is_wrong_only_in_a_light_step_is_rejected(bench):
    wrong = patched(LATE, "y *= 2", "y = y * 2", "y.mean()", "(y * (1 + (step == 25))).mean()")
    assert outcome_of(*bench.verify(LATE, wrong, "--steps", 4, "--until-failure")) == "rejected"


COUNTING_WAITS = """
    import sys

    import torch
    from torch import nn

    WAITS = {"item", "tolist", "cpu", "numpy", "equal", "nonzero"}

    def waits_in(function):
        found = []
        sys.setprofile(lambda _, event, called: event == "c_call" and found.append(called.__name__))
        result = function()
        sys.setprofile(None)
        return result, WAITS.intersection(found)

    def forward():
        hidden = model(torch.randn(16, 8)).tanh()
        hidden *= 2
        return hidden.square().mean()

    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    while True:
        loss, waits = waits_in(forward)
        assert not waits, waits
        optimizer.zero_grad()
        loss.backward()
        assert waits_in(optimizer.step)[1], "the probe's reads go unnoticed"
"""


def test_the_probe_reads_nothing_from_the_device_during_a_forward_pass(bench):
    bench.holding(train=COUNTING_WAITS)
    status, report = bench.apply(*SHORT)
    assert (status, report["findings"][0]["status"]) == (0, "verified"), report


ACCUMULATING = """
    import torch

    weight = torch.ones(4, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=1e-9), torch.amp.GradScaler("cpu")
    while True:
        for _ in range(32):
            scaler.scale((weight.half() * 1000).float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
"""


def test_skipped_steps_do_not_use_up_the_passes_of_a_run(bench):
    bench.holding(train=ACCUMULATING)
    trace = Runner(bench.sandbox).run(Plan(1), "").lead
    assert (trace.steps, len(trace.finished)) == (1, 11 * 32)
