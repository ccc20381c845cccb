"""Patches that stop the crash. The right ones must hold, and each wrong one must fail the check that is there for it.

The patches to one program share its references, which is why they are one test.
"""

import pytest
from support import patched

from codemods.source.file import Source
from fixgraph.patch.changed_statements import edits_between
from verifier.compare.reference_runs import References
from verifier.diagnose.baseline import examine
from verifier.plan import Plan
from verifier.run.runner import Runner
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
        self.baseline = examine(runner, plan, runner.run(plan, ""))
        self.references = References(runner, self.baseline)

    def verdict(self, *pairs):
        after = Source(self.before.path, patched(self.before.data.decode(), *pairs).encode())
        edits = tuple(edits_between(self.before, after))
        trial = try_patch(self.runner, self.baseline.for_patch(Plan(STEPS, {after.path: after.data}, edits)), "")
        [verdict] = judge(self.references, trial, [(self.baseline, range(len(edits)))])
        return verdict

    def failed(self, *pairs):
        return {check.name: check.evidence for check in self.verdict(*pairs).failed}

    def meaning(self, *pairs):
        """Of a patch that must hold."""
        verdict = self.verdict(*pairs)
        assert verdict.failed == []
        return " and ".join(meaning.kind for meaning in verdict.match.reference.meanings)

    def difference(self, *pairs):
        return self.failed(*pairs)["replay"]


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

    assert patches.meaning(old, right) == "copied"
    assert patches.meaning(old, "h = h + h * b(x)") == "copied", "it only rounds differently"
    assert patches.meaning(old, right, "quit(1)", "quit(2)") == "copied", "a branch that did not run is only listed"
    assert patches.difference(old, "h = h * 1 + b(x)").startswith("the loss differs")
    assert patches.difference(old, "h = h.detach() * (1 + b(x))").startswith("`a.0.weight` gets no gradient in step 1")
    assert "modified by an inplace operation" in patches.failed(old, "h.mul_(1 + b(x))")["runs"]
    assert "float64" in patches.failed(old, "h = h * (1 + b(x)).double()")["same effect"]
    assert "float64" in patches.difference(old, right + "\n    h = h.double()")
    assert "no longer gives" in patches.difference(old, right, "print(loss.", "print(2 * loss.")
    assert patches.difference(old, right, "lr=0.1", "lr=0.11").startswith("the update of `a.")
    assert "is not updated in step 4" in patches.difference(old, right, "range(20)", "range(3)")
    assert list(patches.failed(old, right, "backward()", "backward(retain_graph=True)")) == ["needed"]


def test_numbers_that_are_not_finite_are_no_evidence(patches_to):
    patches = patches_to(SGD + IN_PLACE.replace("h.square()", "(-h.square()).sqrt()"))

    [reason] = patches.failed("h *= 1 + b(x)", "h = h - 5 * b(x)").values()

    assert reason.startswith("the loss at train.py:12 is NaN in step 1")


def test_the_evidence_ends_with_the_reference(patches_to):
    patches = patches_to(SGD + IN_PLACE.replace("step < 0", "step == 1"))

    failed = patches.failed("h *= 1 + b(x)", "h = h * (1 + b(x))", "quit(1)", "pass")

    assert "there is no reference to compare with" in failed["enough"]


AVERAGED = """\
import copy
average = copy.deepcopy(a).requires_grad_(False)
def follow():
    for slow, fast in zip(average.parameters(), a.parameters()):
        slow.lerp_(fast.detach(), 0.1)
for step in range(20):
    h = a(torch.randn(3, 4))
    h *= 2
    h.square().mean().backward()
    opt_a.step(), opt_a.zero_grad()
    b(torch.randn(3, 4)).square().mean().backward()
    opt_b.step(), opt_b.zero_grad()
    follow()
"""


def test_a_moving_average_may_move_but_not_across_the_step_that_it_follows(patches_to):
    patches, fix = patches_to(TWO_SGDS + AVERAGED), ("h *= 2", "h = h * 2", "    follow()\n", "")

    assert patches.meaning(*fix, "opt_a.step()", "opt_a.step(), follow()") == "copied"
    assert "one step too late" in patches.difference(*fix, "opt_a.step()", "follow(), opt_a.step()")


ON_A_CONTEXT = """\
class Above(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v, level):
        ctx.v, ctx.level = v, level
        return (v > level).float()
    @staticmethod
    def backward(ctx, grad):
        return grad * (-(ctx.v - ctx.level).abs()).exp(), None
for step in range(20):
    level, v = torch.zeros(3, 4), a(torch.randn(3, 4))
    out = Above.apply(v, level) + v * level
    level += 1
    opt.zero_grad()
    (out * level).sum().backward()
    opt.step()
"""


def test_a_tensor_that_a_custom_function_keeps_is_read_as_it_was(patches_to):
    patches = patches_to(SGD + ON_A_CONTEXT)

    assert patches.meaning("level += 1", "level = level + 1") == "copied"
    assert patches.difference("v * level", "v * level.clone()").startswith("the gradient of `a.")


LEAVES = """\
b[0].bias[0] += 1
for step in range(20):
    x = torch.randn(3, 4, requires_grad=True)
    x *= 1 - torch.rand(3, 4)
    opt.zero_grad()
    b(a(x)).square().mean().backward()
    opt.step()
"""


def test_patches_to_writes_that_come_before_any_loss(patches_to):
    patches, prior = patches_to(SGD + LEAVES), ("bias[0] +=", "bias.data[0] +=")

    assert patches.meaning(*prior, "x *= 1 - torch.rand(3, 4)", "x = x * (1 - torch.rand(3, 4))").startswith(
        "untracked"
    )
    assert "the loss differs" in patches.difference(*prior, "x *= 1 -", "x = x * 1 -")
    assert "the loss differs" in patches.difference("b[0].bias[0] += 1", "", "x *= 1 -", "x.data *= 1 -")


TWO_PASSES = """\
class Net(nn.Sequential):
    def forward(self, x):
        COUNT
        return super().forward(x)
net, calls, log = Net(a, nn.BatchNorm1d(4), nn.Dropout(0.2), b), 0, []
net.register_buffer("seen", torch.zeros(()))
for step in range(20):
    x = torch.randn(3, 4)
    out = net(x)
    out.square().mean().backward()
    for p in both:
        p.data += 0.01 * p.grad
    opt.zero_grad()
    out.square().mean().backward()  # second
    opt.step()
    opt.zero_grad()
    print(out.mean().item())
"""
SECOND, REPEATED = "out.square().mean().backward()  # second", "net(x).square().mean().backward()"


def test_patches_to_a_second_pass(patches_to):
    patches = patches_to(SGD + TWO_PASSES.replace("COUNT", "pass"))

    def repeating(forward):
        return patches.difference(SECOND, f"{forward}.square().mean().backward()")

    assert patches.meaning(SECOND, REPEATED) == "recomputed"
    assert "the loss differs" in repeating("net(x.flip(1))")
    assert "the loss differs" in repeating("(2 * net(x))")
    assert "the loss differs" in patches.difference(SECOND, f"net.eval(); {REPEATED}; net.train()")
    assert "train.py:22 " in repeating("out = net(x)\n    out"), "the log wants the first pass"
    assert "no longer has" in patches.failed("backward()\n    for", "backward(retain_graph=True)\n    for")["runs"]
    assert "the gradient of" in patches.difference(SECOND, REPEATED + "; nn.utils.clip_grad_norm_(both, 0.001)")


@pytest.mark.parametrize(
    ("counting", "name"),
    [("global calls; calls += 1", "`calls`"), ("self.seen += 1", "`net.seen`"), ("log.append(0)", "`len(log)`")],
)
def test_a_repeated_forward_must_not_count_twice(counting, name, patches_to):
    patches = patches_to(SGD + TWO_PASSES.replace("COUNT", counting))
    assert patches.difference(SECOND, REPEATED).startswith(f"{name} differs in step 1: 2 instead of 1")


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

    def then(value):
        return end, f"{end}    state = {value}\n"

    assert patches.meaning(*then("state.detach()")) == "constant"
    assert patches.meaning(*then("torch.ones_like(state)")) == "restarted"
    assert "in step 2" in patches.difference(*then("state.detach().flip(0)"))
    assert "in step 2" in patches.difference(*then("torch.zeros(3, 4)")), "it started from ones"
    assert "in step 6" in patches.difference(*then("state.detach() * (step != 4)"))
    assert "the gradient of `a.0." in patches.difference("a(state +", "a(state.detach() +")
    assert "modified by an inplace operation" in patches.failed("backward()", "backward(retain_graph=True)")["runs"]


EVALUATED = """\
class Cell(nn.Module):
    state = None
    def forward(self, x):
        self.state = a(x if self.state is None else x + self.state)
        return b(self.state)
cell = Cell()
for step in range(20):
    opt.zero_grad()
    cell(torch.randn(3, 4)).square().mean().backward()
    opt.step()
    if step % 3 == 2:
        with torch.no_grad():
            print(cell(torch.ones(3, 4)).sum().item())
"""


def test_state_is_not_reset_between_windows_of_one_stream(patches_to):
    windows = RECURRENT.replace("step in range(20)", "window in torch.randn(3, 100, 4).split(5, dim=1)")
    patches, end = patches_to(SGD + windows.replace("torch.randn(3, 4)", "window[:, t]")), "opt.step()\n"

    assert patches.meaning(end, f"{end}    state = state.detach()\n") == "constant"
    assert "in step 2" in patches.difference(end, f"{end}    state = torch.ones(3, 4)\n")


def test_state_may_be_reset_for_evaluations_too(patches_to):
    patches = patches_to(SGD + EVALUATED)

    assert patches.meaning("    opt.zero_grad()", "    cell.state = None; opt.zero_grad()") == "restarted"
    assert patches.meaning("x):\n", "x):\n        self.state = None\n") == "restarted"


MADE_ONCE = """\
x = torch.randn(3, 4)
table = a(x)
for step in range(20):
    opt.zero_grad()
    (b(torch.randn(3, 4)) * table + a(2 * x)).square().mean().backward()
    opt.step()
    print(table.sum().item())
"""


def test_patches_to_a_value_made_once_from_trained_weights(patches_to):
    patches, start, end = patches_to(SGD + MADE_ONCE), "    opt.zero_grad()\n", "opt.step()\n"

    assert patches.meaning(start, f"    table = a(x)\n{start}") == "recomputed"
    assert patches.meaning(end, f"{end}    table = a(x)\n") == "recomputed"
    assert "in step 1" in patches.difference("table = a(x)", "table = a(x).detach()")
    assert "in step 2" in patches.difference(start, f"    table = a(x) + step\n{start}")
    assert "in step 2" in patches.difference(end, f"{end}    table = table.detach()\n")


A_NEW_LEAF_IN_EACH_STEP = """\
inverse = None
for step in range(20):
    cell = (2 * torch.eye(4)).requires_grad_()
    if inverse is None:
        inverse = cell.inverse()
    energy = b(a(torch.randn(3, 4)) @ inverse @ cell.exp()).sum()
    (stress,) = torch.autograd.grad(energy, cell, create_graph=True)
    opt.zero_grad()
    (0.001 * (energy.square() + stress.square().sum())).backward()
    opt.step()
"""


def test_a_cache_of_the_last_steps_leaf_is_not_mended_by_keeping_its_graph(patches_to):
    patches = patches_to(SGD + A_NEW_LEAF_IN_EACH_STEP)

    assert patches.meaning("if inverse is None", "if True") == "recomputed"
    assert "in step 2" in patches.difference("backward()", "backward(retain_graph=True)")


BEFORE_THE_STEP = """\
features = a(torch.randn(3, 4))
for step in range(20):
    x = torch.randn(3, 4)
    loss = b(features).square().mean() + a(x).mean()
    features = a(x)
    opt.zero_grad()
    loss.backward()
    opt.step()
"""


def test_a_detach_must_not_take_a_path_that_the_first_step_had(patches_to):
    patches = patches_to(SGD + BEFORE_THE_STEP)

    assert patches.meaning("opt.step()\n", "opt.step()\n    features = a(x)\n") == "recomputed"
    assert "in step 2" in patches.difference("features = a(x)", "features = a(x).detach()")


EPISODES = """\
terms, rewards = [], []
for step in range(20):
    for t in range(3):
        terms.append(b(a(torch.randn(4))).sum())
        rewards.append(step + t)
    weights = torch.tensor(rewards) / sum(rewards)
    opt.zero_grad()
    (torch.stack(terms) * weights).mean().backward()
    opt.step()
"""


def test_patches_to_a_list_that_is_never_emptied(patches_to):
    patches, end = patches_to(SGD + EPISODES), "opt.step()\n"

    assert patches.meaning(end, f"{end}    terms, rewards = [], []\n") == "restarted"
    assert "in step 2" in patches.difference(end, f"{end}    terms = [term.detach() for term in terms]\n")


def test_entries_from_an_evaluation_are_no_part_of_the_next_loss(patches_to):
    evaluation = "    with torch.no_grad():\n        terms.append(a(torch.ones(4)).sum()); rewards.append(1)\n"
    patches, start, end = patches_to(SGD + EPISODES + evaluation), "    for t in", "opt.step()\n"

    assert patches.meaning(start, f"    terms, rewards = [], []\n{start}") == "restarted"
    assert "in step 2" in patches.difference(end, f"{end}    terms, rewards = [], []\n")


SUMMED = """\
total = 0
for step in range(20):
    loss = b(a(torch.randn(3, 4))).square().mean()
    total = total + loss
    opt.zero_grad()
    total.backward()
    opt.step()
    print(total.item())
"""


def test_patches_to_a_sum_that_is_never_restarted(patches_to):
    patches, end = patches_to(SGD + SUMMED), "item())\n"

    assert patches.meaning(end, f"{end}    total = 0\n") == "restarted"
    assert patches.meaning("total + loss", "total + loss.detach()", "total.backward", "loss.backward") == "restarted"
    assert "in step 2" in patches.difference(end, f"{end}    total = total.detach()\n")


def test_a_mean_over_all_steps_may_keep_its_past_as_a_constant(patches_to):
    patches = patches_to(SGD + SUMMED.replace("total.backward", "(total / (step + 1)).backward"))
    assert patches.meaning("item())\n", "item())\n    total = total.detach()\n") == "constant"


ADVERSARIES = """\
for step in range(20):
    opt_a.zero_grad()
    opt_b.zero_grad()
    fake = a(torch.randn(3, 4))
    real = torch.rand(3, 4)
    (b(fake).mean() - b(real).mean()).backward()
    opt_b.step()
    (fake.square().mean() - b(fake).mean()).backward()
    opt_a.step()
"""


def test_patches_to_networks_that_take_turns(patches_to):
    patches, right = patches_to(TWO_SGDS + ADVERSARIES), ("(b(fake).mean() -", "(b(fake.detach()).mean() -")

    assert patches.meaning(*right) == "kept and confined"
    assert "the gradient of `a." in patches.difference(
        "backward()\n    opt_b", "backward(retain_graph=True)\n    opt_b"
    )
    assert "the gradient of `a." in patches.difference(*right, "- b(fake)", "- b(fake.detach())")
    assert "the gradient of `a." in patches.difference(*right, "    opt_a.zero_grad()\n", "")


def test_random_numbers_may_be_drawn_in_another_order_but_not_added(patches_to):
    patches, right = patches_to(TWO_SGDS + ADVERSARIES), ("(b(fake).mean() -", "(b(fake.detach()).mean() -")
    fake, real = ADVERSARIES.splitlines(keepends=True)[3:5]

    swapped = patches.verdict(*right, fake + real, real + fake)

    assert (swapped.failed, bool(swapped.match.reference.plan.seeding)) == ([], True)
    assert "replay" in patches.failed(*right, fake + real, real + real + fake)
    assert "replay" in patches.failed(*right, fake + real, real + fake + "    torch.rand(1)\n")


STEP_BETWEEN = """\
for step in range(20):
    x = torch.randn(3, 4)
    critic = (b(x) - 1).square().mean()
    actor = -b(a(x)).mean()
    opt_b.zero_grad(); critic.backward(); opt_b.step()
    opt_a.zero_grad(); actor.backward(); opt_a.step()
    print(actor.item())
"""


def test_patches_to_a_step_between_a_forward_and_its_backward(patches_to):
    patches = patches_to(TWO_SGDS + STEP_BETWEEN)
    _, _, _, forward, first, second, _ = STEP_BETWEEN.splitlines(keepends=True)

    assert patches.meaning(forward + first, first + forward) == "recomputed"
    assert patches.meaning(first + second, second + first) == "delayed"
    assert "replay" in patches.failed(forward + first, f"{first}    x = x.flip(1)\n{forward}")
    at_the_end = patches.difference("; opt_b.step()", "", "opt_a.step()", "opt_a.step(); opt_b.step()")
    assert at_the_end.startswith("the gradient of `b.")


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

    assert patches.meaning("sum(), x)", "sum(), x, create_graph=True)") == "differentiable"
    assert patches.meaning("y.sum(), x)", "y, x, torch.ones_like(y), create_graph=True)") == "differentiable"
    assert "the gradient of" in patches.difference("sum(), x)", "sum(), x, retain_graph=True)")


BALANCED = """\
for step in range(20):
    y = b(a(torch.randn(3, 4)))
    first, second = y.square().mean(), y.abs().mean()
    sizes = [torch.autograd.grad(loss, b[2].weight)[0].norm() for loss in (first, second)]
    opt.zero_grad()
    (first + sizes[0] / sizes[1] * second).backward()
    opt.step()
"""


def test_a_derivative_that_only_weighs_a_loss_needs_no_graph(patches_to):
    patches = patches_to(SGD + BALANCED)

    assert patches.meaning("weight)", "weight, retain_graph=True)").startswith("kept")
    assert "the gradient of" in patches.difference("weight)", "weight, create_graph=True)")


TWO_HEADS = """\
for step in range(20):
    h = a(torch.randn(3, 4))
    opt.zero_grad()
    h.square().mean().backward()
    b(h).square().mean().backward()
    opt.step()
"""
RETAINED = "backward()\n    b(h)", "backward(retain_graph=True)\n    b(h)"


def test_patches_to_two_losses_of_one_update(patches_to):
    patches = patches_to(SGD + TWO_HEADS)

    retained = patches.verdict(*RETAINED)
    assert (retained.failed, retained.held("needed")) == ([], True)
    summed = "(h.square().mean() + b(h).square().mean()).backward()"
    assert patches.meaning("h.square().mean().backward()\n    b(h).square().mean().backward()", summed) == "kept"
    assert patches.difference("b(h)", "b(h.detach())").startswith("the gradient of `a.")


def test_a_pass_whose_gradients_are_thrown_away_needs_no_graph(patches_to):
    first = "    h.square().mean().backward()\n"
    patches = patches_to(SGD + TWO_HEADS.replace("    opt.zero_grad()\n" + first, first + "    opt.zero_grad()\n"))

    assert patches.meaning(first, "") == "kept"
    assert list(patches.failed(first, first.replace("d()", "d(retain_graph=True)"))) == ["needed"]


def test_two_faults_have_a_meaning_each(patches_to):
    program = RECURRENT.replace("    opt.zero_grad()", "    out = b(state).exp(); out += 1; opt.zero_grad()")
    patches = patches_to(SGD + program.replace("b(state).square()", "out"))
    write, end = ("out += 1", "out = out + 1"), "opt.step()\n"

    assert patches.meaning(*write, end, f"{end}    state = state.detach()\n") == "copied and constant"
    assert "in step 2" in patches.difference(*write, end, f"{end}    state = 2 * state.detach()\n")


LEAK = """\
import time
total = 0
for step in range(20):
    started = time.perf_counter()
    loss = b(a(torch.randn(3, 4))).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    total += loss
    print(f"loss {loss.item():.4f} in {time.perf_counter() - started:.6f} s")
    print(total.item())
"""


def test_patches_to_a_graph_that_grows(patches_to):
    patches, right = patches_to(SGD + LEAK), ("total += loss", "total += loss.detach()")

    assert patches.failed(*right) == {}
    assert patches.failed("total += loss", "total += loss.item()", "total.item()", "total") == {}
    assert list(patches.failed("total += loss", "total = total + loss.clone()")) == ["steady"]
    assert list(patches.failed(*right, "{loss.item()", "{2 * loss.item()")) == ["replay"]


def test_patches_to_a_program_that_was_right(patches_to):
    patches = patches_to(SGD + LEAK.replace("total += loss", "total += loss.detach()"))

    harmless = patches.verdict("b(a(torch.randn(3, 4)))", "nn.Sequential(a, b)(torch.randn(3, 4))")
    assert (harmless.failed, harmless.held("reproduced")) == ([], False)
    assert "`a.0.weight` gets no gradient" in patches.difference("(3, 4)))", "(3, 4)).detach())")
    assert "in step 2" in patches.difference("    opt.zero_grad()\n", "")
    assert "random generator" in patches.difference("total = 0", "total = 0\nimport random; random.random()")
