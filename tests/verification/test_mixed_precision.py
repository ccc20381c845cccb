"""Right and wrong patches to ordinary jobs: on the card where there is one, and else on the stand-ins."""

import pytest
from support import FIXTURES, cards, outcome_of, patched

FAULT, FIX = "x += update", "x = x + update"
PATCHES = {
    "right patch": ("verified", FAULT, FIX),
    # The forward pass stays the same to the last bit.
    "changed gradient": ("rejected", FAULT, f"{FIX} + (update - update.detach()) / 2"),
    "tenfold learning rate": ("rejected", FAULT, FIX, "lr=0.001", "lr=0.01"),
}


@pytest.mark.slow
@pytest.mark.gpu_check
@pytest.mark.parametrize("patch", PATCHES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("model", ["convnet", "transformer"])
def test_mixed_precision(model, dtype, patch, bench, expect):
    program = patched((FIXTURES / "mixed-precision" / f"{model}.py").read_text(), "bfloat16", dtype)
    expected, *changes = PATCHES[patch]
    # On a card, the probe may rightly make the kernels deterministic.
    assert cards() or bench.is_noisy(patched(program, FAULT, FIX))

    status, report = bench.verify(program, patched(program, *changes))

    expect(expected, outcome_of(status, report), report)
