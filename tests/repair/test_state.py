"""Whether state is reset or detached. Either equals a reference, so the choice is tested here."""

import runpy

import pytest
import torch
from support import contents

PROGRAM = """
    import random

    import numpy as np
    import torch
    from torch import nn


    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.h = nn.GRU(3, 6, batch_first=True), None

        def restart(self):
            self.h = None

        def forward(self, x):
            y, self.h = self.rnn(x, self.h)
            return y


    def never_called(items):
        random.shuffle(items)


    torch.manual_seed(0)
    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    stream, clips = torch.randn(2, 40, 3), torch.randn(16, 5, 3)
    {setup}
    for x in {batches}:
        optimizer.zero_grad()
        net(x).square().mean().backward()
        optimizer.step()
"""
WINDOWS = "(stream[:, t : t + 5] for t in range(0, 40, 5))"


@pytest.mark.parametrize(
    ("setup", "batches", "done", "why"),
    [
        ("", WINDOWS, "detached", "the next stretch"),
        ("stream = stream[torch.randperm(2)]", WINDOWS, "detached", "the next stretch"),
        ("", "(clips[rows] for rows in torch.randperm(16).view(8, 2))", "reset", "shuffled"),
        ("", "(clips[torch.randint(16, (2,))] for _ in range(8))", "reset", "shuffled"),
        ("order = np.random.permutation(16)", "(clips[rows] for rows in order.reshape(8, 2))", "reset", "shuffled"),
        ("", "clips.split(2)", "reset", "other examples"),
        ("net.restart()", "clips.split(2)", "reset", "other examples"),
        ("", "(torch.randn(2, 5, 3) for _ in range(8))", "reset", "drawn on its own"),
    ],
)
def test_the_choice_follows_the_data(setup, batches, done, why, bench):
    bench.holding(train=PROGRAM.format(setup=setup, batches=batches))

    status, report = bench.apply()

    [finding] = report["findings"]
    line = "    net.restart()" if done == "reset" else "    net.h = net.h.detach()"
    assert (status, finding["edit"]) == (0, [line])
    assert finding["notes"][0].startswith(f"the state is {done}")
    assert why in finding["notes"][0]


# In the last, a window is as long as the batch is large, so either dimension may be the batch's.
@pytest.mark.parametrize("batches", ["clips.view(8, 2, 5, 3)", "stream.split(2, dim=1)"])
def test_without_evidence_both_are_verified_and_neither_is_written(batches, bench):
    before = contents(bench.holding(train=PROGRAM.format(setup="mask = torch.randperm(6)", batches=batches)))

    done = bench.fixgraph("apply", ".")

    reset, detach = (line for line in done.stdout.splitlines() if line.startswith("  choice: "))
    assert (done.returncode, contents(bench.folder)) == (1, before)
    assert reset.startswith("  choice: `--state reset`") and reset.endswith("`net.restart()` (verified)")
    assert detach.startswith("  choice: `--state detach`") and detach.endswith("`net.h = net.h.detach()` (verified)")


def test_without_evidence_a_terminal_is_asked(bench):
    program = bench.holding(train=PROGRAM.format(setup="", batches="clips.view(8, 2, 5, 3)")) / "train.py"

    done = bench.on_a_terminal("apply", ".", typed="2\n")

    assert (done.returncode, done.stdout.count("Make a choice?"), "Keep this fix" in done.stdout) == (0, 1, False)
    assert "    net.h = net.h.detach()\n" in program.read_text()


def test_the_flag_overrides_the_choice(bench):
    bench.holding(train=PROGRAM.format(setup="", batches=WINDOWS))
    status, report = bench.apply("--state", "reset")
    assert (status, report["findings"][0]["edit"]) == (0, ["    net.restart()"])


def test_a_detach_trains_as_truncated_backpropagation_does(bench):
    program = bench.holding(train=PROGRAM.format(setup="", batches=WINDOWS)) / "train.py"
    bench.apply()
    repaired = runpy.run_path(str(program))

    torch.manual_seed(0)
    rnn, state = torch.nn.GRU(3, 6, batch_first=True), None
    optimizer = torch.optim.SGD(rnn.parameters(), lr=0.1)
    for x in repaired["stream"].split(5, dim=1):
        y, state = rnn(x, None if state is None else state.detach())
        optimizer.zero_grad()
        y.square().mean().backward()
        optimizer.step()

    assert all(map(torch.equal, rnn.parameters(), repaired["net"].parameters()))


def test_a_learned_start_shows_the_choices_and_takes_the_authors(bench):
    program = bench.take("state-outlives-batch/learned-seed")
    before = contents(program)

    asked = bench.fixgraph("apply", ".")

    assert (asked.returncode, contents(program)) == (1, before)
    assert "choice: `--state reset`: each batch starts afresh" in asked.stdout
    assert "`seed` stops learning after the first batch" in asked.stdout

    chosen = bench.fixgraph("apply", ".", "--state", "detach")

    assert chosen.returncode == 0
    assert "    grid = grid.detach()\n" in (program / "train.py").read_text()
    assert "`seed` stops learning after the first batch" in chosen.stdout


def test_the_choices_are_in_the_json(bench):
    bench.take("state-outlives-batch/learned-seed")
    [finding] = bench.apply()[1]["findings"]
    assert [choice["state"] for choice in finding["choices"]] == ["reset", "detach"]
