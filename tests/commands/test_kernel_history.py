"""Which of a kernel's executions make the program, and which must run again. IPython runs them in this process."""

import sys
from types import SimpleNamespace

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from codemods.source.project import Project
from fixgraph.kernel.new_cell import CellWriter
from fixgraph.kernel.program import History
from fixgraph.kernel.session import session_of

IMPORTS = "import os, random, torch\nfrom torch import nn"
DATA = "X = torch.randn(8, 2)\nloader = torch.utils.data.DataLoader(X)"
MODEL = "model = nn.Linear(2, 1)\noptimizer = torch.optim.SGD(model.parameters(), 0.1)"
TRAIN = "for x in loader:\n    loss = model(x).sum()\n    loss.backward()\n    optimizer.step()"
FAILING = "total = 0\nfor x in loader:\n    total = total + model(x).square().sum()\n    total.backward()\nprint(total)"


@pytest.fixture
def history_of(tmp_path, monkeypatch):
    def run(*cells, remembers_errors=True):
        shell = InteractiveShell(
            config=Config({"HistoryManager": {"hist_file": ":memory:"}}), ipython_dir=str(tmp_path)
        )
        for cell in cells:
            shell.run_cell(cell, store_history=True)
        if not remembers_errors:
            old = {name: getattr(shell.history_manager, name) for name in ("input_hist_raw", "input_hist_parsed")}
            shell = SimpleNamespace(
                user_ns=shell.user_ns, starting_dir=tmp_path, history_manager=SimpleNamespace(**old)
            )
        run.shell = shell
        return History(session_of(shell, {}), tmp_path, {}, None)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    vars(sys).pop("last_value", None)
    return run


@pytest.mark.parametrize(
    ("between", "is_needed"),
    [
        ("X -= X.mean()", True),
        ("first = X[0]\nfirst.zero_()", True),
        ("def centre(rows):\n    rows -= rows.mean()\ncentre(X)", True),
        ("for weight in model.parameters():\n    weight.data.mul_(2)", True),
        ("nn.init.zeros_(model.bias)", True),
        ("optimizer.param_groups[0]['lr'] = 1", True),
        ("def reset():\n    global model\n    model = nn.Linear(2, 1)\nreset()", True),
        ("model.eval()\nmistyped", True),
        ("torch.manual_seed(3)", True),
        ("def seed_all():\n    random.seed(1)\nseed_all()", True),
        ("torch.backends.cudnn.benchmark = False", True),
        ("%cd .", True),
        (TRAIN, True),
        ("print(model, X.shape, sum(p.numel() for p in model.parameters()))", False),
        ("scaled = X * 2\nscaled += 1", False),
        ("def show(rows):\n    print(rows.mean())\nshow(X)", False),
        ("torch.save(model.state_dict(), 'weights.pt')", False),
        ("other = nn.Linear(2, 1)\nfor x in loader:\n    loss = other(x).sum()\n    loss.backward()", False),
        ("!echo shell\nos.listdir()", False),
        ("model = = 1", False),
    ],
)
def test_a_cell_is_in_the_program_if_its_effect_is_read(between, is_needed, history_of):
    program = history_of(IMPORTS, DATA, MODEL, between, TRAIN).program()

    assert program.counts == [1, 2, 3, *[4] * is_needed, 5]


def test_a_cell_counts_in_the_version_and_as_often_as_it_ran(history_of):
    scaling, uses_helper = "X *= 2", TRAIN.replace("model(x)", "helper(x)")
    helpers = [f"def helper(x):\n    return model(x) * {factor}" for factor in (1, 2)]
    history = history_of(IMPORTS, MODEL, helpers[0], DATA, scaling, scaling, MODEL, helpers[1], uses_helper, "X = None")

    program = history.program()

    assert program.counts == [1, 4, 5, 6, 7, 8, 9]
    assert program.dependencies.to_repeat(program.counts, [8, 9]) == [7, 8, 9]


def test_what_a_later_cell_has_replaced_must_run_again(history_of):
    program = history_of(IMPORTS, DATA, MODEL, TRAIN, "loader = None").program()

    assert program.dependencies.to_repeat(program.counts, [4]) == [2, 3, 4]


@pytest.mark.parametrize("remembers_errors", [True, False])
def test_an_earlier_version_that_failed_runs_up_to_its_training(remembers_errors, history_of):
    older = "\n\nmodel.train()\n" + FAILING
    history = history_of(IMPORTS, DATA, MODEL, older, FAILING, "print(1)", remembers_errors=remembers_errors)

    program = history.program()

    assert "second time" in program.target.error.message and program.counts == [1, 2, 3, 4, 5]
    assert program.source.notebook.cells[4].stored.text == "\n\nmodel.train()\ntotal = 0\n"
    assert program.may_fail == ([] if remembers_errors else [1, 2, 3, 4])


def test_a_cell_with_an_ordinary_error_ends_with_that_statement(history_of):
    failed = "for index in range(9):\n    X[index] = 0\nX = None"

    program = history_of(IMPORTS, DATA, MODEL, failed, TRAIN).program()

    assert (program.source.notebook.cells[4].stored.text, program.may_fail) == (failed.removesuffix("X = None"), [4])


NET = """\
class Net(nn.Linear):
    def __init__(self):
        super().__init__(2, 1)

    def forward(self, x):
        y = super().forward(x).exp()
        if os.path.exists('best.pt'):
            y -= 1
        return y
model = Net()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
"""
INTERRUPTED = TRAIN + "\n    raise KeyboardInterrupt"
SAVING = "model.eval()\ntorch.save(model.state_dict(), 'best.pt')\ntrained = model.bias.item()"


def new_cell_for(program, old, new, is_autograd_off=False):
    edited = program.source.edited(program.source.data.replace(old, new))
    return CellWriter(program, Project([edited]), {}, is_autograd_off).in_this_kernel()


@pytest.mark.parametrize("training", [TRAIN, INTERRUPTED])
def test_the_new_cell_keeps_what_earlier_cells_have_trained_and_saved(training, history_of, tmp_path):
    tuning = "assert model.bias.item() == trained\n" + TRAIN
    program = history_of(IMPORTS, DATA, NET, training, SAVING, tuning, "torch.set_grad_enabled(False)").program()
    saved = (tmp_path / "best.pt").read_bytes()

    cell = new_cell_for(program, b"y -= 1", b"y = y - 1", is_autograd_off=True)
    has_run = history_of.shell.run_cell(cell.text).success
    history_of.shell.run_cell("torch.set_grad_enabled(True)")

    assert "inplace" in program.target.error.message and cell.is_safe and has_run
    assert "the work of In [4], In [5] is kept" in cell.advice and (tmp_path / "best.pt").read_bytes() == saved


def test_a_cell_that_would_replace_trained_weights_is_not_added(history_of):
    program = history_of(IMPORTS, DATA, NET, TRAIN, TRAIN).program()

    cell = new_cell_for(program, b"(2, 1)", b"(2, 1, True)")

    assert not cell.is_safe and "replaces the weights or files from In [4]" in cell.advice


@pytest.mark.parametrize(("mistyped", "is_kept"), [("\nprint(los)", True), ("\n    print(los)", False)])
def test_a_training_that_ended_before_a_typing_error_is_kept(mistyped, is_kept, history_of):
    program = history_of(IMPORTS, DATA, NET, TRAIN + mistyped, TRAIN).program()

    cell = new_cell_for(program, b"y -= 1", b"y = y - 1")

    assert ("model = Net()" not in cell.text, "the work of In [4] is kept" in cell.advice) == (is_kept, is_kept)
