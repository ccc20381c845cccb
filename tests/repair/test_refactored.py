"""The same program, written another way, is repaired with the same meaning. `--refactored N` tries more."""

import re
from random import Random

from refactoring import refactor
from support import FIXTURES, SHORT

REPAIRED = sorted(f"{diff.parent.parent.name}/{diff.parent.name}" for diff in FIXTURES.glob("*/*/expected.diff"))
SCRIPTS = [name for name in REPAIRED if (FIXTURES / name / "train.py").exists()]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("fixture", Random(0).sample(SCRIPTS, min(len(SCRIPTS), metafunc.config.option.refactored)))


def outcome(bench):
    """What a run showed, and the meanings that the repaired program equals, without the tensors' names."""
    _, report = bench.apply(*SHORT, "--", "python", "train.py")
    shown = [finding for finding in report["findings"] if finding["confidence"] == "observed"]
    details = (
        re.sub(r"`.*?`|the value from \S+", "it", finding["detail"].partition("original")[2]) for finding in shown
    )
    return {finding["status"] for finding in shown}, {
        part for detail in details for part in re.split(" with | and ", detail)
    }


def test_the_outcome_does_not_depend_on_how_the_program_is_written(fixture, bench):
    random = Random(fixture)
    bench.take(fixture)
    expected = outcome(bench)
    assert expected[0] == {"verified"}

    program, keeping = bench.take(fixture), random.choice(["attributes", "entries", "slots"])
    for how in ("renamed", "helpers", keeping, "two files", "unused file"):
        refactor(program, how, random)

    assert outcome(bench) == expected
