"""`check` against real torch: each program is run, and has a finding on its marked line if and only if it fails."""

import re
import textwrap

import pytest
import torch
from support import project_of

from codemods.engine import scan
from codemods.source import torch_facts as facts

IMPORTS = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
NETWORK = """
def block(n, act=nn.ReLU):
    parts = [nn.Linear(n, n)]
    parts.append(act())
    return nn.Sequential(*parts)

class Unit(nn.Sequential):
    def __init__(self, n):
        super().__init__(nn.Linear(n, n), nn.Tanh())

class Maybe(nn.Module):
    def __init__(self, act=True):
        super().__init__()
        self.fc, self.act = nn.Linear(4, 4), nn.ReLU() if act else nn.Identity()
    def forward(self, x):
        return self.act(self.fc(x))

class Net(nn.Module):
    def __init__(self, wide=True, rate=0.0):
        super().__init__()
        self.fc, self.wide = nn.Linear(4, 4), wide
        self.gain = nn.Parameter(torch.ones(4))
        self.register_buffer("mean", torch.zeros(4))
{init}
    def forward(self, x):
{forward}

net = nn.Sequential(nn.Linear(4, 4), Net())
for step in range(3):
    net(torch.rand(4, 4)).square().sum().backward()
"""
LOOP = """
net, critic = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
rnn = nn.GRU(4, 4)
opt = torch.optim.SGD([*net.parameters(), *rnn.parameters()], lr=0.1)
critic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)
data = [torch.rand(4, 4) for _ in range(4)]
"""
ERRORS = "a second time|inplace|in-place|out=... arguments"

LAYERS = [
    # Writes
    "h = self.fc(x).sigmoid()\nh[:, 0] = 0  # FG301\nreturn h",
    "h = self.fc(x)\nh[:, 0] = 0\nreturn h",
    "h = F.softmax(self.fc(x), -1)\nh.masked_fill_(x > 0, 0)  # FG301\nreturn h",
    "h = self.fc(x)\nh.masked_fill_(x > 0, 0)\nreturn F.softmax(h, -1)",
    "h = self.fc(x)\nh /= h.norm(dim=-1, keepdim=True)  # FG301\nreturn h",
    "h = self.fc(x)\nh -= h.mean(-1, keepdim=True)\nreturn h",
    "h = self.fc(x)\nh[:, :2] = h[:, :2].clamp(0, 1)  # FG301\nreturn h",
    "h = self.fc(x)\nh[:, :2] = h[:, :2].sigmoid()\nreturn h",
    "h = self.fc(x)\nh[:, 1] *= h[:, 0]  # FG301\nreturn h",
    "h = self.fc(x)\ntorch.mul(h, 2, out=h)  # FG301\nreturn h",
    "keep = x > 0\nh = self.fc(x).masked_fill(keep, 0)\nkeep[:, 0] = False  # FG301\nreturn h",
    "keep = x > 0\nh = self.fc(x).masked_fill(keep, 0)\nkeep = keep.clone()\nkeep[:, 0] = False\nreturn h",
    "h = torch.zeros(4, 4)\nfor t in range(1, 4):\n    h[t] = h[t - 1] * self.gain + x[t]  # FG301\nreturn h",
    "h = torch.zeros(4, 4)\nfor t in range(4):\n    h[t] = torch.tanh(x[t] * self.gain)\nreturn h",
    "q, k = map(lambda t: t.view(4, 2), self.fc(x).chunk(2, -1))\nq *= 2  # FG301\nreturn q * k",
    "outs = [self.fc(x).relu() for _ in range(2)]\nouts[0] += outs[1]  # FG301\nreturn outs[0]",
    "outs = [self.fc(x) for _ in range(2)]\nouts[0] += self.fc(outs[1])\nreturn outs[0]",
    "h = self.fc(x) * self.mean\nwith torch.no_grad():\n    self.mean.add_(1)  # FG301\nreturn h",
    "with torch.no_grad():\n    self.mean.add_(1)\nreturn self.fc(x) * self.mean",
    "score = self.fc(x).sigmoid()\nscore *= 2\nreturn x[score.argmax(0)]",
    # Branches
    "h = self.fc(x)\nif self.wide:\n    h = h + self.fc(h)\nh *= 2\nreturn h",
    "h = self.fc(x)\nif self.wide:\n    h = h.relu()\nif x.dim() == 2:\n    h += x  # FG301\nreturn h",
    "h = self.fc(x)\nif self.wide:\n    h = h.relu()\nif not self.wide:\n    h += x\nreturn h",
    "h = self.fc(x).sigmoid()\nif not self.training:\n    h *= 2\nreturn h",
    "h = self.fc(x).sigmoid()\nif h.requires_grad:\n    return h * 2\nreturn h.mul_(2)",
    "h = self.fc(x).relu()\nreturn h.log1p() if self.training else h.log1p_()",
    # Layers
    "self.a = nn.ReLU()\nself.b = nn.Dropout(0.1, inplace=True)  # FG301\n--\nreturn self.b(self.a(self.fc(x)))",
    "self.a = nn.ReLU(True)\nself.b = nn.Dropout(0.1)\n--\nreturn self.b(self.a(self.fc(x)))",
    "self.a = nn.Sequential(nn.Sigmoid(), nn.LeakyReLU(0.2, True))  # FG301\n--\nreturn self.a(x)",
    "self.a = nn.ReLU(inplace=True)  # FG301\n--\nreturn self.fc(x) + self.a(x)",
    "self.a = block(4)\n--\nh = self.a(x)\nh += x  # FG301\nreturn h",
    "self.a = block(4, nn.Identity)\n--\nh = self.a(x)\nh += x\nreturn h",
    "self.a = Unit(4)\n--\nh = self.a(x)\nh += x  # FG301\nreturn h",
    "self.a = Maybe(act=False)\n--\nh = self.a(x)\nh += x\nreturn h",
    "self.a = nn.Dropout(rate)\n--\nh = self.a(self.fc(x).relu())\nh += x  # FG301\nreturn h",
    "self.a = nn.ModuleList([nn.ReLU(), nn.Linear(4, 4)])\n--\nfor f in self.a:\n    x = f(x)\nx += 1\nreturn x",
    # Weights
    "self.gain[:2] = 0  # FG302\n--\nreturn x * self.gain",
    "self.gain.data[:2] = 0\n--\nreturn x * self.gain",
    "self.fc.bias.requires_grad = False\nself.fc.bias.fill_(0)\n--\nreturn self.fc(x)",
    "self.gain.clamp_(0, 1)  # FG302\nreturn x * self.gain",
    "self.scale = self.gain.exp()  # FG103\n--\nreturn x * self.scale",
    "self.scale = self.gain.detach().exp()\n--\nreturn x * self.scale",
    # State
    "self.h = torch.zeros(4)\n--\nself.h = torch.tanh(self.fc(x) + self.h)  # FG102\nreturn self.h",
    "self.h = torch.zeros(4)\n--\nself.h = torch.tanh(self.fc(x) + self.h.detach())\nreturn self.h",
    "self.h = torch.zeros(4)\n--\nh = torch.tanh(self.fc(x) + self.h)\nself.h = h.detach()\nreturn h",
    "self.h = torch.zeros(4)\nfor row in x:\n    self.h = torch.tanh(self.fc(row) + self.h)\nreturn self.h",
    "self.h = None\n--\nif self.h is None:\n    self.h = x * 0\nself.h = self.fc(x * self.h)  # FG102\nreturn self.h",
    "self.mean = 0.9 * self.mean + 0.1 * x.mean(0)  # FG104\nreturn x - self.mean",
    "self.mean = 0.9 * self.mean + 0.1 * x.mean(0).detach()\nreturn x - self.mean",
    "self.mean.lerp_(x.mean(0), 0.1)  # FG104\nreturn x - self.mean",
    "self.last = self.fc(x).softmax(-1)\nreturn self.last",
    "self.n = 0\n--\nif 4 > self.n:\n    self.n = 4\n    self.t = self.gain.cos()  # FG101\nreturn x * self.t",
]

LOOPS = [
    "h = None\nfor x in data:\n    y, h = rnn(x, h)  # FG102\n    y.sum().backward()\n    opt.step()",
    "h = None\nfor x in data:\n    y, h = rnn(x, h)  # FG102\n    y.sum().backward(retain_graph=True)\n    opt.step()",
    "h = None\nfor x in data:\n    y, h = rnn(x, h)\n    y.sum().backward()\n    h = h.detach()",
    "h = None\nfor x in data:\n    y, h = rnn(x, h if h is None else h.detach())\n    y.sum().backward()",
    "from torch.utils._pytree import tree_map\nh = torch.zeros(1, 4)\n"
    "for x in data:\n    y, h = rnn(x, tree_map(torch.Tensor.detach, h))\n    y.sum().backward()",
    "def each(f, h):\n    return f(h)\nh = torch.zeros(1, 4)\n"
    "for x in data:\n    y, h = rnn(x, each(torch.detach, h))\n    y.sum().backward()",
    "z = net(data[0])  # FG103\nfor x in data:\n    critic(z * x).sum().backward()",
    "with torch.no_grad():\n    z = net(data[0])\nfor x in data:\n    critic(z * x).sum().backward()",
    "loss = 0\nfor x in data:\n    loss += net(x).sum()\n    loss.backward()  # FG203",
    "a = 0\nfor i, x in enumerate(data):\n    a += net(x).sum()\n    if i % 2:\n        a.backward()\n        a = 0",
    "for loss in [net(x).sum() for x in data]:\n    loss.backward()",
    "z = net(data[0])\nz.sum().backward()  # FG205\ncritic(z).sum().backward()",
    "z = net(data[0])\nz.sum().backward(retain_graph=True)\ncritic(z).sum().backward()",
    "loss = net(data[0]).sum()\nif data:\n    loss.backward()\nelse:\n    (2 * loss).backward()",
    "z = net(data[0])\na = critic(z).sum()  # FG202\na.backward()\ncritic_opt.step()\ncritic(z).sum().backward()",
    "z = net(data[0])\ncritic(z.detach()).sum().backward()\ncritic_opt.step()\ncritic(z).sum().backward()",
    "a = critic(net(data[0])).sum()\ncritic(data[1]).sum().backward()\ncritic_opt.step()\na.backward()  # FG204",
    "a = critic(net(data[0])).sum()\ncritic(data[1]).sum().backward()\na.backward()\ncritic_opt.step()",
    "def learn(q, q_opt, x):\n    a = q(net(x)).sum()\n    q(x).sum().backward()\n    q_opt.step()\n"
    "    a.backward()  # FG204\nlearn(critic, critic_opt, data[0])",
    "def learn(q, p_opt, x):\n    a = q(x).sum()\n    q(net(x)).sum().backward()\n    p_opt.step()\n"
    "    a.backward()\nlearn(critic, opt, data[0])",
    "def update(o, loss):\n    loss.backward()\n    o.step()\n"
    "a, b = critic(data[0]).sum(), critic(net(data[1])).sum()\nupdate(critic_opt, a)\nupdate(opt, b)  # FG204",
    "net(data[0]).sum().backward()\nfor p in net.parameters():\n    p -= 0.1 * p.grad  # FG302",
    "net(data[0]).sum().backward()\nfor p in net.parameters():\n    p.data -= 0.1 * p.grad",
    "w = torch.ones(4, requires_grad=True)\n(w * w).sum().backward()\nw -= w.grad  # FG302",
    "w = torch.ones(4, requires_grad=True)\n(w * w).sum().backward()\nwith torch.no_grad():\n    w -= w.grad",
]

METER = "class Meter:\n    total = 0\n    def add(self, value, n):\n        self.total += value * n\nmeter = Meter()\n"
STEP = "for x in data:\n    loss = net(x).sum()\n    loss.backward()\n"
LEAKS = [
    f"kept = 0\n{STEP}    kept += loss  # FG104",
    f"kept = 0\n{STEP}    kept += loss.item()",
    f"kept = 0\n{STEP}    kept = kept + loss / 4  # FG104",
    f"kept = 0\n{STEP}    kept = 0.9 * kept + 0.1 * loss  # FG104",
    "def cut(v):\n    if torch.is_tensor(v):\n        return v.detach()\n    return v\n"
    f"kept = 0\n{STEP}    kept += cut(loss)",
    f"log = []\n{STEP}    log.append(loss)  # FG104\nkept = log[0]",
    f"log = []\n{STEP}    log.append(float(loss.detach()))\nkept = log[0]",
    f"log = {{'a': 0}}\n{STEP}    log['a'] += loss  # FG104\nkept = log['a']",
    f"kept = 0\n{STEP}    for value in {{'a': loss}}.values():\n        kept += value  # FG104",
    f"{METER}{STEP}    meter.add(loss, 4)  # FG104\nkept = meter.total",
    f"{METER}{STEP}    meter.add(loss.item(), 4)\nkept = meter.total",
    "net.eval()\nkept = 0\nfor x in data:\n    kept += F.mse_loss(net(x), x)  # FG104",
    "net.eval()\nkept = 0\nfor x in data:\n    with torch.no_grad():\n        kept += F.mse_loss(net(x), x)",
]


def marks(program):
    lines = enumerate(program.split("\n"), 1)
    return [(mark[1], number) for number, line in lines if (mark := re.search(r"# (FG\d+)", line))]


def found(program):
    return [(finding.rule, finding.at.place.line) for finding in scan(project_of(a=program), include_possible=False)]


def fails(program):
    try:
        exec(program, {})
    except RuntimeError as error:
        assert re.search(ERRORS, str(error))
        return True
    return False


@pytest.mark.parametrize("body", LAYERS)
def test_a_layer(body):
    init, forward = (textwrap.indent(part, " " * 8) for part in body.rpartition("\n--\n")[::2])
    program = IMPORTS + NETWORK.format(init=init, forward=forward)
    assert (found(program), fails(program)) == (marks(program), bool(marks(program)))


@pytest.mark.parametrize("body", LOOPS)
def test_a_training_loop(body):
    program = IMPORTS + LOOP + body
    assert (found(program), fails(program)) == (marks(program), bool(marks(program)))


@pytest.mark.parametrize("body", LEAKS)
def test_a_record(body):
    program = IMPORTS + LOOP + body
    exec(program, variables := {})
    has_graph = getattr(variables["kept"], "grad_fn", None) is not None
    assert (found(program), has_graph) == (marks(program), bool(marks(program)))


def saves(name, which):
    """None if the name is a layer's, or the function needs more arguments."""
    function = (
        getattr(torch.nn.functional, name, None) or getattr(torch, name, None) or getattr(torch.linalg, name, None)
    )
    for more in ((), (1,), (2,)) if callable(function) else ():
        given = torch.rand(4, 4, requires_grad=True) * 0.5
        try:
            result = function(given, *more)
        except (TypeError, RuntimeError, AttributeError, IndexError):
            continue
        (given if which == "input" else result).detach().mul_(2)
        try:
            result.sum().backward()
        except RuntimeError:
            return True
        return False
    return None


@pytest.mark.filterwarnings("ignore:Implicit dimension")
@pytest.mark.parametrize(("which", "names"), [("input", facts.SAVE_INPUT), ("output", facts.SAVE_OUTPUT)])
def test_torch_saves_what_the_scan_takes_it_to(which, names):
    answers = {name: saves(name, which) for name in names}
    assert [name for name, answer in answers.items() if answer is False] == []
    assert sum(map(bool, answers.values())) > len(names) / 2
