"""Patches for a cut graph, and how a silent cut stands beside other faults."""

import pytest
from support import FIXTURES, SHORT, patched

HEAD = """\
import numpy as np
import torch
from torch import nn
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(7):
    x, y = torch.randn(5, 4), torch.randn(5, 2)
"""
TAIL = "    opt.zero_grad()\n    loss.backward()\n    opt.step()\n"
PARTS = "    parts = [(net(x) - y).square().mean(), net(x).abs().mean()]\n"
CRASH = HEAD + PARTS + "    loss = torch.tensor(parts).sum()\n" + TAIL
SILENT = HEAD + PARTS + "    loss = net(y.repeat(1, 2)).var() + torch.tensor(parts).sum()\n" + TAIL


def failed(bench, before, *pairs):
    status, report = bench.verify(before, patched(before, *pairs), *SHORT)
    names = [check["name"] for check in report["verdict"]["checks"] if check["outcome"] == "failed"]
    assert status == bool(names), report
    return names


@pytest.mark.parametrize("program", [CRASH, SILENT], ids=["crash", "silent"])
def test_only_a_patch_that_restores_the_whole_gradient_holds(program, bench):
    cut = "torch.tensor(parts).sum()"

    assert failed(bench, program, cut, "(parts[0] + parts[1])") == []
    assert failed(bench, program, cut, "torch.tensor(parts, requires_grad=True).sum()")
    assert failed(bench, program, cut, f"{cut}.requires_grad_()")
    assert failed(bench, program, cut, f"({cut} + 0 * parts[0])")
    assert failed(bench, program, cut, "(parts[0] + parts[1].item())")


def test_a_term_may_be_detached_in_so_many_words(bench):
    assert failed(bench, SILENT, "torch.tensor(parts)", "torch.stack(parts).detach()") == []


def test_a_finite_difference_rejects_a_gradient_that_the_reference_shares(bench):
    """Weights that are changed through `.data` make both gradients wrong in the same way."""
    scaled = "    hidden = net(x)\n    hidden.data.mul_(3)\n    loss = torch.tensor([hidden.sum()]).sum()\n"
    before = HEAD + scaled + TAIL
    status, report = bench.verify(before, patched(before, "torch.tensor(", "torch.stack("), *SHORT)

    assert [check["name"] for check in report["verdict"]["checks"] if check["outcome"] == "failed"] == ["slope"]
    assert status == 1


def test_a_cache_from_inference_mode_may_be_filled_again_but_not_with_other_values(bench):
    program = (FIXTURES / "inference-tensor-in-training/growing-cache/train.py").read_text()
    refilled = "> self.length:", "> self.length or (torch.is_grad_enabled() and self.table.is_inference()):"

    assert failed(bench, program, *refilled) == []
    assert failed(bench, program, *refilled, ".cos()", ".sin()") == ["replay"]


def test_a_shallow_copy_is_no_snapshot(bench):
    program = (FIXTURES / "graph-not-allowed/copied-model/train.py").read_text()

    assert failed(bench, program, "copy.deepcopy", "copy.copy") == ["replay"]


def test_a_parameter_may_be_frozen_but_not_left_out_as_a_plain_leaf(bench):
    program = (FIXTURES / "parameter-not-a-leaf/converted-parameter/train.py").read_text()

    assert failed(bench, program, "float32)", "float32).detach()") == []
    assert failed(bench, program, "float32)", "float32).detach().requires_grad_()") == ["learns"]


def test_layers_are_not_registered_if_that_changes_the_forward_pass(bench):
    program = (FIXTURES / "layers-not-registered/appended/train.py").read_text()
    initialised = "model = Net().apply(lambda m: isinstance(m, nn.Linear) and nn.init.normal_(m.weight))"
    bench.holding(train=patched(program, "model = Net()", initialised))

    status, report = bench.apply(*SHORT)

    assert (status, report["diff"]) == (1, "")
    assert "the first loss is no longer the original's" in report["findings"][0]["detail"]


def test_a_cut_that_needs_a_choice_holds_no_other_edit_back(bench):
    step = "    output = net[2](net[0](x).detach()).sigmoid()\n    output *= 2\n    loss = (output * y).mean()\n"
    before = HEAD + step + TAIL
    bench.holding(train=before)

    status, report = bench.apply(*SHORT)

    found = [(finding["name"], finding["status"]) for finding in report["findings"]]
    assert (status, found) == (1, [("saved-tensor-overwritten", "verified"), ("cut-before-loss", "declined")])
    assert (bench.folder / "train.py").read_text() == patched(before, "output *= 2", "output = output * 2")


@pytest.mark.parametrize(
    "step",
    [
        "    loss = (net(x) - y).square().mean() + float(np.sinc(net(x).numpy().tolist()).sum())\n",
        "    hidden = np.sort(net[0](x).numpy())[:, ::-1].copy() + np.random.rand()\n"
        "    loss = (net[2](torch.from_numpy(np.sinc(hidden)).float()) - y).square().mean()\n",
        "    output = torch.from_numpy(np.sinc(np.sort(net(x).detach().numpy()).tolist())).float()\n"
        "    loss = (output - net(x + 1).detach()).square().mean()\n",
        "    loss = nn.functional.mse_loss(y, net(x).detach())\n",
        "    net.eval()\n    with torch.no_grad():\n        loss = net(x).square().mean()\n",
        "    output = net(x)\n    extra = output.abs().mean().item() + net(torch.ones(3, 4)).var().item()\n"
        "    loss = (output - y).square().mean() + extra\n",
        "    opt = opt if step else torch.optim.SGD(net.parameters(), lr=0.1, weight_decay=0.1)\n"
        "    loss = (net(x) - y).square().mean() + sum(p.square().sum().item() for p in net.parameters())\n",
        "    predict = torch.no_grad()(lambda x: net(x).exp())\n    loss = (predict(x) * predict(-x).log()).sum()\n",
    ],
    ids=["a term", "features", "beside a target", "only a target", "eval mode", "a metric", "decay", "a shared helper"],
)
def test_no_edit_is_made_where_the_loss_may_need_another(step, bench):
    bench.holding(train=HEAD + step + TAIL)

    status, report = bench.apply(*SHORT)

    assert (status, report["diff"]) == (1, "")
    assert report["findings"][-1]["choices"]


def test_a_number_stays_one_if_a_later_line_needs_that(bench):
    step = "    output = net(x)\n    size = output.abs().mean().item()\n    loss = output.var() + size\n"
    bench.holding(train=(HEAD + step + TAIL + "__import__('json').dumps(size)\n").replace("range(7)", "range(20)"))

    status, report = bench.apply(*SHORT)

    assert (status, report["diff"]) == (1, "")
    assert "not JSON serializable" in report["findings"][0]["detail"]


def test_verify_takes_no_patch_that_trains_through_one_of_two_rival_cuts(bench):
    before = HEAD + "    loss = torch.tensor((net(x).sum().item() - net(-x).max().item()) ** 2)\n" + TAIL

    assert failed(bench, before, "torch.tensor(", "(", "max().item()", "max()")


@pytest.mark.parametrize(
    "program",
    [
        patched(HEAD, "for step", "net.add_module('critic', nn.Linear(2, 2))\nfor step") + "    loss = net(x).var()\n",
        patched(HEAD, "for step", "s = nn.Parameter(torch.ones(()))\nsecond = torch.optim.SGD([s], 0.1)\nfor step")
        + "    second.zero_grad()\n    (s * s).backward()\n    second.step()\n    loss = net(x).var() + s.item()\n",
    ],
    ids=["a part that is attached later", "alternating updates"],
)
def test_what_another_optimizer_may_train_is_left_alone(program, bench):
    bench.holding(train=program + TAIL)

    status, report = bench.apply(*SHORT)

    assert (status, report["findings"]) == (0, [])


@pytest.mark.parametrize("program", sorted((FIXTURES / "cuts-on-purpose").glob("*.py")), ids=lambda path: path.stem)
def test_a_cut_that_is_meant_is_left_alone(program, bench):
    bench.holding(train=program.read_text())

    status, report = bench.apply()

    assert (status, report["findings"]) == (0, [])


def test_values_that_cannot_be_followed_are_not_detached_unasked(bench):
    term = "    term = np.abs(net(x).numpy()).mean().astype('float32')\n"
    bench.holding(train=HEAD + term + "    loss = net(x).var() + term\n" + TAIL)

    status, report = bench.apply(*SHORT)

    assert (status, report["written"], len(report["findings"][0]["choices"])) == (1, [], 2), report
