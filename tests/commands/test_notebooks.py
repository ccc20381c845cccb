"""Notebooks are checked, run, repaired and verified like scripts. Each rule's turn is in test_fixtures.py."""

import json
import shutil
from pathlib import Path

import pytest
from file_styles import notebook
from sandboxed import both_ways, flags
from support import BROKEN, FIXTURES, GATE_LAYER, MENDED, contents, git_apply, write

from codemods.source.file import Source
from codemods.source.magics import magics_in

SETUP, LOOP = BROKEN.replace("for step", "@for step").split("@")
MENDED_LOOP = MENDED.removeprefix(SETUP)


def holding(bench, text, **scripts):
    file = bench.holding(**scripts) / "train.ipynb"
    file.write_bytes(text.encode())
    return file


def test_the_readmes_notebook(bench):
    file = Path(shutil.copy(FIXTURES / "notebooks" / "gated.ipynb", bench.clear() / "train.ipynb"))
    before = file.read_bytes()

    done = bench.fixgraph("apply", "train.ipynb")

    assert (done.returncode, file.read_bytes()) == (0, before.replace(b"hidden *= ", b"hidden = hidden * "))
    assert "--> train.ipynb:cell 3:8:9\n7 |         hidden = torch.tanh" in done.stdout
    assert "--> train.ipynb:cell 4:7:5\n7 |     loss.backward()" in done.stdout
    assert "verified on cpu" in done.stdout


@both_ways
def test_magics_and_await_do_not_stop_it_and_shell_lines_are_not_run(overlay, bench):
    cells = [
        "!touch ran\nfiles = !touch ran\n%matplotlib inline\nget_ipython().system('touch ran')\nlen?",
        "pip install nothing-at-all",
        "%%bash\ntouch ran\nif [ -e ran ]; then exit 1; fi",
        "%%writefile shapes.py\nSIZE = 4",
        "%env RATE=fast\n%run helper.ipynb\n%cd data",
        "import asyncio, os\nawait asyncio.sleep(0)\ndisplay(open('table.csv').read(), display_id=True).update(1)",
        "assert (os.environ['RATE'], SIZE) == ('fast', 4) and not os.path.exists('../ran')",
        "from IPython import get_ipython\nget_ipython().system('touch ran')",
        SETUP,
    ]
    file = holding(bench, notebook(*cells, "%%time\n" + LOOP))
    (bench.folder / "helper.ipynb").write_text(notebook("from shapes import SIZE"))
    (write(bench.folder / "data") / "table.csv").touch()
    before = contents(bench.folder)

    status, report = bench.apply(*flags(overlay))

    assert (status, report["written"]) == (0, ["train.ipynb"]), report
    assert contents(bench.folder) == before | {Path(file.name): notebook(*cells, "%%time\n" + MENDED_LOOP).encode()}
    assert [(place["cell"], place["line"]) for place in report["findings"][0]["places"]] == [(11, 4), (11, 3), (11, 5)]
    assert "`!touch ran`" in report["notes"][0]


@pytest.mark.parametrize(
    "saved",
    [
        notebook,
        lambda *cells: notebook(*cells, indent=2, ensure_ascii=True),
        lambda *cells: notebook(*cells, indent="\t").replace("\n", "\r\n"),
        lambda *cells: notebook(*cells, indent=None, separators=(",", ":")).rstrip(),
        lambda *cells: "\ufeff" + notebook(*cells).replace('"scrolled": true', '"height": 1.50, "tag": "\\/"'),
        lambda *cells: json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells], "nbformat": 4}),
        lambda *cells: notebook(*cells).replace('\\n"', '\\r\\n"'),
    ],
    ids=["Jupyter", "escapes", "tabs and CRLF", "Kaggle", "odd spellings", "one string", "CRLF in the cells"],
)
def test_nothing_changes_but_the_edited_line(saved, bench):
    cell = "    !ls é" + GATE_LAYER.replace("gate = self", "%time gate = self").replace("gate *= 2", "{}  # é")
    file = holding(bench, saved("!ls", cell.format("gate *= 2")))

    git_apply(bench.fixgraph("apply", ".", "--no-verify", "--dry-run").stdout, bench.folder)

    assert file.read_bytes() == saved("!ls", cell.format("gate = gate * 2")).encode()


def test_a_timed_line_is_edited_and_keeps_its_magic(bench):
    file = holding(bench, notebook(SETUP, LOOP.replace("gate += ", "%time gate += ")))

    status, _ = bench.apply()

    assert (status, file.read_text()) == (0, notebook(SETUP, LOOP.replace("gate += ", "%time gate = gate + ")))


@pytest.mark.parametrize(
    "code", ["x = (7\n     %size)", "x = (a\n!= b)", 'text = """\n!ls\n%cd ..\n"""', "x = 7 \\\n  %size", "ls = 3"]
)
def test_python_that_looks_like_a_magic_stays_python(code):
    source = Source(Path("a.ipynb"), notebook(code).encode())
    assert (magics_in(source.tree), source.lines[1:-1]) == ([], code.split("\n"))


def test_a_fault_in_a_file_that_the_notebook_imports(bench):
    loop = MENDED_LOOP.replace("weight.sigmoid()", "layer(weight)")
    file = holding(bench, before := notebook(SETUP, "import layers\nlayer = layers.Gate()", loop), layers=GATE_LAYER)

    status, report = bench.apply()

    assert (status, report["written"], report["harness"], file.read_text()) == (0, ["layers.py"], None, before)


def test_a_fault_in_a_file_that_was_not_given_names_that_file(bench):
    loop = MENDED_LOOP.replace("weight.sigmoid()", "layer(weight)")
    holding(bench, notebook(SETUP, "import layers\nlayer = layers.Gate()", loop), layers=GATE_LAYER)

    status, report = bench.report_of("apply", "train.ipynb")

    assert (status, "passes through layers.py, which is edited only if" in report["notes"][-1]) == (1, True)


def test_a_value_that_a_skipped_magic_reads_stays_defined(bench):
    cells = SETUP + "table = weight.sigmoid()", "%timeit table.sum()"
    loop = MENDED_LOOP.replace("weight.sigmoid()", "table * 2").replace("weight -=", "weight.data -=")
    file = holding(bench, notebook(*cells, loop))

    status, _ = bench.apply()

    mended = loop.replace("gate = table", "table = weight.sigmoid()\n    gate = table")
    assert (status, file.read_text()) == (0, notebook(*cells, mended))


def test_the_training_in_a_later_cell_is_reached(bench):
    file = holding(bench, notebook(SETUP, LOOP.replace("10**9", "15"), LOOP))

    status, _ = bench.apply()

    assert (status, file.read_text()) == (0, notebook(SETUP, MENDED_LOOP.replace("10**9", "15"), MENDED_LOOP))


def test_a_later_cell_that_is_out_of_reach_is_named(bench, monkeypatch):
    monkeypatch.setattr("verifier.diagnose.baseline.LOOK_AHEAD_SECONDS", 1)
    holding(bench, notebook(SETUP, MENDED_LOOP, "print('done')", MENDED_LOOP))

    status, report = bench.apply()

    assert (status, report["run"]["steps"]) == (0, 10)
    assert "the run stopped before the training in cell 5" in report["notes"]


def test_a_broken_cell_is_named_and_the_others_are_repaired(bench):
    file = holding(bench, notebook(SETUP, LOOP, "plot(losses,"))

    status, report = bench.apply()

    assert (status, file.read_text()) == (2, notebook(SETUP, MENDED_LOOP, "plot(losses,"))
    assert report["errors"][0].startswith("train.ipynb:cell 4:1: does not parse")


def test_verify_gives_no_verdict_on_a_patch_that_breaks_a_cell(bench, tmp_path):
    (tmp_path / "train.ipynb").write_text(notebook(SETUP, LOOP, "plot(losses)"))
    holding(bench, notebook(SETUP, MENDED_LOOP, "plot(losses,"))

    status, report = bench.report_of("verify", ".", "--against", tmp_path)

    assert (status, "cell 4:1: after the patch, it does not parse" in report["errors"][0]) == (2, True)


@pytest.mark.parametrize(("between", "cells"), [("x = 1", [4]), ("first = Gate()", [2, 4])])
def test_a_class_that_is_defined_again_counts_only_if_it_was_used(between, cells, bench):
    holding(bench, notebook(layer := GATE_LAYER.replace("super()", "super(Gate, self)"), between, layer))
    assert [finding["cell"] for finding in bench.report_of("check")[1]["findings"]] == cells


@pytest.mark.parametrize(("line", "verified"), [("gate = gate + ", True), ("gate = gate.detach() + weight + ", False)])
def test_verify_judges_a_patch_to_a_cell(line, verified, bench, tmp_path):
    (tmp_path / "train.ipynb").write_text(notebook(SETUP, LOOP))
    holding(bench, notebook(SETUP, "%matplotlib inline", LOOP.replace("gate += ", line)))

    status, report = bench.report_of("verify", ".", "--against", tmp_path)

    assert (status, report["verdict"]["verified"]) == (1 - verified, verified)


def test_another_crash_is_told_by_cell_and_line(bench):
    holding(bench, notebook(SETUP, "size = 4\nprint(from_a_deleted_cell)", LOOP))

    status, report = bench.apply()

    assert status == 2
    assert 'train.ipynb", cell 3, line 2' in report["errors"][0]
    assert "NameError: name 'from_a_deleted_cell'" in report["errors"][0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (notebook(SETUP)[:-20], "train.ipynb: is no Python notebook: it is not valid JSON"),
        ("", "train.ipynb: is no Python notebook: it is not valid JSON"),
        ('{"worksheets": []}', "it has the old format 3"),
        ('{"cells": [3]}', "cell 1 has no type, or no source"),
        (notebook("x <- 1").replace('"python"', '"R"'), "its language is R"),
        (notebook(SETUP, "!ls\ndef f(:"), "train.ipynb:cell 3:2: does not parse"),
    ],
    ids=["cut off", "empty", "format 3", "no cell", "R", "bad cell"],
)
def test_a_broken_notebook_is_named(text, message, bench):
    holding(bench, text)
    done = bench.fixgraph("check", "train.ipynb")
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_checkpoints_and_other_languages_in_a_folder_are_passed_over(bench):
    holding(bench, notebook("x <- 1").replace('"python"', '"R"'), train=MENDED)
    (write(bench.folder / ".ipynb_checkpoints") / "train-checkpoint.ipynb").write_text(notebook(GATE_LAYER))
    assert bench.fixgraph("check").returncode == 0


FROM_COLAB = [
    "!pip install -q torch\nfrom google.colab import drive, files\ndrive.mount('/content/drive')",
    "from tqdm.notebook import tqdm\nlist(tqdm(range(3)))",
    "uploaded = files.upload()\nassert [*uploaded.values()] == [b'1,2']",
    "table = open('PATH').read()",
    BROKEN,
]


@pytest.mark.parametrize(
    ("path", "status", "told"),
    [("my table.csv", 0, ""), ("/content/drive/x.csv", 2, "train.ipynb:cell 5:1 needs /content/drive/x.csv, which")],
)
def test_a_notebook_from_colab_runs_where_its_data_is(path, status, told, bench):
    saved = notebook(*FROM_COLAB).replace("perte é 1e-05", "Saving table.csv to my table.csv").replace("PATH", path)
    (holding(bench, saved).parent / "my table.csv").write_text("1,2")

    outcome, report = bench.apply()

    assert (outcome, bool(report["written"])) == (status, not status), report
    assert "".join(report["errors"]).startswith(told)


def test_a_notebook_that_asks_whether_it_is_in_colab_is_not(bench):
    holding(
        bench, notebook("try:\n    import google.colab\n    raise SystemExit(1)\nexcept ImportError:\n    pass", BROKEN)
    )

    assert bench.apply()[1]["written"] == ["train.ipynb"]
