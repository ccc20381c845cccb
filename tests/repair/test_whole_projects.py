"""`apply` with no command: which scripts, modules and functions it runs, and what it says of the rest."""

import subprocess
import textwrap

import pytest
from support import BROKEN, GATE_LAYER, MENDED, SHORT, committed, contents, write

GATE = textwrap.dedent(GATE_LAYER)
SOUND = GATE.replace("gate *= 2", "gate = gate * 2")
TRAINS_THE_GATE = """
import torch
from layers import Gate

model = Gate()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(20):
    optimizer.zero_grad()
    model(torch.randn(2, 4)).square().sum().backward()
    optimizer.step()
"""
# No scan finds this one, as only a run shows what `squash` is.
HIDDEN = GATE.replace("self.inner(x).sigmoid()", "getattr(self.inner(x), 'sig' + 'moid')()")


def outcomes(report):
    return {tried["command"]: tried["outcome"] for tried in report["tried"]}


def test_each_script_is_repaired_and_one_that_cannot_start_is_a_note(bench):
    folder = bench.holding(train=BROKEN, figure="import cv2_is_missing\n" + MENDED, tune=BROKEN)

    status, report = bench.apply(*SHORT)

    assert (status, report["errors"], report["written"]) == (0, [], ["train.py", "tune.py"])
    assert [*outcomes(report).items()] == [
        ("python train.py", "trained"),
        ("python tune.py", "trained"),
        ("python figure.py", "failed"),  # last, as it leads to no finding
    ]
    assert (
        "`python figure.py` could not be run: ModuleNotFoundError: No module named 'cv2_is_missing'" in report["notes"]
    )
    assert report["findings"][1]["notes"] == ["evidence from `python tune.py`"]
    assert (folder / "tune.py").read_text() == MENDED


def test_a_makefile_gives_the_arguments_and_is_not_run(bench):
    parser = (
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('size', type=int)\nsize = p.parse_args().size\n"
    )
    folder = bench.holding(train=parser + BROKEN.replace("(4", "(size"))
    (folder / "Makefile").write_text("SIZE = 4\nall:\n\trm train.py && python train.py $(SIZE) | tee log\n")

    status, report = bench.apply(*SHORT)

    assert (status, report["written"], report["run"]["command"][1:]) == (0, ["train.py"], ["train.py", "4"])
    assert report["tried"][0]["arguments_from"] == "Makefile"


@pytest.mark.parametrize(
    ("first_line", "status"), [("open('data.csv')", 0), ("1 / 0", 2)], ids=["lacks its data", "has another bug"]
)
def test_the_modules_of_a_script_that_cannot_start_get_a_harness(first_line, status, bench):
    bench.holding(train=first_line + TRAINS_THE_GATE, layers=HIDDEN)

    got, report = bench.apply(*SHORT)

    assert (got, report["written"], report["findings"][0]["harness"]["name"]) == (status, ["layers.py"], "Gate")


def test_an_edit_for_one_script_must_not_change_another(bench):
    layers = "import torch\n\ndef shift(x, by):\n    x += by\n    return x\n"
    reads_the_write = MENDED.replace("gate = gate + torch.rand(4)", "gate = gate + 0\n    shift(gate, 3)")
    fails = BROKEN.replace("gate += torch.rand(4)", "gate = shift(gate, 3)")
    imports = "from layers import shift\n"
    folder = bench.holding(layers=layers, a=imports + fails, b=imports + "shift = [shift][0]\n" + reads_the_write)

    status, report = bench.apply(*SHORT)

    assert (status, [finding["status"] for finding in report["findings"]]) == (0, ["verified"])
    assert (folder / "layers.py").read_text() == layers


def test_a_test_that_trains_near_a_finding_is_run(bench):
    test = "def test_it():\n" + textwrap.indent(TRAINS_THE_GATE, "    ").replace("    from layers import Gate\n", "")
    bench.holding(layers=GATE, test_layers="from layers import Gate\n" + test)

    status, report = bench.apply(*SHORT)

    assert (status, report["written"], report["findings"][0]["harness"]) == (0, ["layers.py"], None)
    assert outcomes(report) == {"python -m pytest -q test_layers.py::test_it": "trained"}


def test_an_example_finds_the_package_that_is_not_installed(bench):
    write(bench.clear() / "src" / "kit", __init__="", layers=GATE)
    write(bench.folder / "examples", fit=TRAINS_THE_GATE.replace("from layers", "from kit.layers"))

    status, report = bench.apply(*SHORT)

    assert (status, report["written"], report["findings"][0]["harness"]) == (0, ["src/kit/layers.py"], None)
    assert outcomes(report) == {"PYTHONPATH=src python examples/fit.py": "trained"}


RESIDUAL = """
from torch import nn

class Refine(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.first = nn.Linear(4, 4)

    def forward(self, nodes, seen=None):
        BEFORE
        nodes += self.first(nodes).tanh()
        return nodes
"""


@pytest.mark.parametrize(
    ("before", "serve"),
    [
        ("pass", "from kit import Refine\ndef run(x):\n    for layer in [Refine(), Refine()]:\n        layer(x)"),
        ("nodes = nodes * 2\n        if seen is not None:\n            seen.append(nodes)", ""),
    ],
    ids=["a loop drops the result", "the caller's list holds the tensor"],
)
def test_a_write_stays_if_code_that_did_not_run_may_need_it(before, serve, bench):
    write(
        bench.holding(serve=serve) / "kit",
        __init__="from .layers import Refine",
        layers=RESIDUAL.replace("BEFORE", before),
    )

    status, report = bench.apply(*SHORT)

    assert (status, report["findings"][0]["edit"]) == (0, ["        nodes += self.first(nodes.clone()).tanh()"])


AFTER_THE_MODEL = """
import torch

def decode(logits: torch.Tensor):
    boxes = logits.sigmoid()
    boxes *= 32
    return boxes

def to_image(x: torch.Tensor):
    y = torch.tanh(x)
    y.add_(1)
    return y.to(torch.uint8)
"""


@pytest.mark.parametrize(("context", "written"), [("torch.no_grad()", []), ("torch.enable_grad()", ["post.py"])])
def test_a_function_that_its_examples_call_only_without_gradients_is_left_alone(context, written, bench):
    (bench.holding(post=AFTER_THE_MODEL) / "README.md").write_text(
        f"```\nwith {context}:\n    decode(torch.randn(3))\n```"
    )

    status, report = bench.apply(*SHORT)

    assert (status, report["written"], "to_image" in report["harness"]["for_inference"]) == (0, written, True)


def test_a_script_with_a_fault_of_its_own_holds_back_no_shared_fix(bench):
    twice = TRAINS_THE_GATE.replace(
        "model(torch.randn(2, 4)).square().sum().backward()",
        "loss = model(torch.randn(2, 4)).sum()\n    loss.backward()\n    loss.backward()",
    )
    bench.holding(a=TRAINS_THE_GATE, b=twice, layers=GATE)

    _, report = bench.apply(*SHORT)

    assert {f["path"]: f["status"] for f in report["findings"]} == {"layers.py": "verified", "b.py": "declined"}


def test_changed_since_follows_a_constant_into_the_files_that_use_it(bench):
    layers = "from config import SQUASH\n" + HIDDEN.replace("'sig' + 'moid'", "SQUASH")
    write(committed(bench.holding(layers=layers, config="SQUASH = 'neg'\n")), config="SQUASH = 'tanh'\n")

    assert bench.apply("--changed-since", "HEAD", *SHORT)[1]["written"] == ["layers.py"]


def test_a_sibling_is_repaired_only_where_a_run_confirms_it(bench):
    twin = HIDDEN.replace("Gate", "Twin").replace("gate", "valve")
    harmless = HIDDEN.replace("Gate", "Harmless").replace("'sig' + 'moid'", "'neg'")
    folder = bench.holding(train=TRAINS_THE_GATE, layers=HIDDEN, twin=twin, harmless=harmless)

    status, report = bench.apply(*SHORT)

    assert (status, report["written"], (folder / "harmless.py").read_text()) == (0, ["layers.py", "twin.py"], harmless)
    assert (
        "harmless.py:12:9 resembles the fault at layers.py:12:9, but it trains in a harness as it is" in report["notes"]
    )


def test_only_what_ran_has_nothing_to_fix(bench):
    bench.holding(train=MENDED, layers=HIDDEN)

    done = bench.fixgraph("apply", ".", *SHORT)

    assert "note: no run imported `Gate`; --harness trains every module\n" in done.stdout
    assert done.stdout.endswith(
        "Nothing to fix in what ran. Exercised: `python train.py`. Not exercised: 1 module or function.\n"
    )


def test_a_missing_package_stops_only_the_modules_that_use_it(bench):
    user = SOUND.replace("Gate", "Blur").replace("return gate * x", "return gate * x + 0 * len(cv2_is_missing.blur(x))")
    files = {
        "__init__": "from . import old, gate, blur\n",
        "old": "from math import gone\n" + SOUND.replace("Gate", "Old"),
        "gate": HIDDEN,
        "blur": "import cv2_is_missing.io\n" + user,
    }
    write(bench.clear() / "kit", **files)

    status, report = bench.apply(*SHORT, "--save-harness", "saved")

    assert (status, report["written"], report["harness"]["trained"]) == (0, ["kit/gate.py"], ["Gate"])
    reasons = {module["name"]: module["reason"] for module in report["harness"]["unbuilt"]}
    assert reasons["Blur"] == "ImportError: it uses `cv2_is_missing`, which cannot be imported"
    assert reasons["Old"].startswith("its file cannot be imported: ImportError: cannot import name 'gone'")
    assert "saved/test_gate_trains.py" in report["harness"]["saved"]


LOSSES = """
    import torch


    def focal(logits: torch.Tensor, targets: torch.Tensor):
        weights = getattr(logits, "sig" + "moid")()
        weights -= targets
        return weights.square().mean()


    def distance(a, b):
        return (a - b).square().mean()


    def describe(name: str):
        return name.title()
"""


def test_functions_that_take_tensors_are_trained(bench):
    bench.holding(losses=LOSSES)

    status, report = bench.apply(*SHORT)

    assert (status, report["written"], report["harness"]["trained"]) == (0, ["losses.py"], ["focal", "distance"])


def test_changed_since_tries_only_what_the_branch_touched(bench):
    def git(*arguments):
        subprocess.run(
            ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments], cwd=folder, check=True
        )

    old = GATE.replace("Gate", "Old")
    committed(folder := bench.holding(layers=old + SOUND, other=SOUND.replace("Gate", "Other"), train=BROKEN))
    git("switch", "-qc", "base")
    write(folder, other=GATE.replace("Gate", "Other"))
    git("commit", "-qam", "A later commit of the base")
    git("switch", "-qc", "branch", "HEAD~")
    before = contents(folder)

    status, report = bench.apply("--changed-since", "base")
    assert (status, report["findings"], report["run"], contents(folder)) == (0, [], None, before)

    write(folder, layers=old + HIDDEN.replace("gate", "valve").replace("*= 2", "*= 3"))
    status, report = bench.apply("--changed-since", "base", *SHORT)
    assert (status, report["tried"], report["written"]) == (0, [], ["layers.py"])
    assert (report["harness"]["trained"], old in (folder / "layers.py").read_text()) == (["Gate"], True)

    status, report = bench.apply("--changed-since", "nowhere")
    assert (status, "--changed-since nowhere: no such git revision" in report["errors"][0]) == (2, True)


def test_a_self_test_in_a_library_does_not_stand_for_the_library(bench):
    layer = "import torch\nclass Plain(torch.nn.Linear):\n    def __init__(self):\n        super().__init__(4, 4)\n"
    self_test = "if __name__ == '__main__':\n    Plain()(torch.ones(4)).sum().backward()\n"
    write(bench.clear() / "library", __init__="", plain=layer + self_test, other=layer.replace("Plain", "Other"))
    (bench.folder / "pyproject.toml").touch()

    status, report = bench.apply()

    assert (status, sorted(report["harness"]["trained"])) == (0, ["Other", "Plain"])
