"""The loop around the rules: many faults, its limits, the files that have a say, and what it only suggests."""

import sys

import pytest
from support import BROKEN, MENDED, SHORT, contents, git_apply, write

from codemods.findings import Fix
from codemods.operators import out_of_place
from codemods.rewriting import edits
from fixgraph.repair import candidates
from verifier.run.runner import Runner

LOOP = """
    for x in torch.randn(8, 6, 4):
        net(x).square().mean().backward()
        with torch.no_grad():
            for weight in net.parameters():
                weight -= 0.01 * weight.grad
        net.zero_grad()
"""
FAULTS = [
    "x += super().forward(x)",
    "x = super().forward(x).sigmoid()\n            x *= 2",
    "x = super().forward(x).tanh()\n            x[:, 0] = 0",
    "x = super().forward(x)\n            self.mean = 0.9 * self.mean + 0.1 * x.mean(0)\n            x = x - self.mean",
]


def with_faults(count):
    layers = (
        f"    class Layer{n}(nn.Linear):\n        mean = torch.zeros(4)\n\n        def forward(self, x):\n"
        f"            {FAULTS[n % len(FAULTS)]}\n            return x + 0\n"
        for n in range(count)
    )
    net = ", ".join(f"Layer{n}(4, 4)" for n in range(count))
    imports = "    import torch\n    from torch import nn\n"
    return f"{imports}{''.join(layers)}    net = nn.Sequential(nn.Linear(4, 4), {net}, nn.Linear(4, 1))\n{LOOP}"


@pytest.fixture
def runs(monkeypatch):
    made, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *arguments: made.append(arguments[2]) or run(*arguments))
    return made


def test_independent_faults_are_mended_together(bench, runs):
    bench.holding(train=with_faults(20))

    status, report = bench.apply(*SHORT)

    assert (status, [finding["status"] for finding in report["findings"]]) == (0, ["verified"] * 20)
    assert len({finding["line"] for finding in report["findings"]}) == 20
    assert len(runs) < 10


def test_a_wrong_edit_among_independent_ones_is_left_out(bench):
    keeps_its_dtype = "x = super().forward(x).sigmoid()\n            x *= torch.full((4,), 2.0, dtype=torch.float64)"
    program = bench.holding(train=with_faults(3).replace(FAULTS[1], keeps_its_dtype))

    status, report = bench.apply(*SHORT)

    assert (status, len(report["findings"])) == (0, 3)
    assert "x = x.clone()\n        x *= torch.full" in (program / "train.py").read_text()


@pytest.mark.parametrize(("limit", "named"), [("MOST_CANDIDATES", "1 edit"), ("MOST_RUNS", "1 run")])
def test_a_limit_that_is_reached_is_named_and_the_next_edit_suggested(limit, named, bench, monkeypatch):
    monkeypatch.setattr(candidates, limit, 1)
    program = bench.take("saved-tensor-overwritten/dtype-would-change")
    before = contents(program)

    status, report = bench.apply(*SHORT)

    [finding] = report["findings"]
    assert (status, finding["status"], contents(program)) == (1, "declined", before)
    assert finding["detail"].startswith(f"fixgraph stopped at its limit of {named} for one fault")
    assert "+        gate = gate.clone()" in finding["suggested_diff"]


def test_a_part_that_the_edit_holds_without_is_dropped(bench, monkeypatch):
    def with_needless_parts(project, seen):
        [source] = project.sources.values()
        loop = source.tree.body[-1]
        made, backward, weights = loop.body[0].value, loop.body[2], loop.body[-2].body[0].value.right
        copies = (edits.replace(source, node, "{}.clone()") for node in (made, weights))
        return [Fix((*copies, edits.insert(source, backward, "gate = gate.clone()")))]

    monkeypatch.setattr(out_of_place, "at_the_write", with_needless_parts)
    program = bench.holding(train=BROKEN)

    status, report = bench.apply(*SHORT)

    assert (status, report["findings"][0]["edit"]) == (0, ["    gate = weight.sigmoid().clone()"])
    assert (program / "train.py").read_text() == BROKEN.replace("sigmoid()", "sigmoid().clone()")


SHIFT = """
    def shifted(x):
        x += 1
        return x
"""
SHIFTING = BROKEN.replace("gate += torch.rand(4)", "gate = shifted(gate)").replace(
    "torch\n", "torch\nfrom ops import shifted\n", 1
)


@pytest.mark.parametrize(
    ("unused", "edited"),
    [("from ops import shifted\ndef bump(x):\n    shifted(x)", "train.py"), ("def bump(x):\n    shifted(x)", "ops.py")],
    ids=["imports the function", "has only its name"],
)
def test_a_file_that_did_not_run_may_veto_an_edit_only_as_a_caller(unused, edited, bench):
    bench.holding(train=SHIFTING, ops=SHIFT, tools=unused)

    status, report = bench.apply(*SHORT)

    assert (status, report["written"]) == (0, [edited])


def test_a_file_that_does_not_parse_is_a_note_unless_it_is_named(bench):
    program = bench.holding(train=BROKEN, draft="print 'unfinished'")

    status, report = bench.apply(*SHORT)

    assert (status, report["errors"], (program / "train.py").read_text()) == (0, [], MENDED)
    assert any(note.startswith("draft.py:1: does not parse") for note in report["notes"])
    assert bench.apply("draft.py", *SHORT)[0] == 2


def test_a_vetoed_edit_is_shown_as_unverified(bench):
    program = bench.take("cache-keeps-graph/optimizer-rebuilt-later")
    before = contents(program)

    done = bench.fixgraph("apply", ".", *SHORT)

    assert (done.returncode, contents(program)) == (1, before)
    assert ".detach()" in done.stdout.partition("suggested edit, unverified and not written: train.py")[2]


def test_the_patch_for_an_installed_package_is_shown(bench):
    site = write(bench.clear() / "lib" / "site-packages", ops=SHIFT.replace("x += 1", "x = x.tanh()\n        x += 1"))
    write(bench.folder, train=f"import sys\nsys.path.append('lib/site-packages')\n{SHIFTING}")
    before = contents(bench.folder)

    status, report = bench.apply(*SHORT, "--", sys.executable, "train.py")

    [finding] = report["findings"]
    assert (status, finding["status"], contents(bench.folder)) == (1, "declined", before)
    git_apply(finding["suggested_diff"].encode(), site)
    assert (site / "ops.py").read_text().endswith("x = x.tanh()\n    return x + 1\n")


def test_a_rejection_names_the_lines_of_the_users_file(bench):
    script = bench.take("saved-tensor-overwritten/alias-in-a-hook") / "train.py"
    script.write_text(script.read_text().replace("hidden += ", "hidden[:, :] += "))

    [finding] = bench.apply(*SHORT)[1]["findings"]

    assert "`hidden = hidden.clone()`" in finding["detail"]
    assert "train.py:18 reads the same tensor" in finding["detail"]


def test_a_reason_names_the_line_as_the_user_has_it(bench):
    script = bench.take("cache-keeps-graph/optimizer-rebuilt-later") / "train.py"
    first = "def twice(x):\n    x *= 2\n    return x\ntwice(torch.ones(1, requires_grad=True).exp()).backward()\n"
    script.write_text(text := script.read_text().replace("from torch import nn\n", f"from torch import nn\n{first}"))

    _, report = bench.apply(*SHORT)

    line = int(report["findings"][-1]["detail"].removeprefix("train.py:").split()[0])
    assert [finding["status"] for finding in report["findings"]] == ["held-back", "declined"]
    assert "optimizer_for(" in text.splitlines()[line - 1]


TWO_PASSES = """\
import torch
from torch import nn


class Trainer:
    def __init__(self):
        self.net, self.out = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), {}
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.1)

    def forward(self, x):
        self.out["logits"] = self.net(x)

    def backward(self):
        self.out["logits"].square().mean().backward()

    @torch.no_grad()
    def first_step(self):
        for weight in self.net.parameters():
            weight.add_(0.05 * weight.grad)
        self.optimizer.zero_grad()

    def step(self, x):
        self.forward(x)
        self.backward()
        self.first_step()
        self.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


trainer = Trainer()
for x in torch.randn(6, 3, 4):
    trainer.step(x)
"""


def test_a_line_of_a_mended_fault_that_check_still_flags_is_a_note_and_not_cleared(bench):
    bench.holding(train=TWO_PASSES)

    status, report = bench.apply()

    assert (status, [finding["status"] for finding in report["findings"]]) == (0, ["verified"])
    assert any("`check` still finds" in note for note in report["notes"])
