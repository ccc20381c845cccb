"""`%fixgraph` in a real kernel. How the program is made of the kernel's history is in test_kernel_history.py."""

import ast
import re
import shutil
from itertools import pairwise
from random import Random

import psutil
import pytest
from file_styles import code_of, notebook
from live_kernel import LiveKernel
from sandboxed import needs_namespaces
from support import FIXTURES, GATE_LAYER, contents, git_apply, write

from fixgraph.kernel.magic import HINT, KNOWN_ERRORS
from verifier.probe.instrument.torch_errors import CATCHABLE, KINDS

REPAIR = "%load_ext fixgraph\n%fixgraph --steps 6"
IMPORTS = "import os, random, time\nimport torch\nfrom torch import nn"
MODEL = "model = Gate()\noptimizer = torch.optim.SGD(model.parameters(), 0.1)"
TRAINING = """
for step in range(20):
    loss = model(data).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
STATE = """(
    [weight.tolist() for weight in model.parameters()], torch.get_rng_state().sum(), hash(random.getstate()),
    sorted(name for name in globals() if name[0] != "_"), dict(os.environ), os.getcwd(), "verifier" in os.sys.modules,
)"""


@pytest.fixture(scope="module")
def shared_kernel(tmp_path_factory):
    kernel = LiveKernel(tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("home"))
    yield kernel
    kernel.close()


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.forget()
    for entry in shared_kernel.folder.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    return shared_kernel


def test_from_the_error_to_a_training_that_runs(kernel):
    loading = "time.sleep(3.1)\nos.mkdir('cache')\ndata = torch.randn(8, 4)  # <b>$1</b>\nnever_defined\ndata = None"
    marked = GATE_LAYER.replace("gate *= 2", "gate *= 2  # <script>$x$</script>")
    failed = kernel.run_all(IMPORTS, loading, "time.sleep(0.1)", marked, MODEL, TRAINING, TRAINING)
    before = kernel.value_of(STATE), contents(kernel.folder)

    done = kernel.run(REPAIR)

    assert "modified by an inplace" in failed.error
    assert (kernel.value_of(STATE), contents(kernel.folder)) == before
    for told in ("--> In [4]:11:9", "verified on cpu", "the repaired In [4]. It repeats In [5], In [7], which"):
        assert told in done.text and told.replace(">", "&gt;") in done.html
    assert "the program was In [1], In [2], In [4], In [5], In [7], in this order" in done.text
    assert "<script>" not in done.html and "&lt;script&gt;" in done.html
    later_runs = [text for text in done.updates if re.search("run [2-9]", text)]
    assert later_runs and all("from after the set-up" in text for text in later_runs)
    assert kernel.run(TRAINING).printed.strip() == HINT
    assert kernel.run("1 / 0").printed == ""
    assert (kernel.run(done.new_cell).error, kernel.value_of("step")) == ("", "19")


def typed_in(text, random):
    """The last cell is run too early, the first twice, and one fails after it has done its work."""
    lines, statements = text.splitlines(keepends=True), ast.parse(text).body
    cuts = [old.end_lineno for old, new in pairwise(statements) if old.end_lineno < new.lineno]
    cells = ["".join(lines[start:end]).strip("\n") for start, end in pairwise([0, *cuts, None])]
    failing = random.randrange(1, len(cells) - 1)
    return [cells[-1], *cells[:failing], cells[0], f"{cells[failing]}\nmistyped", *cells[failing + 1 :]]


TEN = [
    "cache-keeps-graph/attribute-and-buffer",
    "derivative-without-graph/second-derivative",
    "cut-before-loss/numbers-into-a-tensor",
    *(
        pytest.param(fixture, marks=pytest.mark.slow)
        for fixture in (
            "cache-keeps-graph/slice-write",
            "input-carries-graph/actor-and-critic",
            "input-carries-graph/computed-once",
            "layers-not-registered/appended",
            "graph-not-allowed/metric",
            "saved-tensor-overwritten/residual",
            "input-carries-graph/passed-to-a-step",
        )
    ),
]


@pytest.mark.parametrize("fixture", TEN)
def test_a_fixture_typed_in_as_cells_gets_the_scripts_edit(fixture, kernel, tmp_path):
    expected = shutil.copytree(FIXTURES / fixture, tmp_path / "expected")
    git_apply((expected / "expected.diff").read_bytes(), expected)
    old, new = ({f.name: f.read_text() for f in folder.glob("*.py")} for folder in (FIXTURES / fixture, expected))
    write(kernel.folder, **{name[:-3]: text for name, text in old.items() if name != "train.py"})
    kernel.run_all(*typed_in(old["train.py"], Random(fixture)))

    done = kernel.run(f"{REPAIR} --write")

    added, removed = (
        {*code_of(notebook(a["train.py"]))} - {*b["train.py"].split("\n")} for a, b in [(new, old), (old, new)]
    )
    offered = {line for line in done.new_cell.split("\n") if line and not line.startswith("# In [")}
    assert "verified on cpu" in done.text, done.text
    assert added <= offered <= {*new["train.py"].split("\n")} and not removed & offered
    assert {file.name: file.read_text() for file in kernel.folder.glob("*.py")} | {"train.py": new["train.py"]} == new


def test_an_imported_file_is_written_only_after_asking(kernel):
    file = write(kernel.folder, layers=GATE_LAYER) / "layers.py"
    kernel.run_all(IMPORTS, "from layers import Gate\ndata = torch.randn(8, 4)", MODEL, TRAINING)

    asked = kernel.run(REPAIR)

    assert "gate *= 2" in file.read_text() and not asked.new_cell
    assert asked.text.endswith("To write the fix to layers.py, run\n    %fixgraph --steps 6 --write")
    written = kernel.run(asked.text.splitlines()[-1])
    assert "gate = gate * 2" in file.read_text() and "Restart the kernel" in written.text
    assert not any("run 1" in text for text in written.updates)


RECURRENT = """
    cell, hidden = nn.GRUCell(2, 2), torch.zeros(4, 2)
    optimizer = torch.optim.SGD(cell.parameters(), 0.1)
    for step in range(20):
        hidden = cell(torch.full((4, 2), step / 10), hidden)
        optimizer.zero_grad()
        hidden.sum().backward()
        optimizer.step()
"""


def test_a_choice_shows_both_edits_and_the_line_for_each(kernel):
    kernel.run_all(IMPORTS, RECURRENT)

    asked = kernel.run(REPAIR)

    lines = [line.strip() for line in asked.text.splitlines() if line.strip().startswith("%fixgraph")]
    assert sorted(lines) == [f"%fixgraph --steps 6 --state {state}" for state in ("detach", "reset")], asked.text
    assert asked.text.count("edit: In [2]") == 2 and not asked.new_cell
    chosen = kernel.run(min(lines))
    assert "hidden.detach()" in chosen.new_cell and not kernel.run(chosen.new_cell).error


@pytest.mark.slow
def test_a_backward_cell_that_has_run_twice_gets_no_retain_graph(kernel):
    forward = "weight = torch.ones(2, requires_grad=True)\nloss = weight.square().sum()"

    done = kernel.run_all(IMPORTS, forward, "loss.backward()", "loss.backward()", REPAIR)

    assert "has run before on the same graph, as In [3]" in done.text and "retain_graph" not in done.new_cell
    assert (kernel.run(done.new_cell).error, kernel.value_of("weight.grad.tolist()")) == ("", "[2.0, 2.0]")


@pytest.mark.slow
def test_a_run_shows_the_failures_that_an_old_kernel_has_forgotten(kernel):
    older = "model(data).sum().backward()"
    kernel.run_all(IMPORTS, "data = torch.randn(8, 4)", GATE_LAYER, MODEL, older, TRAINING)
    kernel.run("get_ipython().history_manager._trait_values['exceptions'] = None", store_history=False)

    done = kernel.run(REPAIR)

    assert "verified on cpu" in done.text and "failed in step 1" in done.text and older not in done.new_cell
    assert "the program was In [1], In [2], In [3], In [4], In [6]," in done.text


def test_an_interruption_ends_the_runs(kernel):
    slow = "data = torch.randn(8, 4)\nif 'FIXGRAPH_TRACE' in os.environ:\n    time.sleep(600)"
    kernel.run_all(IMPORTS, slow, GATE_LAYER, MODEL, TRAINING)
    process, started = psutil.Process(kernel.manager.provisioner.pid), []

    def interrupt(text):
        if not started and len(found := process.children(recursive=True)) > 3:
            started.extend(found)
            kernel.manager.interrupt_kernel()

    done = kernel.run(REPAIR, interrupt)

    assert "interrupted" in done.updates[-1] and not done.error
    assert started and not any(one.is_running() for one in started)


def test_a_full_card_leads_to_the_cpu(kernel):
    full = """
        from small_card import SmallCard
        on_the_card = 'FIXGRAPH_TRACE' in os.environ and os.environ.get('CUDA_VISIBLE_DEVICES') != ''
        data = SmallCard(0 if on_the_card else 1).hold(torch.randn(8, 4))
    """
    kernel.run_all(IMPORTS, full, GATE_LAYER, MODEL, TRAINING)

    done = kernel.run(REPAIR)

    assert "too little room on the GPU" in done.text and done.text.endswith("%fixgraph --steps 6 --device cpu")


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("%fixgraph", "error: no cell has failed with an autograd error, and none trains"),
        ("%fixgraph 99", "error: this kernel has run no Python cell In [99]"),
        ("%fixgraph --step 3", "error: No such option"),
        ("%fixgraph --help", "--until-failure"),
    ],
)
def test_a_line_that_starts_no_run(line, told, kernel):
    assert told in kernel.run_all("%load_ext fixgraph", line).text


def test_the_hint_knows_each_error_that_the_probe_knows():
    assert [text for text in (*KINDS.values(), *CATCHABLE.values()) if not KNOWN_ERRORS.search(text)] == []


@needs_namespaces
@pytest.mark.slow
def test_without_user_namespaces_the_kernels_files_are_safe_too(tmp_path):
    none_left = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    kernel = LiveKernel(write(tmp_path / "work"), tmp_path, ["unshare", "-Ur", "sh", "-c", none_left, "sh"])
    try:
        writing = "data = torch.randn(8, 4)\nopen('log', 'a').write(os.getcwd())\ntime.sleep(3.1)"
        kernel.run_all(IMPORTS, writing, GATE_LAYER, MODEL, TRAINING)
        done = kernel.run(REPAIR)
    finally:
        kernel.close()

    assert "verified on cpu" in done.text and (kernel.folder / "log").read_text() == str(kernel.folder)
    assert "from after the set-up" in done.updates[-2]


@pytest.mark.gpu
def test_a_kernel_that_has_started_cuda(kernel):
    on_the_card = MODEL.replace("Gate()", "Gate().cuda()\ndata = data.cuda()")
    loading = "assert torch.cuda.is_available()\ndata = torch.randn(8, 4)\ntime.sleep(3.1)"
    kernel.run_all(IMPORTS, loading, GATE_LAYER, on_the_card, TRAINING)

    done = kernel.run(REPAIR)

    assert "verified on cuda" in done.text and "from after the set-up" in done.updates[-2]
