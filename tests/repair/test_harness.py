"""`apply` on code that no command reaches."""

import pytest
from support import FIXTURES, GATE_LAYER, MENDED, SHORT, contents, copy_program, fixgraph, git_apply, write

from codemods.source.file import Source
from codemods.source.project import Project
from fixgraph.harness.targets import import_of

GRAPH, SECOND_CALL = "non-leaf inputs that carry a graph", "a second call without a reset"
# Every other fixture's fault shows with no condition.
CONDITIONS = {
    "argument-written-under-a-graph": [GRAPH],
    "cache-of-a-trained-table": [SECOND_CALL],
    "only-under-autocast": ["autocast"],
    "plain-function": [GRAPH],
    "running-statistic": [GRAPH, SECOND_CALL],
    "two-calls-share-a-buffer": ["two calls before one backward"],
}
WHY_LEFT_ALONE = {
    "refuses-a-graph": f"not tried with {GRAPH}, which they refuse: `Prep`",
    "refuses-to-train": "left alone, as they run only for inference: `Fast`",
    "resnet-block": "a harness trained 1 of 1 module",
    "state-reset-by-an-argument": "as the code offers: `first_step` for `Cell`",
    "state-reset-by-its-container": "`Cell` keeps state between calls, and `Net` starts it afresh",
    "state-with-a-reset": "as the code offers: `reset_state` for `Cell`",
    "state-reset-by-a-function": "as the code offers: `new_clip` for `ConvGRU`",
    "state-with-a-trained-start": "as the code offers: `reset` for `SlotMemory`",
    "writes-and-returns-nothing": "a harness trained 2 of 2 modules",
}
LEARNED_ON_REQUEST = """
    import torch
    from torch import nn


    class Positions(nn.Module):
        def __init__(self, dim, learned=False):
            super().__init__()
            self.rates = nn.Parameter(torch.linspace(0.1, 1, dim), requires_grad=learned)
            self.mix, self.tables = nn.Linear(dim, dim), {}

        def forward(self, x):
            length = x.shape[-2]
            if length not in self.tables:
                self.tables[length] = (torch.arange(length)[:, None] * self.rates).sin()
            return self.mix(x) + self.tables[length]
"""
SOUND = "from torch import nn\n\n\nclass Sound(nn.Linear):\n    pass\n"


def libraries_with(wanted):
    folders = sorted((FIXTURES / "libraries").iterdir())
    has = {folder.name: {"expected.diff", "declined.txt"} & {p.name for p in folder.iterdir()} for folder in folders}
    return pytest.mark.parametrize("library", [name for name in has if has[name] == wanted])


@libraries_with({"expected.diff"})
def test_is_rewritten_exactly_so(library, bench, tmp_path):
    folder, expected = bench.take(f"libraries/{library}"), copy_program(f"libraries/{library}", tmp_path / "expected")
    git_apply((FIXTURES / "libraries" / library / "expected.diff").read_bytes(), expected)

    status, report = bench.apply(*SHORT)

    assert (status, contents(folder)) == (0, contents(expected))
    assert (report["run"]["steps"], report["harness"]["unbuilt"]) == (6, [])
    for finding in report["findings"]:
        assert (finding["status"], finding["harness"]["conditions"]) == ("verified", CONDITIONS.get(library, []))
        assert finding["checks"][-1] | {"evidence": ""} == {"name": "same arguments", "outcome": "held", "evidence": ""}
        assert all((folder / place["path"]).exists() for place in finding["places"])


@libraries_with({"declined.txt"})
def test_is_declined_with_the_reason(library, bench):
    before = contents(folder := bench.take(f"libraries/{library}"))

    status, report = bench.apply(*SHORT)

    [finding] = report["findings"]
    assert (status, finding["status"], contents(folder)) == (1, "declined", before)
    assert (FIXTURES / "libraries" / library / "declined.txt").read_text().strip() in finding["detail"]


@libraries_with(set())
def test_is_left_alone(library, bench):
    before = contents(folder := bench.take(f"libraries/{library}"))

    status, report = bench.apply(*SHORT)

    assert (status, contents(folder)) == (0, before)
    assert WHY_LEFT_ALONE[library] in "\n".join(report["notes"])


@pytest.mark.slow
def test_the_report_names_the_harness_and_its_shapes_without_an_overlay(tmp_path):
    package = copy_program("libraries/residual-after-layernorm", tmp_path / "my_layers")
    (package / "__init__.py").write_text("from .block import Block\n")

    done = fixgraph("apply", ".", "--no-overlay", cwd=package)

    assert "evidence from a harness: `model = Block(dim=64); model(x)`, with the shapes x (2, 8, 64)\n" in done.stdout
    assert "the caller's `x` is no longer written to" in done.stdout
    assert (done.returncode, sorted(map(str, contents(tmp_path)))) == (
        0,
        ["my_layers/__init__.py", "my_layers/block.py"],
    )
    assert "return x + self.mlp" in (package / "block.py").read_text()


def test_beside_a_script_only_an_unreached_finding_gets_a_harness(bench):
    folder = bench.holding(train=MENDED, layers=GATE_LAYER, sound=SOUND)

    status, report = bench.apply()

    assert (status, report["written"], report["harness"]["trained"]) == (0, ["layers.py"], ["Gate"])
    assert report["run"]["command"][1:] == ["train.py"]
    assert "gate = gate * 2" in (folder / "layers.py").read_text()


def test_the_flag_trains_every_module_and_passes_over_a_script_that_was_not_named(bench):
    bench.holding(train="open('missing.csv')\n" + MENDED, layers=GATE_LAYER, sound=SOUND)

    status, report = bench.apply("--harness")

    assert (status, report["written"], report["harness"]["trained"]) == (0, ["layers.py"], ["Gate", "Sound"])
    assert any(note.startswith("train.py was not run") for note in report["notes"])


def test_an_edit_must_not_change_what_a_named_script_does(bench):
    folder = bench.take("libraries/residual-after-layernorm")
    uses_the_write = "import torch, block\nx = torch.ones(4)\nwith torch.no_grad():\n    [*map(block.Block(4), [x])]\n"
    write(folder, train=uses_the_write + MENDED.replace("torch.rand(4)", "x"))

    status, report = bench.apply("--harness", "--", "python", "train.py")

    assert (status, report["errors"]) == (0, [])
    assert [finding["edit"] for finding in report["findings"]] == [["        x += self.mlp(self.norm(x.clone()))"]]


def test_modules_that_cannot_be_built_are_counted_and_stop_no_other(bench):
    deadly = SOUND.replace("Sound", "Deadly").replace(
        "pass", "def forward(self, x):\n        __import__('os')._exit(3)"
    )
    trains_on_import = SOUND.replace("Sound", "InScript") + MENDED
    bench.holding(a=deadly, b="raise OSError('no driver')\n" + SOUND.replace("Sound", "Lost"), sound=SOUND)
    write(bench.folder, train=trains_on_import, test_layers=SOUND.replace("Sound", "Dummy") + "def test_it(): ...\n")

    status, report = bench.apply("--harness")

    assert (status, report["harness"]["modules"], report["harness"]["trained"]) == (0, 4, ["Sound"])
    assert {module["name"]: module["reason"] for module in report["harness"]["unbuilt"]} == {
        "Deadly": "the process that tried it exited with status 3",
        "Lost": "its file cannot be imported: OSError: no driver",
        "InScript": "its file starts training when it is imported",
    }
    assert "3 could not be built" in report["notes"][0]


def test_modules_with_findings_come_first_when_time_is_short(bench):
    bench.holding(sound=SOUND)
    bench.apply()  # so that torch's import does not count against the time-out
    bench.holding(a_slow="import time\ntime.sleep(600)\n" + SOUND, layers=GATE_LAYER)

    status, report = bench.apply("--timeout", 8)

    assert (status, report["written"], report["harness"]["out_of_time"]) == (0, ["layers.py"], ["Sound"])


def test_a_reset_counts_although_it_is_a_class_method_and_a_log_keeps_the_graph(bench):
    cell = """
        import torch

        class Cell(torch.nn.Linear):
            state, instances = 0, []

            def forward(self, x):
                self.state = self.last = (super().forward(x) + self.state).tanh()
                Cell.instances.append(self)
                return self.state

            @classmethod
            def reset(cls):
                for cell in cls.instances:
                    cell.state = 0
    """
    bench.holding(cell=cell)

    status, report = bench.apply(*SHORT)

    assert (status, "as the code offers: `reset` for `Cell`" in "\n".join(report["notes"])) == (0, True)


def test_a_flag_that_makes_a_cached_weight_learn_is_turned_on(bench):
    folder = bench.holding(positions=LEARNED_ON_REQUEST)

    _, report = bench.apply(*SHORT)

    [fixed] = [finding for finding in report["findings"] if finding["status"] == "verified"]
    assert (fixed["harness"]["build"], fixed["harness"]["conditions"]) == (
        "Positions(dim=64, learned=True)",
        [SECOND_CALL],
    )
    assert "detach" not in (folder / "positions.py").read_text()


@pytest.mark.parametrize(
    ("files", "text", "folders", "name"),
    [
        (["net.py"], "", ["."], "net"),
        (["src/kit/__init__.py", "src/kit/net.py"], "", ["src", "."], "kit.net"),
        (["kit/__init__.py"], "", ["."], "kit"),
        (["models/net.py"], "from models.parts import Gate", ["."], "models.net"),
        (["a/b/net.py"], "from ..parts import Gate", ["."], "a.b.net"),
        (["models/net.py"], "from parts import Gate", ["models", "."], "net"),
    ],
)
def test_a_file_is_imported_as_its_project_imports_it(files, text, folders, name, tmp_path):
    for path in (tmp_path / file for file in files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    found = import_of(Project([Source(tmp_path / files[-1], text.encode())]), tmp_path / files[-1], tmp_path)

    assert found == (tuple(tmp_path / folder for folder in folders), name)


@pytest.mark.parametrize(
    ("library", "old", "new", "failed"),
    [
        ("residual-after-layernorm", "x +=", "x = x +", None),
        ("residual-after-layernorm", "x +=", "x = x.detach() +", "replay"),
        ("argument-written-under-a-graph", "x += 0.1 * x.sin()", "x = x + 0.1 * x.sin()", "same arguments"),
        ("state-without-a-reset", "else self.h))", "else self.h.detach()))", "replay"),
    ],
    ids=["right", "cuts off the layers before", "drops a write that worked", "cuts training through time"],
)
def test_verify_judges_a_patch_in_harnesses(library, old, new, failed, bench):
    copy_program(f"libraries/{library}", bench.clear() / "old")
    [file] = copy_program(f"libraries/{library}", bench.folder / "new").glob("*.py")
    file.write_text(file.read_text().replace(old, new))

    status, report = bench.report_of("verify", "new", "--against", "old")

    failures = [check["name"] for check in report["verdict"]["checks"] if check["outcome"] == "failed"]
    assert (status, failures[:1]) == ((1, [failed]) if failed else (0, []))
    assert report["notes"][0].startswith("evidence from a harness")


def test_verify_gives_no_verdict_on_an_edit_that_no_harness_runs(bench):
    text = GATE_LAYER.replace("gate *= 2", "if x.numel() == 12345:\n                gate *= 2")
    write(bench.clear() / "old", layers=text)
    write(bench.folder / "new", layers=text.replace("gate *= 2", "gate = gate * 3"))

    status, report = bench.report_of("verify", "new", "--against", "old")

    assert (status, report["verdict"]) == (2, None)
    assert "no harness runs new/layers.py:13" in report["errors"][0]
