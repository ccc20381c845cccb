"""The released rotary-embedding-torch 0.5.2, whose cache keeps a graph once the model is unfrozen."""

import importlib.metadata
import shutil
import subprocess
import sys

import pytest
from support import contents, git_apply

TRAIN = """
    import torch
    from torch import nn

    from rotary_embedding_torch import RotaryEmbedding


    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv = nn.Linear(16, 48)
            self.rotary = RotaryEmbedding(dim=8)

        def forward(self, x):
            q, k, v = self.qkv(x).chunk(3, dim=-1)
            q, k = self.rotary.rotate_queries_or_keys(q), self.rotary.rotate_queries_or_keys(k)
            return nn.functional.scaled_dot_product_attention(q, k, v)


    torch.manual_seed(0)
    model = Attention()
    model.requires_grad_(True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    x = torch.randn(4, 2, 10, 16)
    for step in range(40):
        loss = nn.functional.mse_loss(model(x), x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(loss.item())
"""
MODULE = "rotary_embedding_torch/rotary_embedding_torch.py"


@pytest.fixture
def program(bench):
    release = importlib.metadata.distribution("rotary-embedding-torch")
    assert release.version == "0.5.2"
    folder = bench.holding(train=TRAIN)
    package = "rotary_embedding_torch"
    shutil.copytree(release.locate_file(package), folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    return folder


def test_check_reports_the_store(program, bench):
    status, report = bench.report_of("check", ".")
    assert status == 1
    assert [(f["rule"], f["path"], f["line"]) for f in report["findings"]] == [("FG101", MODULE, 273)]


def test_apply_repairs_it(program, bench, tmp_path):
    before = contents(program)
    original = (program / MODULE).read_text()
    reviewed = shutil.copytree(program, tmp_path / "reviewed")

    dry = bench.fixgraph("apply", "--dry-run", ".")
    assert dry.returncode == 0, dry.stderr
    assert contents(program) == before
    git_apply(dry.stdout, reviewed)

    done = bench.fixgraph("apply", ".")
    assert done.returncode == 0, done.stderr
    store = "self.tmp_store('cached_freqs', freqs"
    assert (program / MODULE).read_text() == original.replace(f"{store})", f"{store}.detach())") != original
    assert contents(program) == contents(reviewed)
    assert "`model.rotary.freqs` was declared with requires_grad=False" in done.stdout

    trained = subprocess.run([sys.executable, "train.py"], cwd=program, capture_output=True, text=True, check=True)
    losses = list(map(float, trained.stdout.split()))
    assert len(losses) == 40
    assert losses[-1] < losses[0] / 2

    assert bench.fixgraph("apply", ".").returncode == 0
    assert contents(program) == contents(reviewed)


@pytest.mark.slow
def test_apply_repairs_it_with_no_script(program, bench):
    (program / "train.py").unlink()
    original = (program / MODULE).read_text()

    status, report = bench.apply()

    [finding] = report["findings"]
    store = "self.tmp_store('cached_freqs', freqs"
    assert (status, finding["status"]) == (0, "verified")
    assert finding["harness"]["conditions"] == ["all parameters unfrozen", "a second call without a reset"]
    assert (program / MODULE).read_text() == original.replace(f"{store})", f"{store}.detach())") != original
