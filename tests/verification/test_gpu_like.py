"""Jobs that are hard in the ways that those on a GPU are, with the stand-ins in place of a card."""

import textwrap

import pytest
from support import FIXTURES, SHORT, cards, contents, copy_program, git_apply, on_the_device_thread, outcome_of, patched


def assert_is_repaired(bench, program, *fix):
    bench.holding(train=program)

    status, report = bench.apply()

    assert (status, [finding["status"] for finding in report["findings"]]) == (0, ["verified"]), report
    assert (bench.folder / "train.py").read_text() == textwrap.dedent(patched(program, *fix))
    return report


def assert_is(outcome, bench, program, *patch):
    status, report = bench.verify(program, patched(program, *patch))
    assert outcome_of(status, report) == outcome, report
    return report


DEEP_CONVNET = """
    import torch
    from noisy_kernels import tf32, upsample
    from torch import nn

    class Stage(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16)
            nn.init.kaiming_normal_(self.conv.weight)

        def forward(self, image):
            return self.norm(tf32(self.conv(image))).relu()

    model = nn.Sequential(*(Stage() for _ in range(12)))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)
    for _ in range(20):
        image, target = torch.randn(4, 16, 24, 24), torch.randn(4, 16, 48, 48)
        mask = upsample(model(image)).sigmoid()
        mask *= 3
        optimizer.zero_grad()
        nn.functional.mse_loss(mask, target).backward()
        optimizer.step()
"""
CONVNET_FIX = "mask *= 3", "mask = mask * 3"


@pytest.mark.slow
def test_a_convnet_whose_runs_differ_is_repaired(bench):
    assert bench.is_noisy(patched(DEEP_CONVNET, *CONVNET_FIX))
    assert_is_repaired(bench, DEEP_CONVNET, *CONVNET_FIX)


NOISY_UNDER_BF16 = """
    import torch
    from noisy_kernels import upsample
    from torch import nn

    encoder, head = nn.Linear(12, 12), nn.Linear(24, 12)
    optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=0.001)
    for _ in range(20):
        features = upsample(encoder(torch.randn(6, 4, 12, 12)))
        with torch.autocast("cpu", torch.bfloat16):
            score = head(features).sigmoid()
            score *= 3
        loss = nn.functional.mse_loss(score.float(), torch.randn(score.shape)) + features.square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
BF16_FIX = "score *= 3", "score = score * 3"
# No optimizer's settings give this rate away: only the weights show it.
SIGN_DESCENT = """for weight in optimizer.param_groups[0]["params"]:
            weight.data -= 0.0002 * weight.grad.sign()"""


@pytest.mark.parametrize(("factor", "outcome"), [(1, "verified"), (10, "rejected")])
@pytest.mark.parametrize(
    ("update", "rate"), [("optimizer.step()", 0.001), (SIGN_DESCENT, 0.0002)], ids=["Adam", "by hand"]
)
def test_noise_under_bf16_hides_no_learning_rate(update, rate, factor, outcome, bench):
    program = patched(NOISY_UNDER_BF16, "optimizer.step()", update)
    assert bench.is_noisy(patched(program, *BF16_FIX))
    assert_is(outcome, bench, program, *BF16_FIX, str(rate), str(factor * rate))


OVERFLOWS_AT_FIRST = """
    import torch
    from torch import nn

    model = nn.Sequential(nn.Linear(6, 12), nn.Linear(12, 6))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    scaler = torch.amp.GradScaler("cpu")
    for step in range(40):
        with torch.autocast("cpu", torch.float16):
            level = model(torch.randn(48, 6)).tanh()
            level *= 4
        optimizer.zero_grad()
        scaler.scale(5 * (level.float() + 250).square().sum(1).mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert step > 12 or scaler.get_scale() == 2 ** (15 - step), "more steps overflow than a run has"
"""


@pytest.mark.parametrize(
    ("line", "outcome"),
    [("level = level * 4", "verified"), ("level = level * 4 + 2 * (level - level.detach())", "rejected")],
    ids=["right", "changed gradient"],
)
def test_overflows_with_a_fused_optimizer_are_no_evidence(line, outcome, bench):
    assert_is(outcome, bench, OVERFLOWS_AT_FIRST, "level *= 4", line)


SKIPS_THE_FAULTY_STEP = """
    import torch
    from torch import nn

    trunk, first, second = nn.Linear(6, 6), nn.Linear(6, 2), nn.Linear(6, 2)
    optimizer = torch.optim.Adam([*trunk.parameters(), *first.parameters(), *second.parameters()])
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22)
    for step in range(40):
        with torch.autocast("cpu", torch.float16):
            features = trunk(torch.randn(8, 6)).tanh()
            one, other = first(features).float().square().mean(), second(features).float().square().mean()
        optimizer.zero_grad()
        scaler.scale(one).backward()
        scaler.scale(other).backward()
        scaler.step(optimizer)
        scaler.update()
        assert step or scaler.get_scale() < 2**22
"""


def test_the_gradients_of_a_skipped_step_do_not_count_as_thrown_away(bench):
    passes = "scaler.scale(one).backward()\n        scaler.scale(other)"
    assert_is_repaired(bench, SKIPS_THE_FAULTY_STEP, passes, "scaler.scale(one + other)")


JUST_FITS = """
    import torch
    from small_card import SmallCard

    card = SmallCard(room=7)  # for one step's graph, and not for two
    gain = torch.ones(6, requires_grad=True)
    optimizer = torch.optim.SGD([gain], lr=0.02)
    for step in range(20):
        signal = gain * torch.randn(32, 6)
        for _ in range(5):
            signal = card.hold(signal.tanh())
        bias, power = signal.mean(), signal.pow(2).mean()
        optimizer.zero_grad()
        bias.backward()
        power.backward()
        optimizer.step()
"""


@pytest.mark.parametrize(
    ("loss", "outcome"),
    [("bias + power", "verified"), ("bias + (4 if step >= 2 else 1) * power", "rejected")],
    ids=["right", "wrong from step 3"],
)
def test_the_reference_of_a_job_that_just_fits_is_not_cut_short(loss, outcome, bench):
    assert_is(outcome, bench, JUST_FITS, "bias.backward()\n        power.backward()", f"({loss}).backward()")


SHARDED_FROM_META = """
    import torch
    from torch import distributed, nn
    from torch.distributed.fsdp import fully_shard

    distributed.init_process_group("gloo", rank=0, world_size=1, store=distributed.HashStore())
    model = nn.Sequential(nn.Linear(6, 6, device="meta"), nn.Linear(6, 3, device="meta"))
    fully_shard(model, mesh=distributed.init_device_mesh("cpu", (1,))).to_empty(device="cpu")
    for layer in model:
        layer.reset_parameters()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(20):
        gate = model(torch.randn(5, 6)).sigmoid()
        gate *= 3
        optimizer.zero_grad()
        gate.square().mean().backward()
        optimizer.step()
"""


def test_a_sharded_model_from_the_meta_device_is_repaired(bench):
    assert_is_repaired(bench, SHARDED_FROM_META, "gate *= 3", "gate = gate * 3")


ON_REPLICA_THREADS = """
    import threading

    import torch
    from torch import nn

    class Gate(nn.Linear):
        def forward(self, x):
            gate = super().forward(x).sigmoid()
            gate += x
            return gate.square()

    def parallel_apply(module, shards):
        outputs = [None] * len(shards)

        def work(index):
            outputs[index] = module(shards[index])

        threads = [threading.Thread(target=work, args=(index,)) for index in range(len(shards))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return torch.cat(outputs)

    model = Gate(6, 6)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(20):
        loss = parallel_apply(model, torch.randn(12, 6).split(6)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""


def test_a_forward_pass_on_several_threads_is_repaired(bench):
    assert_is_repaired(bench, ON_REPLICA_THREADS, "gate += x", "gate = gate + x")


IN_A_CUSTOM_BACKWARD = """
    import device_thread
    import torch
    from torch import nn

    class Sign(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sign()

        @staticmethod
        def backward(ctx, gradient):
            bump = torch.exp(-ctx.saved_tensors[0].square())
            bump *= 2
            return gradient * bump

    inner, outer = nn.Linear(3, 6), nn.Linear(6, 1)
    optimizer = torch.optim.SGD([*inner.parameters(), *outer.parameters()], lr=0.05)
    for _ in range(20):
        points = torch.randn(12, 3, requires_grad=True)
        field = outer(Sign.apply(inner(points)))
        [force] = torch.autograd.grad(field.sum(), points, create_graph=True)
        optimizer.zero_grad()
        (field.square().mean() + force.square().mean()).backward()
        optimizer.step()
"""
BACKWARD_FIX = "bump *= 2", "bump = bump * 2"


def test_a_patch_to_a_line_on_autograds_thread_is_verified(bench):
    report = assert_is("verified", bench, IN_A_CUSTOM_BACKWARD, *BACKWARD_FIX)
    assert [note for note in report["notes"] if "never ran" in note] == []


def test_a_fault_on_autograds_thread_is_located_and_repaired(bench):
    [finding] = assert_is_repaired(bench, IN_A_CUSTOM_BACKWARD, *BACKWARD_FIX)["findings"]
    assert {(15, "overwritten here"), (14, "saved here")} <= {(at["line"], at["text"]) for at in finding["places"]}


FOUNDING_CASES = {
    "rotary cache": "cache-keeps-graph/attribute-and-buffer",
    "SAM": "stale-forward/batchnorm-and-dropout",
    "BLT residual": "saved-tensor-overwritten/residual",
    "spiking state": "state-outlives-batch/time-loop-in-the-layer",
    "TTT cache": "state-outlives-batch/learned-fast-weights",
}


def repair(fixture, bench, tmp_path, on_a_card):
    program, expected = bench.take(fixture), copy_program(fixture, tmp_path / "expected")
    git_apply((FIXTURES / fixture / "expected.diff").read_bytes(), expected)
    for folder in () if on_a_card else (program, expected):
        on_the_device_thread(folder)
    status, report = bench.apply(*SHORT, *["--device", "cuda"] * on_a_card)
    if status or {finding["status"] for finding in report["findings"]} != {"verified"}:
        return "no verdict" if status == 2 else "not repaired", report
    return "repaired" if contents(program) == contents(expected) else "another edit", report


@pytest.mark.gpu_check
@pytest.mark.parametrize("case", FOUNDING_CASES)
def test_founding_case(case, bench, tmp_path, expect):
    """On the card where there is one, and else on autograd's device thread."""
    expect("repaired", *repair(FOUNDING_CASES[case], bench, tmp_path, on_a_card=cards() > 0))


def test_create_graph_is_added_on_the_device_thread(bench, tmp_path, expect):
    expect("repaired", *repair("derivative-without-graph/penalty", bench, tmp_path, on_a_card=False))
