"""Patches that stop the crash. The right ones must hold, and each wrong one must fail the check that is there for it.

The patches to one program share its baseline, which is why they are one test.
"""

import pytest

from codemods.source import Source
from fixgraph.hunks import edits_between
from verifier.baseline import examine, with_old_answers_constant
from verifier.launch import Runner
from verifier.plan import Plan
from verifier.verdict import judge, try_patch

STEPS = 8
HEAD = """\
import torch
from torch import nn
a, b = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
both = [*a.parameters(), *b.parameters()]
"""
SGD = "opt = torch.optim.SGD(both, lr=0.1)\n"
TWO_SGDS = "opt_a = torch.optim.SGD(a.parameters(), lr=0.1)\nopt_b = torch.optim.SGD(b.parameters(), lr=0.2)\n"


class Patches:
    def __init__(self, runner, path):
        self.runner, self.before = runner, Source(path, path.read_bytes())
        plan = Plan(STEPS)
        self.baseline = with_old_answers_constant(runner, examine(runner, plan, runner.run(plan, "")))

    def verdict(self, *pairs):
        text = self.before.data.decode()
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        after = Source(self.before.path, text.encode())
        edits = tuple(edits_between(self.before, after))
        trial = try_patch(self.runner, self.baseline.for_patch(Plan(STEPS, {after.path: after.data}, edits)), "")
        return judge(self.runner, self.baseline, trial, range(len(edits)))

    def failed(self, *pairs):
        """Each pair is a text of the program, and what the patch puts in its place."""
        return {check.name: check.evidence for check in self.verdict(*pairs).failed}


@pytest.fixture
def patches_to(bench):
    def patches(text):
        script = bench.holding(train=HEAD + text) / "train.py"  # first, as the source decides on a warm start
        return Patches(Runner(bench.sandbox), script)

    return patches


IN_PLACE = """\
for step in range(20):
    x = torch.randn(3, 4)
    h = a(x)
    h *= 1 + b(x)
    loss = h.square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(loss.item())
    if step < 0:
        quit(1)
"""


def test_patches_to_an_in_place_write(patches_to):
    patches, old, right = patches_to(SGD + IN_PLACE), "h *= 1 + b(x)", "h = h * (1 + b(x))"

    assert patches.failed(old, right) == {}
    assert patches.failed(old, "h = h + h * b(x)") == {}, "it only rounds differently"
    assert patches.failed(old, "h = h * 1 + b(x)")["replay"].startswith("the loss differs")
    assert patches.failed(old, "h = h.detach() * (1 + b(x))")["reach"].startswith("`a.0.weight` gets no gradient")
    through_data = patches.failed(old, "h.data *= 1 + b(x)")
    assert through_data["reach"] == "`b.0.weight` gets no gradient from step 1 on"
    assert "modified by an inplace operation" in patches.failed(old, "h.mul_(1 + b(x))")["runs"]
    assert "float64" in patches.failed(old, "h = h * (1 + b(x)).double()")["same effect"]
    assert "float64" in patches.failed(old, right + "\n    h = h.double()")["same types and logs"]
    assert "no longer gives" in patches.failed(old, right, "print(loss.", "print(h.sum().")["same types and logs"]
    assert patches.failed(old, right, "lr=0.1", "lr=0.11")["replay"].startswith("the updated `a.")
    assert "ends after 3 updates" in patches.failed(old, right, "range(20)", "range(3)")["runs"]
    assert "never ran" in patches.failed(old, right, "quit(1)", "quit(2)")["runs"]
    needless = patches.failed(old, right, "backward()", "backward(retain_graph=True)")
    assert list(needless) == ["needed"]


TWO_PASSES = """\
for step in range(20):
    x = torch.randn(3, 4)
    out = b(a(x))
    out.square().mean().backward()
    for p in both:
        p.data += 0.01 * p.grad
    opt.zero_grad()
    out.square().mean().backward()  # second
    opt.step()
    opt.zero_grad()
    print(out.mean().item())
"""
SECOND = "out.square().mean().backward()  # second"


def test_patches_to_a_second_pass(patches_to):
    patches, right = patches_to(SGD + TWO_PASSES), "b(a(x)).square().mean().backward()"

    def repeating(forward):
        return patches.failed(SECOND, f"{forward}.square().mean().backward()")

    assert repeating("b(a(x))") == {}
    assert "other inputs" in repeating("b(a(torch.randn(3, 4)))")["same start"]
    assert "not do the same operations" in repeating("(2 * b(a(x)))")["same start"]
    assert repeating("b(a(x).detach())")["reach"] == "`a.0.weight` gets no gradient in the second backward of step 1"
    assert "`a.0." in patches.failed("backward()\n", "backward(retain_graph=True)\n")["fresh"]
    assert "the loss differs" in patches.failed(SECOND, right, "x = torch.", "x = 2 * torch.")["same start"]
    assert list(repeating("out = b(a(x))\n    out")) == ["same types and logs"], "the statistics want the first pass"
    assert "now has lr 0.5, and had 0.1" in patches.failed(SECOND, right, "lr=0.1", "lr=0.5")["same start"]
    clipped = patches.failed(SECOND, right + "\n    nn.utils.clip_grad_norm_(both, 0.001)")
    assert "is now altered before the update" in clipped["same start"]


RECURRENT = """\
state = torch.ones(3, 4)
for step in range(20):
    for t in range(3):
        state = a(state + torch.randn(3, 4))
    opt.zero_grad()
    b(state).square().mean().backward()
    opt.step()
"""


def test_patches_to_state_that_lives_on(patches_to):
    patches, end = patches_to(SGD + RECURRENT), "opt.step()\n"

    for cut in ("state.detach()", "torch.ones(3, 4)", "torch.ones_like(state)", "state.detach() * 0"):
        assert patches.failed(end, f"{end}    state = {cut}\n") == {}, cut
    assert "the gradient of `a.0." in patches.failed("a(state +", "a(state.detach() +")["same start"]
    assert "goes on from the values" in patches.failed(end, f"{end}    state = state.detach().flip(0)\n")["same start"]
    assert "modified by an inplace operation" in patches.failed("backward()", "backward(retain_graph=True)")["runs"]


MADE_ONCE = """\
x = torch.randn(3, 4)
table = a(x)
for step in range(20):
    opt.zero_grad()
    (b(torch.randn(3, 4)) * table + a(2 * x)).square().mean().backward()
    opt.step()
"""


def test_patches_to_a_value_made_once_from_trained_weights(patches_to):
    patches, start = patches_to(SGD + MADE_ONCE), "    opt.zero_grad()\n"

    assert patches.failed(start, f"    table = a(x)\n{start}") == {}
    assert "same start" in patches.failed("table = a(x)", "table = a(x).detach()")
    hidden_at_first = patches.failed(start, f"    table = a(x) + step\n{start}")
    assert "not computed by the same operations" in hidden_at_first["same start"]
    late = patches.failed("opt.step()\n", "opt.step()\n    table = table.detach()\n")
    assert "is in the first step's graph, and in no later one" in late["steady"]


MADE_IN_A_CONSTRUCTOR = """\
class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.raw = nn.Parameter(torch.zeros(4))
        self.scale = 0.5 + self.raw.exp() ** 2
    def forward(self, x):
        return x * self.scale
gate = Gate()
opt = torch.optim.SGD([*both, gate.raw], lr=0.1)
for step in range(20):
    opt.zero_grad()
    gate(a(torch.randn(3, 4))).square().mean().backward()
    opt.step()
"""


def test_a_value_made_once_may_move_into_the_forward_with_its_numbers(patches_to):
    patches = patches_to(MADE_IN_A_CONSTRUCTOR)

    assert patches.failed("x * self.scale", "x * (0.5 + self.raw.exp() ** 2)") == {}
    assert "same start" in patches.failed("x * self.scale", "x * (0.5 + self.raw.exp() ** 3)")


ADVERSARIES = """\
for step in range(20):
    opt_a.zero_grad()
    opt_b.zero_grad()
    fake = a(torch.randn(3, 4))
    (b(fake).mean() - b(torch.ones(3, 4)).mean()).backward()
    opt_b.step()
    (fake.square().mean() - b(fake).mean()).backward()
    opt_a.step()
"""


def test_patches_to_networks_that_take_turns(patches_to):
    patches, right = patches_to(TWO_SGDS + ADVERSARIES), ("(b(fake).mean() -", "(b(fake.detach()).mean() -")

    assert patches.failed(*right) == {}
    retained = patches.failed("backward()\n    opt_b", "backward(retain_graph=True)\n    opt_b")
    assert "leaks into the update of `a." in retained["needed"]
    assert "another gradient" in patches.failed(*right, "- b(fake)", "- b(fake.detach())")["same start"]
    assert "not because it was computed afresh" in patches.failed(*right, "- b(fake)", "+ b(fake)")["same start"]
    assert "no longer cleared" in patches.failed(*right, "    opt_a.zero_grad()\n", "")["same start"]


STEP_BETWEEN = """\
for step in range(20):
    x = torch.randn(3, 4)
    critic = (b(x) - 1).square().mean()
    actor = -b(a(x)).mean()
    opt_b.zero_grad(); critic.backward(); opt_b.step()
    opt_a.zero_grad(); actor.backward(); opt_a.step()
"""


def test_patches_to_a_step_between_a_forward_and_its_backward(patches_to):
    patches = patches_to(TWO_SGDS + STEP_BETWEEN)
    _, _, _, forward, first, second = STEP_BETWEEN.splitlines(keepends=True)

    assert patches.failed(forward + first, first + forward) == {}
    assert patches.failed(first + second, second + first) == {}
    new_batch = patches.failed(forward + first, f"{first}    x = torch.randn(3, 4)\n{forward}")
    assert "moved past the update gets other inputs" in new_batch["same start"]
    at_the_end = patches.failed("; opt_b.step()", "", "opt_a.step()", "opt_a.step(); opt_b.step()")
    assert at_the_end["same start"].startswith("the gradient of `b.")


PENALTY = """\
for step in range(20):
    x = torch.randn(3, 4, requires_grad=True)
    y = b(a(x))
    (slope,) = torch.autograd.grad(y.sum(), x)
    opt.zero_grad()
    (y.square().mean() + slope.square().sum()).backward()
    opt.step()
"""


def test_patches_to_a_derivative_in_the_loss(patches_to):
    patches = patches_to(SGD + PENALTY)

    assert patches.failed("sum(), x)", "sum(), x, create_graph=True)") == {}
    assert patches.failed("y.sum(), x)", "y, x, torch.ones_like(y), create_graph=True)") == {}
    assert "enters the loss without a graph" in patches.failed("sum(), x)", "sum(), x, retain_graph=True)")["needed"]


TWO_HEADS = """\
for step in range(20):
    h = a(torch.randn(3, 4))
    opt.zero_grad()
    h.square().mean().backward()
    b(h).square().mean().backward()
    opt.step()
"""


def test_patches_to_two_losses_of_one_update(patches_to):
    patches = patches_to(SGD + TWO_HEADS)

    retained = patches.verdict("backward()\n    b(h)", "backward(retain_graph=True)\n    b(h)")
    assert (retained.failed, retained.held("needed")) == ([], True)
    summed = "(h.square().mean() + b(h).square().mean()).backward()"
    assert patches.failed("h.square().mean().backward()\n    b(h).square().mean().backward()", summed) == {}
    assert patches.failed("b(h)", "b(h.detach())")["replay"].startswith("the gradient of `a.")


LEAK = """\
total = 0
for step in range(20):
    loss = b(a(torch.randn(3, 4))).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    total += loss
    print(loss.item())
    print(total.item())
"""


def test_patches_to_a_graph_that_grows(patches_to):
    patches, right = patches_to(SGD + LEAK), ("total += loss", "total += loss.detach()")

    assert patches.failed(*right) == {}
    assert patches.failed("total += loss", "total += loss.item()", "total.item()", "total") == {}
    assert list(patches.failed("total += loss", "total = total + loss.clone()")) == ["steady"]
    assert list(patches.failed(*right, "print(loss.item())", "print((2 * loss).item())")) == ["same types and logs"]


def test_patches_to_a_program_that_was_right(patches_to):
    patches = patches_to(SGD + LEAK.replace("total += loss", "total += loss.detach()"))

    harmless = patches.verdict("b(a(torch.randn(3, 4)))", "nn.Sequential(a, b)(torch.randn(3, 4))")
    assert (harmless.failed, harmless.held("reproduced")) == ([], False)
    assert "`a.0.weight` gets no gradient" in patches.failed("(3, 4)))", "(3, 4)).detach())")["same start"]
    assert "in step 2" in patches.failed("    opt.zero_grad()\n", "")["same start"]
    assert "random generators" in patches.failed("total = 0", "total = 0\nimport random; random.random()")["same start"]
