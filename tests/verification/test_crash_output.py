"""When a program fails for another reason than a graph fault, the user sees their own frames and the error."""

import json
import re
from pathlib import Path

import pytest

from verifier.run.crash_output import for_the_user

WRONG_SHAPE = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Sequential(nn.Linear(4, 4)))

    def forward(self, x):
        return self.body(x)


Net()(torch.ones(2, 3))
"""
PROBE = Path("/env/lib/python3.11/site-packages/verifier/probe")
TORCH, KIT = (f"/env/lib/python3.11/site-packages/{name}/core.py" for name in ("torch", "kit"))
HEADER = "Traceback (most recent call last):"


def traceback(*paths, error="ValueError: no good", prefix=""):
    frames = [line for path in paths for line in (f'  File "{path}", line 7, in run', "    run()", "    ^^^^^")]
    return [prefix + line for line in (HEADER, *frames, error)]


def shown(*paths, prefix=""):
    return traceback(*paths, prefix=prefix)[1:]


def quoted(*lines):
    return for_the_user("\n".join(lines), PROBE, has_crashed=True).split("\n")


def test_a_script_shows_its_own_frames_and_the_error(bench):
    bench.holding(train=WRONG_SHAPE)

    status, report = bench.apply("--", "python", "train.py")

    assert status == 2
    assert re.findall(r'File ".*/(.*)", line (\d+)', report["errors"][0]) == [("train.py", "14"), ("train.py", "11")]
    assert report["errors"][0].endswith("mat1 and mat2 shapes cannot be multiplied (2x3 and 4x4)")


def test_a_notebook_shows_its_cells(bench):
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [cell | {"source": WRONG_SHAPE + "torch.ones(1, requires_grad=True).backward()\n"}]
    notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    (bench.clear() / "train.ipynb").write_text(json.dumps(notebook))

    status, report = bench.apply()

    assert status == 2
    assert re.findall(r'File ".*/(.*), in', report["errors"][0]) == [
        f'train.ipynb", cell 1, line {n}' for n in (14, 11)
    ]


@pytest.mark.parametrize("prefix", ["", "[rank0]: ", "[default1]:[rank1]: ", "    | "])
def test_frames_of_torch_python_and_the_probe_are_dropped_before_the_cut(prefix):
    inner = [TORCH, f"{PROBE}/instrument/operations.py", "/usr/lib/python3.11/contextlib.py"] * 5
    printed = traceback("<frozen runpy>", "/job/train.py", *inner, "/job/torch/model.py", *inner, prefix=prefix)

    assert quoted("epoch 1", *printed) == ["epoch 1", *shown("/job/train.py", "/job/torch/model.py", prefix=prefix)]


def test_of_another_library_only_the_frame_that_failed_is_kept():
    assert quoted(*traceback("train.py", KIT, "model.py", KIT, KIT, TORCH)) == shown("train.py", "model.py", KIT)


def test_mixed_lines_of_two_ranks_are_told_apart():
    first, second = traceback("train.py", TORCH, prefix="[rank0]: "), traceback(TORCH, "train.py", prefix="[rank1]: ")

    lines = quoted(*(line for pair in zip(first, second, strict=True) for line in pair))

    assert sorted(lines) == sorted(shown("train.py", prefix="[rank0]: ") + shown("train.py", prefix="[rank1]: "))


def test_the_report_of_torchrun_is_kept_only_if_no_rank_has_printed_an_error():
    log = "E0101 10:00:00.000 7 torch/distributed/elastic/multiprocessing/api.py:9] failed (exitcode: 1)"
    error = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "
    report = [log, *traceback("/env/bin/torchrun", TORCH, error=error), *["=" * 60] * 20, "train.py FAILED"]

    assert quoted(*traceback("train.py", TORCH, prefix="[rank0]: "), *report) == shown("train.py", prefix="[rank0]: ")
    assert quoted(*report)[-1] == "train.py FAILED"


def test_a_long_message_does_not_push_the_line_that_failed_out():
    lines = quoted(*traceback("train.py", TORCH), *(f"missing key {number}" for number in range(40)))

    assert lines[:4] == shown("train.py")
    assert (len(lines), lines[-1]) == (15, "missing key 39")


def test_other_output_is_only_cut():
    lines = [f"    step {number}" for number in range(20)]

    assert quoted(*lines) == lines[-15:]
