"""The compared runs have the same seeds and deterministic kernels, whatever the program asks for."""

import pytest
from support import SHORT, outcome_of, patched

PROGRAM = """
    import datetime, os, random, time

    import numpy
    import torch
    from torch import nn

    SETTINGS
    layer = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    for step in range(20):
        x = torch.randn(3, 4) + random.random() + numpy.random.rand()
        y = layer(x).sigmoid()
        y *= 2
        optimizer.zero_grad()
        y.square().mean().backward()
        optimizer.step()
"""
FIX = "y *= 2", "y = y * 2"


def verify(bench, settings, *patch, changed=()):
    program = patched(PROGRAM, "SETTINGS", settings, *changed)
    status, report = bench.verify(program, patched(program, *FIX, *patch), *SHORT)
    return outcome_of(status, report), report


EVERY_GENERATOR = """seed = time.time_ns() % 2**31
    print("seed", seed)
    torch.manual_seed(seed), torch.cuda.manual_seed_all(seed), numpy.random.seed(os.getpid())
    random.seed(datetime.datetime.now().timestamp())
    own, numpys = torch.Generator().manual_seed(seed + 1), [numpy.random.default_rng(seed=seed)]
    numpys += [numpy.random.RandomState(seed), numpy.random.Generator(numpy.random.PCG64([1, seed]))]"""


def test_seeds_from_the_clock_and_the_process_id_are_made_the_same(bench):
    drawing = "torch.randn(3, 4)", "torch.randn(3, 4) * torch.rand(4, generator=own) + sum(g.random() for g in numpys)"
    assert bench.is_noisy(patched(PROGRAM, "SETTINGS", EVERY_GENERATOR, *drawing, *FIX))

    outcome, report = verify(bench, EVERY_GENERATOR, changed=drawing)

    assert outcome == "verified", report
    assert not any("would not have shown" in note for note in report["notes"])


def test_a_random_state_is_still_one_to_the_program(bench):
    settings = """import pickle
    kind = numpy.random.RandomState
    copied = pickle.loads(pickle.dumps(kind(0)))
    assert isinstance(copied, kind) and not isinstance(copied, type("Own", (kind,), {})) and not isinstance(0, kind)
    assert copied.randint(1000) == 684 and pickle.loads(pickle.dumps(kind)) is kind"""
    bench.holding(train=patched(PROGRAM, "SETTINGS", settings, *FIX))
    assert len(bench.probed_gradients(steps=2)) == 2


def test_a_seed_in_whole_seconds_is_made_the_same_in_a_repair(bench):
    bench.holding(train=patched(PROGRAM, "SETTINGS", "time.sleep(0.5); torch.manual_seed(int(time.time()))"))
    status, report = bench.apply(*SHORT)
    assert (status, report["findings"][0]["status"]) == (0, "verified"), report


def test_a_patch_that_changes_a_seed_is_rejected_beside_one_from_the_clock(bench):
    settings = "seed = 1; random.seed(time.time())\n    torch.manual_seed(seed + 0 * len([seed]))"
    assert verify(bench, settings + "; del seed", "seed = 1", "seed = 2")[0] == "rejected"


FAST = """torch.backends.cudnn.benchmark = True; torch.set_float32_matmul_precision("high")
    torch.use_deterministic_algorithms(False)

    def are_its_own():
        flags = torch.backends.cudnn
        fast = [flags.benchmark, flags.allow_tf32, torch.backends.cuda.matmul.allow_tf32, not flags.deterministic]
        assert set(fast) == {not torch.are_deterministic_algorithms_enabled()}
        return all(fast)
"""


def test_a_patch_has_to_run_with_the_programs_own_kernel_settings_too(bench):
    outcome, report = verify(bench, FAST, "y = y * 2", "y = y * 2 + 0 * are_its_own()")
    assert outcome == "verified"
    assert "also with its own kernel settings" in str(report["verdict"])

    outcome, report = verify(bench, FAST, "y = y * 2", "y = y * 2; assert not are_its_own()")
    assert outcome == "failed runs"
    assert "with its own kernel settings, the patched program" in str(report["verdict"])


@pytest.mark.parametrize(
    "lowering", ['torch.set_float32_matmul_precision("medium")', 'torch.backends.fp32_precision = "tf32"']
)
def test_a_patch_that_lowers_the_precision_is_rejected(lowering, bench):
    outcome, report = verify(bench, "pass", "pass", lowering)
    assert outcome == "rejected"
    assert "bits of a float32 matmul" in str(report["verdict"])


@pytest.mark.parametrize("instead", ["pass", "torch.backends.cudnn.allow_tf32 = True"])
def test_a_patch_that_lets_convolutions_use_tf32_is_rejected(instead, bench):
    exact = "torch.backends.cudnn.allow_tf32 = False"
    outcome, report = verify(bench, exact, exact, instead)
    assert outcome == "rejected"
    assert "bits of a float32 convolution" in str(report["verdict"])


ATTENDING = """
    import torch

    weight = torch.randn(1, 2, 4, 8, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    strict = []

    def note(*_):
        strict.append(not torch.is_deterministic_algorithms_warn_only_enabled())

    for step in range(20):
        query = weight * 2
        mixed = torch.nn.functional.scaled_dot_product_attention(query, query, query)
        mixed.grad_fn.register_hook(note), query.grad_fn.register_hook(note)
        mixed.sum().backward()
        assert strict[-2:] == [True, False], strict
        optimizer.step()
"""


def test_only_fused_attention_runs_in_strict_mode(bench):
    bench.holding(train=ATTENDING)
    assert len(bench.probed_gradients(steps=2)) == 2
