"""What is run when the user does not say."""

import sys
from pathlib import Path

import pytest
from support import BROKEN, project_in, write

from fixgraph.errors import FixgraphError
from fixgraph.jobs.job import job_for, only_job
from fixgraph.project.options import Options
from fixgraph.project.settings import configured

ENGINE = "class Trainer:\n    def fit(self, loss):\n        loss.backward()\n"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def chosen():
        job = only_job(project_in(Path()), configured([Path()]))
        return job and job.command[1:]

    return chosen


def test_the_script_may_reach_its_backward_through_imports(command, tmp_path):
    main = "from engine import Trainer\nif __name__ == '__main__':\n    Trainer().fit(1)\n"
    write(tmp_path, engine=ENGINE, main=main, export="from engine import Trainer\nprint(Trainer())\n")
    assert command() == ("main.py",)


def test_a_trainer_of_a_library_counts(command, tmp_path):
    write(tmp_path, run="import lightning as L\nL.Trainer().fit(model)\n", stats="import sklearn\nmodel.fit(x)\n")
    assert command() == ("run.py",)


def test_a_script_in_a_package_runs_as_a_module(command, tmp_path):
    write(tmp_path / "pkg", engine=ENGINE, train="from .engine import Trainer\nTrainer().fit(1)\n")
    assert command() == ("-m", "pkg.train")


def test_a_library_has_nothing_to_run(command, tmp_path):
    write(tmp_path, engine=ENGINE)
    assert command() is None


def test_the_setting_comes_before_the_script(command, tmp_path):
    (write(tmp_path, train=BROKEN) / "pyproject.toml").write_text('[tool.fixgraph]\nrun = "python other.py --small"')
    assert command() == ("other.py", "--small")


def test_several_scripts_are_listed(command, tmp_path):
    write(tmp_path, first=BROKEN, second=BROKEN)
    with pytest.raises(FixgraphError, match=r" -- python first.py\n.* -- python second.py"):
        command()


def test_required_arguments_are_listed(command, tmp_path):
    arguments = "p.add_argument('data')\np.add_argument('--lr', required=True)\np.add_argument('--seed')\n"
    write(tmp_path, train=arguments + BROKEN)
    with pytest.raises(FixgraphError, match=r"python train.py DATA --lr LR$"):
        command()


@pytest.mark.parametrize(
    ("page", "text", "arguments"),
    [
        ("README.md", "```sh\n$ python train.py data --lr 0.1  # quick\n```", ["data", "--lr", "0.1"]),
        ("README.md", "\ufeffRun `python3 train.py data` first, then `ls`.\r\n", ["data"]),
        (
            "run.sh",
            'D="my data"\r\nCUDA_VISIBLE_DEVICES=0 python -u train.py \\\r\n  "$D" "$@" 2>&1 | tee x',
            ["my data"],
        ),
        ("scripts/go.sh", "torchrun --nproc-per-node 8 train.py data; rm -rf data", ["data"]),
        ("Makefile", "D ?= small\ntrain:\n\t$(PYTHON) -m train ${D} > log", ["small"]),
        ("README.md", "python train.py <your data>\npython train.py DATA [--lr LR]", None),
        ("run.sh", "python train.py $(curl x)\npython train.py `whoami`\npython train.py $HOME/data", None),
        ("README.md", "python test.py data", None),
    ],
)
def test_arguments_are_read_from_the_projects_files(page, text, arguments, command, tmp_path):
    write(tmp_path, train="p.add_argument('data')\n" + BROKEN)
    (tmp_path / page).parent.mkdir(exist_ok=True)
    (tmp_path / page).write_bytes(text.encode())

    if arguments:
        assert command() == ("train.py", *arguments)
    else:
        with pytest.raises(FixgraphError, match=r"train.py needs arguments"):
            command()


def test_an_example_does_not_compete_with_the_projects_script(command, tmp_path):
    write(write(tmp_path, train=BROKEN) / "examples", toy=BROKEN)
    assert command() == ("train.py",)


def test_the_interpreter_is_the_first_that_exists_and_says_why(tmp_path, monkeypatch):
    given, virtual, conda, local = (tmp_path / name / "bin" / "python" for name in ("given", "env", "conda", ".venv"))
    for python in (given, virtual, conda, local):
        python.parent.mkdir(parents=True)
        python.symlink_to(sys.executable)
    monkeypatch.setenv("VIRTUAL_ENV", str(virtual.parents[1]))
    monkeypatch.setenv("CONDA_PREFIX", str(conda.parents[1]))

    def told(program="python", **flags):
        job = job_for([program, "train.py"], tmp_path, Options([tmp_path], **flags))
        return job.command[0], job.interpreter

    assert told(python=str(given)) == (str(given), f"interpreter: {given} (from --python or the settings)")
    assert told("torchrun") == ("torchrun", f"first on PATH: {virtual} (the active virtual environment)")
    for python, why in [(virtual, "active virtual"), (conda, "active conda"), (local, "project's .venv")]:
        assert told()[0] == str(python) and told()[1].startswith(f"interpreter: {python} (the {why}")
        python.unlink()
    assert told()[0] == sys.executable
