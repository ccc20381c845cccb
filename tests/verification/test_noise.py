"""Noise and rounding neither reject a right patch nor hide a wrong one."""

import pytest
from support import SHORT, outcome_of, patched, tolerance_of

NOISY_FORWARD = """
    import os

    import torch
    from torch import nn

    def jitter(x, size=1e-6):
        with torch._C.DisableTorchFunction():
            entropy = torch.Generator().manual_seed(int.from_bytes(os.urandom(4), "big"))
            factor = 1 + size * torch.randn(x.shape, generator=entropy)
        return x * factor

    stages = nn.ModuleList(nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.GELU()) for _ in range(8))
    optimizer = torch.optim.Adam(stages.parameters(), lr=0.01, betas=(0.9, 0.999))
    for step in range(20):
        x = torch.randn(64, 16)
        for stage in stages:
            x = stage(jitter(x))
        y = x.sigmoid()
        y *= 2
        loss = (y - torch.randn(64, 16)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"{loss.item():.9f}")
"""
FIX = "y *= 2", "y = y * 2"


def verify(bench, program, *patch, options=SHORT):
    status, report = bench.verify(program, patched(program, *patch), *options)
    return outcome_of(status, report), report


def test_the_stated_tolerance_is_what_a_noisy_comparison_sees(bench):
    assert bench.is_noisy(patched(NOISY_FORWARD, *FIX))

    outcome, report = verify(bench, NOISY_FORWARD, *FIX)

    assert outcome == "verified", report
    tolerance = tolerance_of(report)
    assert 1e-6 < tolerance < 1e-2
    assert any("would not have shown" in note for note in report["notes"])
    steeper = f"y = y * 2 + {2 * 5 * tolerance} * (y - y.detach())"  # the noise is measured anew, hence the margin
    assert verify(bench, NOISY_FORWARD, "y *= 2", steeper)[0] == "rejected"


@pytest.mark.parametrize(
    "change",
    [("0.9, 0.999", "0.85, 0.999"), ("BatchNorm1d(16)", "BatchNorm1d(16, momentum=0.11)"), ("{loss.", "{1.02 * loss.")],
    ids=["optimizer", "buffer", "log"],
)
def test_noise_hides_no_change_beside_the_gradients(change, bench):
    assert bench.is_noisy(patched(NOISY_FORWARD, *FIX))
    assert verify(bench, NOISY_FORWARD, *FIX, *change)[0] == "rejected"


def test_too_much_noise_is_no_verdict(bench):
    program = patched(NOISY_FORWARD, "size=1e-6", "size=0.02")
    assert bench.is_noisy(patched(program, *FIX))

    outcome, report = verify(bench, program, *FIX)

    assert outcome == "no verdict"
    assert "between two runs of the same program" in report["errors"][0]


def test_a_patch_is_not_blamed_for_noise_that_happened_to_start_small(bench):
    """In step 1 the reference's runs are close, and the patched run is far off. Later steps show that any may be."""
    program = patched(NOISY_FORWARD, "loss.backward()", "jitter(loss, 0.5 if step else 0.005).backward()")
    assert bench.is_noisy(patched(program, *FIX))

    outcome, report = verify(bench, program, *FIX, "jitter(loss", "jitter(1.5 * loss")

    assert outcome == "no verdict"
    assert "between two runs of the same program" in report["errors"][0]


@pytest.mark.slow
def test_noise_before_a_late_fault_does_not_add_up(bench):
    program = patched(
        NOISY_FORWARD, "range(20)", "range(60)", "size=1e-6", "size=1e-5", "y *= 2", "if step > 40: y *= 2"
    )
    assert bench.is_noisy(program)

    outcome, report = verify(bench, program, *FIX, options=("--steps", 4, "--until-failure"))

    assert (outcome, report["run"]["steps"]) == ("verified", 45), report
    assert tolerance_of(report) < 3e-2
    assert any("could not be compared across steps 5 to 38" in note for note in report["notes"])


@pytest.mark.parametrize(("when", "wanted"), [("step == 12", "failed enough"), ("step in (12, 27)", "rejected")])
@pytest.mark.slow
def test_lockstep_hides_no_edit_in_the_steps_that_it_skips(when, wanted, bench):
    program = patched(NOISY_FORWARD, "range(20)", "range(40)", "y *= 2", "if step > 25: y *= 2")
    assert bench.is_noisy(program)
    seldom = "optimizer.step()", f"if {when}:\n            stages[0].zero_grad()\n        optimizer.step()"

    outcome, report = verify(bench, program, *FIX, *seldom, options=("--steps", 4, "--until-failure"))

    assert outcome == wanted, report


NOISY_SAM = """
    import torch
    from noisy_kernels import reordered, tf32
    from torch import nn

    first, second = nn.Linear(32, 64), nn.Linear(64, 4)
    weights = [*first.parameters(), *second.parameters()]
    optimizer = torch.optim.Adam(weights, lr=0.01)

    def model(x):
        return second(tf32(reordered(first(x).tanh())))

    for step in range(20):
        x, y = torch.randn(512, 32), torch.randn(512, 4)
        out = model(x)
        nn.functional.mse_loss(out, y).backward()
        with torch.no_grad():
            climbs = [0.5 * weight.grad for weight in weights]
            for weight, climb in zip(weights, climbs):
                weight += climb
        optimizer.zero_grad()
        (out - y).square().mean().backward()
        with torch.no_grad():
            for weight, climb in zip(weights, climbs):
                weight -= climb
        optimizer.step()
        optimizer.zero_grad()
"""


def test_weights_that_are_moved_by_hand_stay_in_lockstep(bench):
    fix = "(out - y)", "(model(x) - y)"
    assert bench.is_noisy(patched(NOISY_SAM, *fix))
    assert verify(bench, NOISY_SAM, *fix)[0] == "verified"
    assert verify(bench, NOISY_SAM, *fix, "0.5 * weight", "0.55 * weight")[0] == "rejected"


WITH_A_CLOSURE = """
    import noisy_gradients
    import torch
    from torch import nn

    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    optimizer = torch.optim.OPTIMIZER

    def accumulate(x):
        y = model(x).sigmoid()
        y *= 2
        loss = (y - x[:, :2]).square().mean()
        loss.backward()
        return loss

    for step in range(20):
        first, second = torch.randn(2, 32, 8)
        optimizer.zero_grad()
        accumulate(first)
        optimizer.step(closure=lambda: accumulate(second))
"""


@pytest.mark.parametrize("optimizer", ["Adam(model.parameters(), 0.01)", "LBFGS(model.parameters(), 0.01, 3)"])
def test_a_step_with_a_closure_stays_in_lockstep(optimizer, bench):
    """Lightning accumulates gradients like this."""
    program = patched(WITH_A_CLOSURE, "OPTIMIZER", optimizer)
    assert bench.is_noisy(patched(program, *FIX))
    outcome, report = verify(bench, program, *FIX)
    assert (outcome, tolerance_of(report) < 0.01) == ("verified", True), report


UNDER_BF16 = """
    import copy

    import noisy_gradients
    import torch
    from torch import nn

    trunk, decoder = nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32)), nn.Linear(32, 32)
    average = copy.deepcopy(trunk).requires_grad_(False)
    optimizer = torch.optim.Adam([*trunk.parameters(), *decoder.parameters()], lr=0.001)
    for step in range(20):
        x = torch.randn(32, 32)
        with torch.autocast("cpu", torch.bfloat16):
            y = trunk(x).sigmoid()
            y *= 1 + y.detach()
            loss = (y - x).square().mean() + 0.002 * (decoder(y.detach()) - x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for slow, fast in zip(average.parameters(), trunk.parameters()):
            slow.data.lerp_(fast.data, 0.01)
"""
ROUNDS_OTHERWISE = "y *= 1 + y.detach()", "y = y + y * y.detach()"


def test_a_gradient_that_is_only_rounding_rejects_no_patch(bench):
    """The bias before the norm has one."""
    assert bench.is_noisy(patched(UNDER_BF16, *ROUNDS_OTHERWISE))
    outcome, report = verify(bench, UNDER_BF16, *ROUNDS_OTHERWISE)
    assert (outcome, tolerance_of(report)) == ("verified", 0.032), report


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (("+ 0.002", "- 0.002"), "the gradient of `decoder."),
        (("0.01)", "0.02)"), "the update of `average."),
        (("slow.data.lerp_", "slow.data.lerp"), "is not updated"),
    ],
    ids=["small loss", "moving average", "frozen average"],
)
def test_bf16_hides_no_change_to_weights_that_move_little(change, difference, bench):
    assert bench.is_noisy(patched(UNDER_BF16, *ROUNDS_OTHERWISE))
    outcome, report = verify(bench, UNDER_BF16, *ROUNDS_OTHERWISE, *change)
    assert outcome == "rejected"
    assert difference in str(report["verdict"])
