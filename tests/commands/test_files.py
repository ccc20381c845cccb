"""Which files are read, and what becomes of those that cannot be."""

import os
import subprocess
import sys
import venv

import pytest
from sandboxed import both_ways, flags
from support import BROKEN, GATE_LAYER, MENDED, write

from codemods.source.file import MOST_BYTES
from codemods.source.outline import MOST_LEVELS


@pytest.mark.parametrize("in_git", [True, False])
def test_gitignore_and_environments_are_respected_unless_a_file_is_named(in_git, bench):
    folder = bench.holding(kept=GATE_LAYER, made_1=GATE_LAYER, made_2=GATE_LAYER)
    (folder / ".gitignore").write_text("made_*.py\n!made_2.py\n/src/build/\n")
    write(folder / "src" / "build", copy=GATE_LAYER)
    (write(folder / "src", draft=GATE_LAYER, model=GATE_LAYER) / ".gitignore").write_text("draft.py\n")
    venv.create(write(folder / "any name", tool=GATE_LAYER))
    if in_git:
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True)

    def found(path):
        return [finding["path"] for finding in bench.report_of("check", path)[1]["findings"]]

    assert found(".") == ["kept.py", "made_2.py", "src/model.py"]
    assert found("src") == ["src/model.py"]
    assert found("made_1.py") == ["made_1.py"]


@both_ways
def test_a_link_stays_a_link_and_its_file_keeps_its_mode(overlay, bench, tmp_path):
    real = write(tmp_path / "partagé ici", loop=BROKEN) / "loop.py"
    real.chmod(0o750)
    (link := bench.holding(train="import loop\n") / "loop.py").symlink_to(real)

    status, report = bench.apply(*flags(overlay), "--", "python", "train.py")

    assert (status, report["findings"][0]["status"]) == (0, "verified"), report
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, MENDED, 0o750)


def test_a_script_with_accents_and_spaces_in_its_path(bench):
    script = write(bench.clear() / "mes essais", **{"modèle é": BROKEN}) / "modèle é.py"
    status, report = bench.apply()
    assert (status, report["written"], script.read_text()) == (0, ["mes essais/modèle é.py"], MENDED)


def saved(data):
    return lambda path: path.write_bytes(data)


def read_only(path):
    write(path.parent, bad=GATE_LAYER)
    path.chmod(0o444)


NEWER = b"def f[T](x): ...\n" if sys.version_info < (3, 12) else b"x = a ?? b\n"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (saved(NEWER), "bad.py:1: does not parse in Python 3."),
        (saved(b"x = 1\ny = '\xe9'\n"), "can't decode byte 0xe9"),
        (saved(b"# coding: klingon\n"), "unknown encoding: klingon"),
        (saved("x = 1\n".encode("utf-16")), "null bytes"),
        (saved(b"#" * (MOST_BYTES + 1)), "has more than the limit of 5 MB of code"),
        (saved(b"x = 1" + b" + 1" * MOST_LEVELS), "is nested more deeply than the limit of 1000 levels"),
        (saved(b"x = " + b"-" * 10**5 + b"1"), "is nested more deeply than the limit of 1000 levels"),
        (saved(b"x = " + b"[" * 10**5), "too many nested parentheses"),
        (lambda path: path.symlink_to(path.with_name("bad.py")), "cannot be read: Too many levels of symbolic links"),
        (os.mkfifo, "is not a regular file"),
        (read_only, "is read-only"),
    ],
    ids=["newer", "latin-1", "codec", "UTF-16", "large", "long", "deep", "brackets", "loop", "pipe", "read-only"],
)
def test_a_bad_file_is_named_with_its_cause_and_the_rest_is_repaired(make, cause, bench):
    make(bench.holding(layers=GATE_LAYER) / "bad.py")

    status, report = bench.apply("--no-verify")

    [error] = report["errors"]
    assert (status, report["written"]) == (2, ["layers.py"])
    assert error.startswith("bad.py:") and cause in error


def test_a_read_only_file_does_not_hold_back_a_verified_fix(bench):
    read_only(bench.holding(train=BROKEN) / "bad.py")

    status, report = bench.apply()

    assert (status, report["written"], report["errors"]) == (
        2,
        ["train.py"],
        ["bad.py: is read-only. It was left alone."],
    )


def test_code_just_inside_the_limit_of_nesting_is_repaired(bench):
    deep = GATE_LAYER.replace("return gate * x", "return gate * x" + " + x" * (MOST_LEVELS - 20))
    file = bench.holding(layers=deep) / "layers.py"
    before = file.read_text()

    status, _ = bench.apply("--no-verify")

    assert (status, file.read_text()) == (0, before.replace("gate *= 2", "gate = gate * 2"))
