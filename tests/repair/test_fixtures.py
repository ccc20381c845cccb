"""Every rule on its fixtures, which are saved in seeded random styles."""

import re
from random import Random

import nbformat
import pytest
from file_styles import code_of, in_cells, notebook, style, without_code
from support import FIXTURES, SHORT, contents, copy_program, git_apply

from fixgraph.project.settings import rule_named


def fixtures_with(expectation):
    """With None, the correct programs."""
    folders = sorted(path.parent for path in FIXTURES.glob("*/*/train.py"))
    has = {f: {"expected.diff", "declined.txt", "found.txt"} & {p.name for p in f.iterdir()} or {None} for f in folders}
    return pytest.mark.parametrize("fixture", [f"{f.parent.name}/{f.name}" for f in folders if expectation in has[f]])


def seeded_choice(rule):
    return f"{rule.name}/{Random(rule.name).choice(sorted(rule.glob('*/expected.diff'))).parent.name}"


FALSE_ALARMS = {"cache-keeps-graph/look-alikes": ["train.py:20"]}  # of `check`, which a run clears
RULES_THAT_EDIT = sorted({diff.parents[1] for diff in FIXTURES.glob("*/*/expected.diff")} - {FIXTURES / "libraries"})
ONE_FOR_EACH_RULE = list(map(seeded_choice, RULES_THAT_EDIT))


def before_and_after(fixture, bench, tmp_path):
    expected = copy_program(fixture, tmp_path / "expected")
    git_apply((FIXTURES / fixture / "expected.diff").read_bytes(), expected)
    return bench.take(fixture), expected


def converges(bench):
    before = contents(bench.folder)
    status, report = bench.apply()
    return (status, report["diff"], contents(bench.folder)) == (0, "", before)


@fixtures_with("expected.diff")
def test_is_rewritten_exactly_so_and_converges(fixture, bench, tmp_path):
    program, expected = before_and_after(fixture, bench, tmp_path)
    saved = style(Random(fixture))
    for file in (*program.rglob("*.py"), *expected.rglob("*.py")):
        file.write_bytes(saved(file.read_text()))

    status, report = bench.apply(*SHORT)

    assert status == 0, report
    assert contents(program) == contents(expected)
    assert {(finding["status"], finding["confidence"]) for finding in report["findings"]} == {("verified", "observed")}
    assert report["findings"][0]["name"] == fixture.split("/")[0]
    if fixture in ONE_FOR_EACH_RULE:
        assert converges(bench)


@pytest.mark.parametrize("fixture", ONE_FOR_EACH_RULE[::4])
def test_a_notebook_gets_the_scripts_fix(fixture, bench, tmp_path):
    program, expected = before_and_after(fixture, bench, tmp_path)
    file = (program / "train.py").rename(program / "train.ipynb")
    file.write_text(before := notebook(*in_cells(file.read_text(), Random(fixture))))

    status, report = bench.apply(*SHORT)

    assert status == 0, report
    assert code_of(file.read_text()) == code_of(notebook((expected / "train.py").read_text()))
    assert without_code(file.read_text()) == without_code(before)
    nbformat.validate(nbformat.read(file, 4))


@fixtures_with("declined.txt")
def test_is_declined_with_the_reason(fixture, bench):
    program = bench.take(fixture)
    before = contents(program)

    status, report = bench.apply()

    [finding] = report["findings"]
    assert (status, finding["status"], finding["name"]) == (1, "declined", fixture.split("/")[0])
    assert (FIXTURES / fixture / "declined.txt").read_text().strip() in finding["detail"]
    assert re.search(r"\.py:\d+", finding["detail"])
    assert contents(program) == before


def found_by_check(fixture, bench, *flags):
    findings = bench.report_of("check", *flags)[1]["findings"]
    return [f"{found['path']}:{found['line']}" for found in findings if found["name"] == fixture.split("/")[0]]


@fixtures_with("found.txt")
def test_is_found_from_the_source(fixture, bench):
    bench.take(fixture)
    assert found_by_check(fixture, bench, "--all") == (FIXTURES / fixture / "found.txt").read_text().split()


@fixtures_with(None)
def test_is_left_alone(fixture, bench):
    program = bench.take(fixture)
    before = contents(program)

    status, report = bench.apply()

    assert status == 0, report
    assert report["run"]["steps"] >= 6
    # A run clears what is only possible, but a rule that only scans has no run to speak for it.
    only_scans = not hasattr(rule_named(fixture.split("/")[0]), "diagnose")
    assert found_by_check(fixture, bench, *["--all"] * only_scans) == FALSE_ALARMS.get(fixture, [])
    assert contents(program) == before


def test_a_retained_graph_in_a_file_that_cannot_be_rewritten_is_left(bench):
    script = bench.take("input-carries-graph/teacher-behind-retain-graph") / "train.py"
    script.write_bytes(saved := script.read_bytes().replace(b"\n", b"\r"))

    status, report = bench.apply()

    assert (status, report["findings"], script.read_bytes()) == (0, [], saved)
