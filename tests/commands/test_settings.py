"""`[tool.fixgraph]`, the flags that win over it, and the comments that silence a rule."""

import sys

import pytest
from support import BROKEN, GATE_LAYER, MENDED, write

from fixgraph.project.settings import configured

TWO_PASSES = """
    def train(model, optimizer, x):
        model.train()
        loss = model(x).sum()
        loss.backward()
        optimizer.first_step()
        loss.backward()
        optimizer.second_step()
"""


def set_up(folder, settings):
    (folder / "pyproject.toml").write_text(f"[tool.fixgraph]\n{settings}\n")
    return folder


def found(bench, *arguments):
    return [finding["path"] for finding in bench.report_of("check", *arguments)[1]["findings"]]


def test_each_setting_is_read_and_a_flag_wins(tmp_path):
    set_up(tmp_path, 'run = "python \'my train.py\'"\npython = "env/python"\nsteps = 4\ntimeout = 9.5\ndevice = "cpu"')

    stored = configured([write(tmp_path / "src")])
    given = configured([tmp_path], python="python3", steps=10, timeout=600, device="auto")

    assert (stored.run, stored.python) == (["python", "my train.py"], str(tmp_path / "env" / "python"))
    assert (stored.steps, stored.timeout, stored.device) == (4, 9.5, "cpu")
    assert (given.python, given.steps, given.timeout, given.device) == ("python3", 10, 600, "auto")


def test_the_settings_reach_the_run(bench):
    settings = f'run = ["python", "train.py"]\npython = "{sys.executable}"\nsteps = 5'
    set_up(bench.holding(train=MENDED, other=MENDED), settings)
    assert [bench.apply(*flags)[1]["run"]["steps"] for flags in ([], ["--steps", 10])] == [5, 10]


@pytest.mark.parametrize(
    ("settings", "flags", "expected"),
    [
        ("", [], ["layers.py", "old/sam.py"]),
        ('select = ["FG2"]', [], ["old/sam.py"]),
        ('ignore = ["stale-forward"]', [], ["layers.py"]),
        ('select = ["ALL"]\nignore = ["FG301"]', [], ["old/sam.py"]),
        ('select = ["FG201"]\nignore = ["FG301"]', ["--select", "FG301,FG101"], ["layers.py"]),
        ('ignore = ["FG301"]', ["--ignore", "FG201"], ["layers.py"]),
        ('exclude = ["old"]', [], ["layers.py"]),
        ('exclude = ["old/*.py"]', ["--exclude", "lay*.py"], ["old/sam.py"]),
        ('exclude = ["old/"]', ["old/sam.py"], ["old/sam.py"]),
        ('exclude = ["old/"]', ["old/sam.py", "--force-exclude"], []),
    ],
)
def test_rules_and_files_are_chosen(settings, flags, expected, bench):
    write(set_up(bench.holding(layers=GATE_LAYER), settings) / "old", sam=TWO_PASSES)
    assert found(bench, *flags) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("step = 3", "has no key `step`. Did you mean `steps`?"),
        ('select = ["stale-foward"]', "select: there is no rule `stale-foward`. Did you mean `stale-forward`?"),
        ('ignore = ["FH301"]', "ignore: there is no rule `FH301`. Did you mean `FG301`?"),
        ('select = ["FG310"]', "Did you mean `FG301`?"),
        ('device = "cude"', "Did you mean `cuda`?"),
        ('steps = "3"', "steps: must be a whole number"),
        ("timeout = 0", "timeout: must be a number of seconds, at least 1"),
        ("exclude = [1]", "exclude: must be a string or a list of strings"),
        ("run = 'python \"a'", "run: No closing quotation"),
        ("steps = ", "line 2"),
    ],
)
def test_a_bad_setting_is_named(settings, message, bench):
    set_up(bench.holding(train=BROKEN), settings)

    done = bench.fixgraph("apply", ".")

    assert (done.returncode, done.stderr.startswith("error: pyproject.toml: ")) == (2, True)
    assert message in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "is_silenced"),
    [
        ("gate *= 2", "gate *= 2  # fixgraph: ignore[FG101, saved-tensor-overwritten]", True),
        ("    from torch", "    # fixgraph: ignore[FG301]\n    from torch", True),
        ("import nn\n", "import nn\n    # fixgraph: ignore[FG301]\n", True),
        ("gate *= 2", "gate *= 2  # fixgraph: ignore[FG101]", False),
        ("import nn", "import nn  # fixgraph: ignore[FG301]", False),
        ("    from torch", '    """\n    # fixgraph: ignore[FG301]\n    """\n    from torch', False),
        ("        def __init__", "        # fixgraph: ignore[FG301]\n        def __init__", False),
    ],
)
def test_a_comment_silences_its_line_or_from_the_top_its_file(old, new, is_silenced, bench):
    bench.holding(layers=GATE_LAYER.replace(old, new), other=GATE_LAYER)
    assert found(bench) == ["layers.py", "other.py"][is_silenced:]


@pytest.mark.parametrize(("rule", "advice"), [("[FH301]", "there is no rule `FH301`. Did you"), ("", "name the rule")])
def test_a_comment_that_names_no_rule_is_pointed_out(rule, advice, bench):
    bench.holding(layers=GATE_LAYER.replace("gate *= 2", f"gate *= 2  # fixgraph: ignore{rule}"))
    status, report = bench.report_of("check")
    assert (status, len(report["findings"])) == (1, 1)
    assert f"layers.py:12: the comment silences nothing: {advice}" in report["notes"][0]


@pytest.mark.parametrize(("header", "settings"), [("# fixgraph: ignore[FG301]\n", ""), ("", 'ignore = ["FG3"]')])
def test_a_silenced_crash_is_neither_edited_nor_called_fine(header, settings, bench):
    script = set_up(bench.holding(train=header + BROKEN), settings) / "train.py"

    status, report = bench.apply()

    assert (status, report["findings"][0]["status"], script.read_text()) == (1, "declined", header + BROKEN)
