import pytest
from support import FIXTURES, contents, copy_program, git_apply


def fixtures_with(wanted):
    folders = sorted(path.parent for path in FIXTURES.glob("*/*/train.py"))
    expectations = {f: {"expected.diff", "declined.txt"} & {p.name for p in f.iterdir()} for f in folders}
    return pytest.mark.parametrize(
        "fixture", [f"{f.parent.name}/{f.name}" for f in folders if expectations[f] == wanted]
    )


@fixtures_with({"expected.diff"})
def test_is_rewritten_exactly_so(fixture, bench, tmp_path):
    program, expected = bench.take(fixture), copy_program(fixture, tmp_path / "expected")
    git_apply((FIXTURES / fixture / "expected.diff").read_bytes(), expected)

    status, report = bench.apply()

    assert status == 0, report
    assert contents(program) == contents(expected)
    assert {(finding["status"], finding["confidence"]) for finding in report["findings"]} == {("verified", "observed")}
    assert report["findings"][0]["name"] == fixture.split("/")[0]


@fixtures_with({"declined.txt"})
def test_is_declined_with_the_reason(fixture, bench):
    program = bench.take(fixture)
    before = contents(program)

    status, report = bench.apply()

    [finding] = report["findings"]
    assert (status, finding["status"], finding["name"]) == (1, "declined", fixture.split("/")[0])
    assert (FIXTURES / fixture / "declined.txt").read_text().strip() in finding["detail"]
    assert contents(program) == before


@fixtures_with(set())
def test_is_left_alone(fixture, bench):
    program = bench.take(fixture)
    before = contents(program)

    status, report = bench.apply()

    assert status == 0, report
    assert report["run"]["steps"] >= 6
    assert contents(program) == before


def test_a_retained_graph_in_a_file_that_cannot_be_rewritten_is_left(bench):
    script = bench.take("input-carries-graph/teacher-behind-retain-graph") / "train.py"
    script.write_bytes(saved := script.read_bytes().replace(b"\n", b"\r"))

    status, report = bench.apply()

    assert (status, report["findings"], script.read_bytes()) == (0, [], saved)
