"""The files that a harness leaves with the user: regression tests and starters."""

import ast
import subprocess
import sys

from support import FIXTURES, contents, copy_program, fixgraph, git_apply, project_in, write

from fixgraph.jobs.own_commands import own_scripts

UNGUESSABLE = (FIXTURES / "libraries" / "built-as-the-readme-shows" / "mixer.py").read_text()


def outcome_of_pytest(folder):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", folder]
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout


def test_saved_tests_fail_before_the_fix_and_pass_after(tmp_path):
    project = copy_program("libraries/running-statistic", tmp_path / "my project")
    write(project, **{"mixér-2": (FIXTURES / "libraries" / "gate-between-convolutions" / "gate.py").read_text()})

    done = fixgraph("apply", ".", "--dry-run", "--save-harness", "tests/graph", cwd=project)

    saved = sorted((project / "tests" / "graph").iterdir())
    assert (done.returncode, [path.name for path in saved]) == (0, ["test_gated_trains.py", "test_norm_trains.py"])
    for text in (path.read_text() for path in saved):
        imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
        modules = {getattr(node, "module", node.names[0].name).split(".")[0] for node in imports}
        assert modules - sys.stdlib_module_names <= {"torch", "layers"}
        assert len(text.splitlines()) < 55
    moved = project.rename(tmp_path / "moved")
    assert "2 failed" in outcome_of_pytest(moved / "tests")
    git_apply(done.stdout.encode(), moved)
    assert "2 passed" in outcome_of_pytest(moved / "tests")


def test_a_file_of_the_users_is_not_replaced_and_a_saved_test_is_no_training_script(bench):
    folder = write(bench.take("libraries/residual-after-layernorm") / "tests", test_block_trains="mine = 1\n")

    _, report = bench.apply("--save-harness", folder)
    status, again = bench.apply("--save-harness", folder)

    assert report["harness"]["saved"] == ["tests/test_block_trains_2.py"]
    assert (folder / "test_block_trains.py").read_text() == "mine = 1\n"
    assert (status, again["harness"]["trained"]) == (0, ["Block"])
    assert again["notes"][-1] == "no harness was saved, as no fix rests on one"


def test_a_starter_that_is_filled_in_leads_to_the_fix(bench):
    before = contents(folder := bench.holding(mixer=UNGUESSABLE.replace(".mul_(", ".contiguous().mul_(")))

    status, report = bench.apply()

    [module] = report["harness"]["unbuilt"]
    assert (status, contents(folder)) == (2, before)
    assert f"could not be built: {module['reason']}" in report["notes"][1]
    assert report["notes"][2].startswith("the try that got furthest was `model = Mixer(spec=")
    assert report["notes"][2].endswith("-- python harness_mixer.py")

    lines = report["harness"]["starter"].splitlines(keepends=True)
    filled = ["    model = Mixer('64->3').to(device)\n" if "model = " in line else line for line in lines]
    write(folder, train="".join(filled))
    assert own_scripts(project_in(folder)) == []
    status, report = bench.apply("--", "python", "train.py")

    assert (status, report["written"]) == (0, ["mixer.py"])
