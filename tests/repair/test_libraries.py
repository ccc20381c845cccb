"""Faults in and around released libraries. Each is mended in the user's code, with the library's own call."""

import textwrap

import pytest
from support import SHORT, write
from test_rotary import TRAIN as ROTARY

LOOP = """
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for x in {batches}:
    loss = {forward}.square().mean()
    optimizer.zero_grad()
    loss.backward({flag})
    optimizer.step()
"""
SHUFFLED = "torch.utils.data.DataLoader(3 * torch.rand(16, 5, 4), 2, shuffle=True)"
ONE_RECORDING = "(3 * torch.rand(2, 40, 4)).split(5, dim=1)"
AT_ONCE, STEP_BY_STEP = "model(x)", "sum(model(frame) for frame in x.unbind(1))"
SINABS = "import sinabs.layers as sl", "sl.LIF(tau_mem=2.0, norm_input=False)", AT_ONCE
RECURRENT = "import sinabs.layers as sl", "sl.LIFRecurrent(2.0, nn.Linear(6, 6))", AT_ONCE
SNNTORCH = "import snntorch as snn", "nn.Sequential(snn.Leaky(0.9, init_hidden=True))", STEP_BY_STEP
JELLY = "from spikingjelly.activation_based import neuron", "neuron.LIFNode()", STEP_BY_STEP


def added(report):
    return [line[1:] for line in report["diff"].splitlines() if line.startswith("+") and not line.startswith("+++")]


@pytest.mark.parametrize(
    ("library", "batches", "flag", "lines"),
    [
        (
            SINABS,
            SHUFFLED,
            "retain_graph=True",
            ["import sinabs", "    sinabs.reset_states(model)", "    loss.backward()"],
        ),
        (SINABS, ONE_RECORDING, "", ["import sinabs", "    sinabs.zero_grad(model)"]),
        (
            RECURRENT,
            SHUFFLED,
            "",
            [
                "    for module in model.modules():",
                "        if isinstance(module, sl.LIFRecurrent):",
                "            module.reset_states()",
            ],
        ),
        (SNNTORCH, SHUFFLED, "", ["    snn.Leaky.reset_hidden()"]),
        (SNNTORCH, ONE_RECORDING, "", ["    snn.Leaky.detach_hidden()"]),
        (
            JELLY,
            SHUFFLED,
            "",
            ["from spikingjelly.activation_based import functional", "    functional.reset_net(model)"],
        ),
    ],
    ids=["sinabs reset", "sinabs detach", "sinabs recurrent", "snntorch nested", "snntorch detach", "spikingjelly"],
)
def test_spiking_state(library, batches, flag, lines, bench):
    imports, neuron, forward = library
    head = f"import torch\nfrom torch import nn\n{imports}\n\n"
    model = f"model = nn.Sequential(nn.Linear(4, 6), {neuron}, nn.Linear(6, 2))"
    bench.holding(train=head + model + LOOP.format(batches=batches, forward=forward, flag=flag))

    status, report = bench.apply(*SHORT)

    [finding] = report["findings"]
    assert (status, finding["status"], added(report)) == (0, "verified", lines)
    assert f"in the installed package `{imports.split()[1].split('.')[0]}`" in finding["message"]


SAM = """
    import torch
    from pytorch_optimizer import SAM
    from torch import nn

    backbone, model = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    optimizer = SAM(model.parameters(), torch.optim.SGD, lr=0.1)
    for x in torch.randn(8, 6, 4):
        features = {features}
        output = model(features)
        output.square().mean().backward()
        optimizer.first_step(zero_grad=True)
        {second}.square().mean().backward()
        optimizer.second_step(zero_grad=True)
"""


@pytest.mark.parametrize(
    ("features", "second", "mended"),
    [("x", "output", "model(features)"), ("backbone(x)", "model(features)", "model(features.detach())")],
)
def test_sam(features, second, mended, bench):
    bench.holding(train=SAM.format(features=features, second=second))

    status, report = bench.apply(*SHORT)

    assert (status, added(report)) == (0, [f"    {mended}.square().mean().backward()"])


def test_a_cache_in_the_installed_rotary_embedding_is_detached_from_outside(bench):
    bench.holding(train=ROTARY)

    status, report = bench.apply(*SHORT)

    [finding] = report["findings"]
    assert (status, added(report)) == (0, ["    model.rotary.cached_freqs = model.rotary.cached_freqs.detach()"])
    assert "in the installed package `rotary_embedding_torch`" in finding["message"]


PACKAGE = """
    import torch


    def fit(model, batches):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in batches:
            optimizer.zero_grad()
            model.training_step(batch).backward()
            optimizer.step()


    def scaled(x):
        x *= 2
        return x


    def gated(x):
        gate = x.sigmoid()
        gate += 1
        return gate
"""
MODEL = """
    import sys

    import torch
    from torch import nn

    sys.path.append("site-packages")
    import kit


    class Model(nn.GRU):
        carry = None

        def training_step(self, batch):
            {}
            return y.square().mean()


    kit.fit(Model(4, 4), torch.randn(40, 2, 4).split(5))
"""


def with_a_package(bench, *lines):
    bench.holding(train=textwrap.dedent(MODEL).format("\n        ".join(lines)))
    write(bench.folder / "site-packages", kit=PACKAGE)
    return bench.apply("--", "python", "train.py")


def test_state_is_detached_in_the_step_where_a_trainer_owns_the_loop(bench):
    status, report = with_a_package(bench, "y, self.carry = self(batch, self.carry)")
    assert (status, added(report)) == (0, ["        self.carry = self.carry.detach()"])


def test_a_package_that_writes_to_its_argument_is_given_a_copy(bench):
    status, report = with_a_package(bench, "h = self(batch)[0].tanh()", "y = kit.scaled(h)")
    assert (status, added(report)) == (0, ["        y = kit.scaled(h.clone())"])


def test_a_fault_that_lies_wholly_in_a_package_is_named_and_left(bench):
    status, report = with_a_package(bench, "y = kit.gated(self(batch)[0])")

    [finding] = report["findings"]
    assert (status, report["diff"], finding["path"]) == (1, "", "site-packages/kit.py")
    assert "in the installed package `kit`" in finding["message"]
