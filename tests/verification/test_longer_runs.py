"""What the source shows to come after the window is run, or else nothing is written and nothing is cleared."""

import pytest
from support import contents, write

HEAD = """\
import torch

model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
"""
REPORTED = f"""{HEAD}

class Trainer:
    def __init__(self):
        self.terms = []

    def epoch(self, batches):
        for index in range(batches):
            self.terms.append(model(torch.randn(3, 4)).square().mean())
            if index % 2:
                optimizer.zero_grad()
                torch.stack(self.terms).mean().backward()
                optimizer.step()
        return self.report()

    def report(self):
        return sum(term.item() for term in self.terms) / max(1, len(self.terms))


print(Trainer().epoch(41))
"""
RARE_LOSS = f"""{HEAD}

def train_step(step):
    output = model(torch.randn(3, 4))
    optimizer.zero_grad()
    output.square().mean().backward()
    if step % 25 == 0:
        output.abs().mean().backward()
    optimizer.step()


for step in range(1, 10**9):
    train_step(step)
"""


def judged(bench, before, after):
    write(bench.clear() / "old", train=before)
    write(bench.folder / "new", train=after)
    return bench.report_of("verify", "new", "--against", "old")


def test_an_edit_that_changes_the_epochs_report_is_not_written(bench):
    before = contents(bench.holding(train=REPORTED))

    status, report = bench.apply()

    assert (status, contents(bench.folder)) == (1, before)
    assert "in step 21" in report["findings"][0]["detail"]


def test_a_patch_that_keeps_the_report_is_compared_up_to_it(bench):
    last_two = REPORTED.replace("stack(self.terms)", "stack(self.terms[-2:])")
    detached = "step()\n                self.terms = [term.detach() for term in self.terms]"

    status, report = judged(bench, REPORTED, last_two.replace("step()", detached))

    assert (status, report["run"]["steps"]) == (0, 20)


@pytest.mark.slow
def test_a_reader_that_the_time_does_not_reach_leaves_the_edit_unwritten(bench):
    bench.holding(train=REPORTED)
    bench.apply("--steps", 4, "--dry-run", "--select", "FG301")  # so that torch's import does not count
    before = contents(bench.holding(train=REPORTED.replace("epoch(41)", "epoch(10**9)")))

    status, report = bench.apply("--timeout", 4)

    assert (status, contents(bench.folder)) == (1, before)
    assert "reads a value that the patch changes, and the time ran out" in report["findings"][0]["detail"]


def test_a_second_backward_on_a_rare_branch_is_reached_and_repaired(bench):
    bench.holding(train=RARE_LOSS)

    status, report = bench.apply()

    [finding] = report["findings"]
    assert (status, finding["status"]) == (0, "verified")
    assert "failed in step 25 before" in finding["detail"]


def test_a_branch_that_the_time_does_not_reach_is_not_cleared(bench):
    bench.holding(train=RARE_LOSS.replace("10**9", "4"))
    bench.apply()
    bench.holding(train=RARE_LOSS.replace("25", "10**8"))

    status, report = bench.apply("--timeout", 3)

    [finding] = report["findings"]
    assert (status, finding["status"]) == (1, "declined")
    assert "no run reached the other lines" in finding["detail"]


def test_verify_runs_on_to_the_backward_that_a_retained_graph_is_for(bench):
    status, report = judged(
        bench, RARE_LOSS, RARE_LOSS.replace("square().mean().backward(", "square().mean().backward(None, True")
    )
    assert (status, report["run"]["steps"]) == (0, 28)
