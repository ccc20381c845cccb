"""A command line that fixgraph suggests keeps every flag, so pasting it after a dry run writes nothing."""

import re
import shlex

import pytest
from support import BROKEN, GATE_LAYER, contents

import fixgraph

FLAGS = ["--dry-run", "--steps", "6", "--exclude", "old code", "--select=FG3"]
NEEDS_ARGUMENTS = "import argparse\nargparse.ArgumentParser().add_argument('data')\n" + BROKEN
UNBUILDABLE = GATE_LAYER.replace("super().__init__(4, 4)", "super().__init__(4, 4); open('missing')")


def suggested(report):
    return [shlex.split(line) for line in re.findall(r"fixgraph apply .* -- .*", "\n".join(report))]


def test_pasting_the_line_for_a_script_that_needs_arguments_writes_nothing(bench):
    before = contents(bench.holding(train=NEEDS_ARGUMENTS))

    [line] = suggested(bench.fixgraph("apply", ".", *FLAGS).stderr.splitlines())
    pasted = bench.fixgraph(*line[1:])

    assert line == ["fixgraph", "apply", ".", *FLAGS, "--", "python", "train.py", "DATA"]
    assert (b"+    gate = gate + " in pasted.stdout, contents(bench.folder)) == (True, before)


@pytest.mark.parametrize(
    ("files", "flags", "count"),
    [({"layer": UNBUILDABLE}, [], 2), ({"train": BROKEN}, ["--harness"], 2)],
    ids=["starter and no script", "script not run"],
)
def test_the_lines_beside_a_harness(files, flags, count, bench):
    bench.holding(**files)

    report = bench.apply(*FLAGS, *flags)[1]

    given = ["fixgraph", "apply", "--format", "json", ".", *FLAGS, *flags, "--"]
    assert [line[: len(given)] for line in suggested(report["notes"] + report["errors"])] == [given] * count


def test_the_python_api_spells_its_arguments_as_flags(bench):
    bench.holding(train=NEEDS_ARGUMENTS)

    with bench.in_use():
        errors = fixgraph.apply(".", dry_run=True, steps=6, allow_network=False, cache=False).errors

    assert suggested(errors)[0][2:8] == [".", "--dry-run", "--steps=6", "--no-allow-network", "--no-cache", "--"]
