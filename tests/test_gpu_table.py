"""The table of `make gpu-check` is evidence, so it must never show more than what happened."""

import runpy
import subprocess
import sys

import pytest
from support import ROOT, write

TABLE = runpy.run_path(str(ROOT / "benchmarks" / "gpu_table.py"))
TESTS = """
    import pytest

    def test_on_the_card(record_property):
        record_property("device", "cuda:0")

    def test_on_the_cpu(record_property):
        record_property("device", "cpu")

    def test_skipped():
        pytest.skip("needs 2 CUDA devices")

    def test_crashed(record_property):
        record_property("device", "cuda:0")
        raise RuntimeError

    def test_wrong_verdict(record_property):
        for pair in ("device", "cuda:0"), ("expected", "rejected"), ("actual", "verified"):
            record_property(*pair)
        raise AssertionError
"""


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("table"), test_rows=TESTS)
    command = [sys.executable, "-m", "pytest", "--junitxml=rows.xml"]
    subprocess.run(command, cwd=folder, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True)
    return TABLE["rows_of_tests"](folder / "rows.xml")


@pytest.mark.parametrize(("cards", "on_the_cpu"), [(["H100"], "WRONG"), ([], "ok")])
def test_a_row_is_right_only_if_it_passed_where_it_should(cards, on_the_cpu, rows):
    machine = TABLE["Machine"](cards, {})

    assert {row.name: (row.actual, row.mark(machine)) for row in rows} == {
        "on the card": ("passed", "ok"),
        "on the cpu": ("passed", on_the_cpu),
        "skipped": ("skipped", "skipped"),
        "crashed": ("failed", "WRONG"),
        "wrong verdict": ("verified", "WRONG"),
    }
    assert TABLE["table"](machine, rows, 0).startswith("Card: 1 x H100" if cards else "NO GPU WAS USED")
