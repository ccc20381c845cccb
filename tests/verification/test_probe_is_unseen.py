"""A program that runs without the probe runs with it, whatever it holds and does."""

from support import BROKEN, MENDED

ODD = """\
import collections, dataclasses, enum, fractions, logging, types, unittest.mock, weakref
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode


class Touchy:
    __slots__ = ("unset",)

    def __getattr__(self, name):
        raise SystemExit(f"asked for {name}")


class Lazy(dict):
    def items(self):
        raise SystemExit("loaded")

    __len__ = __iter__ = items


class Tagged(torch.Tensor):
    pass


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, name):
        ctx.name = name
        return 2 * x, x.argmax()

    @staticmethod
    def backward(ctx, grad, _):
        return 2 * grad, None


with torch.inference_mode():
    frozen = torch.ones(300, 300)
held = types.SimpleNamespace(
    tensors=[
        torch.eye(3).to_sparse(), torch.eye(3).to_sparse_csr(), torch.empty(3, device="meta"), torch.empty(0), frozen,
        torch.ones(1, dtype=torch.complex64), torch.ones(2).as_subclass(Tagged), torch.ones(2, 2).to_mkldnn(),
        torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), torch.ones(2).to(torch.float8_e4m3fn),
        torch.ones(1, 1).to_sparse(), torch.empty(2, dtype=torch.uint4),
    ],
    numbers=[10**400, float("nan"), fractions.Fraction(1, 3), enum.IntEnum("Level", "low").low],
    others=[Touchy(), Lazy(a=1), unittest.mock.MagicMock(), weakref.proxy(nn.ReLU()), {(1, 2): 3}],
    lazy=nn.LazyBatchNorm1d(),
    counts=collections.defaultdict(int),
)
held.itself = held
model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def forward():
    doubled, _ = Twice.apply(model(torch.randn(3, 4)), "gate")
    gate = torch.sigmoid(doubled)
    gate += 1
    return gate


def train():
    for step in range(6):
        scratch = torch.ones(3)
        gone = weakref.ref(scratch)
        gate = forward()
        optimizer.zero_grad()
        gate.sum().backward()
        optimizer.step()
        del scratch
        assert step < 1 or gone() is None
        print("1e999 -0. 1." + "9" * 400, gate.sum(), torch.tensor([1, 2]))
        logging.warning("%d", "no number")
        with FakeTensorMode():
            (torch.rand(3, requires_grad=True) * 2).sum()
    torch.jit.trace(model.eval(), torch.ones(1, 4))
    torch.vmap(torch.sin)(torch.ones(2, 2))


train()
"""


def test_a_program_with_odd_state_is_repaired(bench):
    bench.holding(train=ODD)

    status, report = bench.apply()

    assert (status, [finding["edit"] for finding in report["findings"]]) == (0, [["    return gate + 1"]]), report


UNSEEN_SLICE = """\
import torch
from torch import nn


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.rates = nn.Parameter(torch.rand(4), requires_grad=False)
        self.table = None

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(8.0)[:, None] * self.rates
        with torch._C.DisableTorchFunction():
            angles = self.table[: len(x)]
        return x * angles.cos()


model = nn.Sequential(nn.Linear(4, 4), Positions()).requires_grad_(True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(6):
    optimizer.zero_grad()
    model(torch.randn(3, 4)).square().mean().backward()
    optimizer.step()
"""


def test_a_cache_is_repaired_where_no_function_mode_sees_its_slice_as_on_torch_2_1(bench):
    bench.holding(train=UNSEEN_SLICE)

    status, report = bench.apply()

    detached = "            self.table = (torch.arange(8.0)[:, None] * self.rates).detach()"
    assert (status, [finding["edit"] for finding in report["findings"]]) == (0, [[detached]]), report


def test_a_failure_of_the_probe_is_not_blamed_on_the_program(bench):
    breaks_the_probe = "import sys, torch\nsys.modules['_fixgraph_probe.record.updates'].measure = None\n"
    bench.holding(train=breaks_the_probe + MENDED)

    status, report = bench.apply()

    assert status == 2
    assert report["errors"][0].startswith("fixgraph's probe failed at train.py:9, and not your program: TypeError")


def test_a_variable_that_shows_no_attributes_is_passed_over(bench):
    """As a `TypeVar` does since Python 3.12."""
    closed = "class Closed:\n    __dict__ = property(lambda self: self.none)\n\nT = Closed()\n"
    bench.holding(train=closed + BROKEN)

    status, report = bench.apply()

    assert (status, report["findings"][0]["status"]) == (0, "verified")


def test_an_error_of_fixgraphs_own_is_no_traceback(bench, monkeypatch):
    monkeypatch.setattr("fixgraph.commands.apply.repair_by_running", None)
    bench.holding(train=MENDED)

    done = bench.fixgraph("apply", ".")

    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "fixgraph itself failed: TypeError(" in done.stderr
