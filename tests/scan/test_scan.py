"""What `check` finds from the source alone."""

import subprocess
import sys
import textwrap

import pytest
from support import BROKEN, FIXGRAPH, FIXTURES, GATE_LAYER, fixgraph, project_of, report_of, write

from codemods import rules
from codemods.engine import scan
from codemods.flow.interpreter import flow_of
from codemods.source.file_set import Dependencies
from codemods.source.project import Project
from fixgraph import __version__

NETWORK = """\
import torch
import torch.nn.functional as F
from torch import nn
from elsewhere import Unseen
from parts import Normed, Scaled

class Net(nn.Module):
    def __init__(self, learn=False):
        super().__init__()
        self.fc, self.learn = None, learn
        self.fc = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4)
        self.relu = nn.ReLU(inplace=True)
        self.drop = nn.Dropout()
        self.normed = nn.ModuleList(Normed() for _ in range(2))
        self.scaled = Scaled()
        self.unseen = nn.ModuleList()
        self.unseen.append(Unseen())
        self.fixed = nn.Parameter(torch.ones(4), requires_grad=False)
        self.optional = nn.Parameter(torch.ones(4), requires_grad=learn)
        self.trained = nn.Parameter(torch.ones(4))
        self.memo = None

    def keep(self, name, value):
        self.register_buffer(name, value)

    def forward(self, x):
"""
PARTS = """
    from torch import nn

    class Normed(nn.Module):
        def __init__(self):
            self.norm = nn.RMSNorm(4)
        def forward(self, x, context=None):
            return x + self.norm(x)

    class Scaled(nn.Module):
        def forward(self, x):
            return x * 2
"""


def likely(body):
    project = project_of(net=NETWORK + textwrap.indent(body, " " * 8), parts=PARTS)
    return [finding for finding in scan(project) if finding.confidence == "likely"]


@pytest.mark.parametrize(
    "body",
    [
        "x += self.fc(x)  # !",
        "y = self.normed[0](x=x)\nx += y  # !",
        "y = self.unseen[0](x=x)\nx += y  # !",
        "for layer in self.normed:\n    x += layer(x)  # !",
        "h = self.relu(self.fc(x))\nh += x  # !",
        "h = torch.softmax(self.fc(x), 1)\nview = h.view(-1)\nview /= 2  # !",
        "h = self.fc(x)\ny = h * self.trained\nh -= 1  # !",
        "q, k = self.fc(x).chunk(2, -1)\nq *= 0.5  # !",
        "if self.memo is None:\n    self.memo = self.fixed.cos()  # !",
        "if self.memo is None:\n    self.keep('memo', self.trained * 2)  # !",
    ],
)
def test_is_reported(body):
    line = NETWORK.count("\n") + 1 + body[: body.index("# !")].count("\n")
    assert [finding.at.place.line for finding in likely(body)] == [line]


@pytest.mark.parametrize(
    "body",
    [
        "identity = x\nout = self.relu(self.fc(x))\nout = self.norm(self.fc(out))\nout += identity",
        "h = self.fc(x)\nh += self.drop(h)",
        "h = self.fc(x)\nh += self.scaled(h)",
        "h = self.fc(x).sigmoid().clone()\nh += 1",
        "h = self.fc(x).sigmoid()\nh = h + 1\nh *= 2",
        "with torch.no_grad():\n    x += self.fc(x)",
        "count = 0\nfor layer in self.normed:\n    count += 1",
        "outs = []\nouts += [self.fc(x)]",
        "total = 0\nfor layer in self.normed:\n    total += layer(x).sum()",
        "h = self.fc(x)\nif self.learn:\n    return h.relu()\nh += 1",
        "x += self.fc(x)  # fixgraph: ignore[FG301]",
        "if self.memo is None:\n    self.memo = self.fixed.cos().detach()",
        "if self.memo is None:\n    self.memo = torch.arange(4) * 2",
        "if self.memo is None:\n    with torch.no_grad():\n        self.memo = self.trained * 2",
        "self.memo = self.fc(x).square().mean()",
    ],
)
def test_is_not_reported(body):
    assert likely(body) == []


@pytest.mark.parametrize(
    ("body", "safety"),
    [
        ("h = self.fc(x).sigmoid()\nh *= 2", [True]),
        ("h = self.fc(x).sigmoid()\nh += self.trained", [False]),
        ("h = self.fc(x).sigmoid()\nouts.append(h)\nh *= 2", [False]),
        ("h = self.fc(x).sigmoid()\nskip = h\nh *= 2\nreturn skip", []),
        ("if self.memo is None:\n    self.memo = self.fixed.cos()", [True]),
        ("if self.memo is None:\n    self.memo = self.fixed * x", [False]),
        ("if self.memo is None:\n    self.memo = self.fixed * self.scaled.gain", [False]),
        ("if self.memo is None:\n    t = torch.arange(len(x))\n    self.memo = torch.outer(t, self.fixed)", [True]),
        ("model.requires_grad_(True)\nif self.memo is None:\n    self.memo = self.fixed.cos()", [True]),
        ("model.net.requires_grad_(True)\nif self.memo is None:\n    self.memo = self.fixed.cos()", [False]),
        ("if self.memo is None and not self.learn:\n    self.memo = self.optional.cos()", [True]),
        ("if self.memo is None:\n    self.memo = self.optional.cos()", []),
        ("if self.memo is None or not self.learn:\n    self.memo = self.optional.cos()", []),
        ("self.fixed.requires_grad_(True)\nif self.memo is None:\n    self.memo = self.fixed.cos()", []),
    ],
)
def test_a_fix_is_safe_only_where_the_source_proves_it(body, safety):
    [finding] = likely(body)
    assert [fix.safe for fix in finding.fixes] == safety


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ("shown = h.detach()", "if step % 20 == 0:\n    print(shown)", "reads the same tensor as `shown`"),
        ("taps = {'h': h[0]}", "return taps", "reads the same tensor as `taps`"),
        ("self.last = h", "return self.last", "`self.last` holds the same tensor"),
        ("shown = h.detach()", "print(shown.shape)", ""),
        ("shown = h.detach().clone()", "print(shown)", ""),
        ("shown = h\nh = h.exp()", "print(shown)", ""),
    ],
)
def test_an_alias_that_no_run_may_reach_declines_the_fix(before, after, reason):
    [finding] = likely(f"h = self.fc(x).sigmoid()\n{before}\nh *= 3\n{after}")
    assert reason in finding.declined
    assert bool(finding.fixes) == (not reason)


@pytest.mark.parametrize(
    ("other_caller", "reason"),
    [
        ("scale(p)", "drops the result"),
        ("q = scale(p[0])\n    return p", "f.py:8 reads the same tensor as `p`"),
        ("return scale(p)\ndef outer(r):\n    s = validate(r)\n    return r", "f.py:10 reads the same tensor as `r`"),
        ("p = scale(p)\n    return p", ""),
    ],
)
def test_every_caller_counts(other_caller, reason):
    helper = "import torch\ndef scale(t):\n    y = torch.sin(t)\n    t *= 3\n    return t + y\n"
    [finding] = scan(project_of(f=f"{helper}def validate(p):\n    {other_caller}\n"))
    assert reason in finding.declined
    assert bool(finding.fixes) == (not reason)


def test_a_second_backward_is_a_stale_forward_only_if_the_weights_moved():
    folder = FIXTURES / "stale-forward" / "batchnorm-and-dropout"
    train, sam = (folder / "train.py").read_text(), (folder / "sam.py").read_text()

    assert [finding.rule for finding in scan(project_of(train=train, sam=sam))] == ["FG201"]
    unmoved = scan(project_of(train=train, sam=sam.replace("p.add_(offset)", "p.grad.add_(offset)")))
    assert [finding.rule for finding in unmoved] == ["FG205"]
    repaired = train.replace("loss.backward()  #", "criterion(model(images), target).backward()  #")
    assert scan(project_of(train=repaired, sam=sam)) == []


def test_possible_findings_show_only_with_all(tmp_path):
    write(tmp_path, f="import torch\ndef f(x):\n    é = torch.exp(x); é += 1\n    return é\n")

    assert report_of("check", ".", cwd=tmp_path)[0] == 0
    status, report = report_of("check", "--all", ".", cwd=tmp_path)
    expected = {"rule": "FG301", "path": "f.py", "line": 3, "column": 23, "confidence": "possible"}
    assert (status, report["schema"]) == (1, 1)
    assert report["findings"][0].items() >= expected.items()


def test_check_imports_neither_torch_nor_libcst():
    program = "import sys; sys.modules |= dict(torch=None, libcst=None); from fixgraph.__main__ import main; main()"
    folder = FIXTURES / "saved-tensor-overwritten" / "residual"
    done = subprocess.run([sys.executable, "-c", program, "check", folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "model.py:12:9" in done.stdout


def test_the_users_text_is_not_read_as_markup_or_escapes(tmp_path):
    write(tmp_path, net=NETWORK + "        x += self.fc(x)  # [red]\x1b[2J[/bold]\n")
    assert "# [red][/bold]\n" in fixgraph("check", ".", cwd=tmp_path).stdout


def test_version(tmp_path):
    assert fixgraph("--version", cwd=tmp_path).stdout == f"fixgraph {__version__}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_report_that_cannot_be_printed_is_an_error(tmp_path):
    with open("/dev/full", "w") as full:
        done = subprocess.run([FIXGRAPH, "check", write(tmp_path, a=GATE_LAYER)], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (2, b"error: cannot print the report: No space left on device\n")


@pytest.mark.parametrize(("kept", "lines"), [("loss", [7]), ("loss.detach()", [])])
def test_lightning_calls_backward_on_what_a_training_step_returns(kept, lines):
    module = f"""\
        import lightning, torch
        class Net(lightning.LightningModule):
            def __init__(self):
                self.fc, self.losses = torch.nn.Linear(4, 4), []
            def training_step(self, batch):
                loss = self.fc(batch).sum()
                self.losses.append({kept})
                return loss
    """
    assert [finding.at.place.line for finding in scan(project_of(net=module))] == lines


def test_the_documented_example_is_a_whole_rule_and_no_run_clears_its_finding(bench, tmp_path, monkeypatch, request):
    example = rules.__doc__.partition("of that kind:\n\n")[2].partition("\nThe helpers")[0]
    (tmp_path / "backward_creates_graph.py").write_text(textwrap.dedent(example))
    monkeypatch.setattr(rules, "__path__", [*rules.__path__, str(tmp_path)])
    rules.all_rules.cache_clear()
    request.addfinalizer(rules.all_rules.cache_clear)
    bench.holding(train=BROKEN.replace("backward()", "backward(create_graph=True)"))

    checked = bench.fixgraph("check", "--no-cache", "--select", "FG199").stdout
    status, report = bench.apply("--no-cache")

    assert "train.py:7:5" in checked and "use `torch.autograd.grad`" in checked and "fixgraph apply" not in checked
    assert (status, [(f["rule"], f["status"]) for f in report["findings"]]) == (
        1,
        [("FG301", "verified"), ("FG199", "declined")],
    )


def test_a_callee_is_analysed_once_and_each_scan_still_depends_on_its_files():
    train = "from parts import Net\ndef step(x):\n    Net()(x).sum().backward()\n"
    parts = """
        from layers import Inner
        class Net:
            def __init__(self):
                self.inner = Inner()
            def forward(self, x):
                return self.inner(x)
    """
    sources = project_of(a=train, b=train, parts=parts, layers="class Inner: pass").sources
    flows = []
    for path in (path for path in sources if path.stem in ("a", "b")):
        sources.dependencies, project = Dependencies(), Project(sources)
        scan(project, [path])
        assert {file.stem for file in sources.dependencies.read} >= {"parts", "layers"}
        flows.append(flow_of(project, project.named("forward")[0], depth=1))
    assert flows[0] is flows[1]
