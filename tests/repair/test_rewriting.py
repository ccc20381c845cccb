"""Edits keep every other byte, and reach the disk whole or not at all."""

import ast
import random
from pathlib import Path

import pytest
from support import contents, git_apply, project_in, project_of

from codemods.engine import scan
from codemods.rewriting.editor import Editor, rewrite
from codemods.source.file import Source
from fixgraph.errors import FixgraphError
from fixgraph.patch.diffs import unified_diff
from fixgraph.project.writing import replace_files

HEAD = "import torch\n\ndef f(x):\n    größe = 'é'\n    h = torch.exp(x)\n"


def fixed(body):
    project = project_of(f=HEAD + body)
    [finding] = scan(project)
    return rewrite(finding.fixes[0])[finding.at.place.path].decode().removeprefix(HEAD)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("    h += x  # why\n    return h\n", "    return h + x  # why\n"),
        ("    h += x\n    return h  # why\n", "    h = h + x\n    return h  # why\n"),
        ("    h += x\n    # why\n    return h\n", "    h = h + x\n    # why\n    return h\n"),
        ("    h*=x+1\n", "    h=h*(x+1)\n"),
        ("    h -= x * 2\n", "    h = h - x * 2\n"),
        ("    h -= (x - 1)\n", "    h = h - (x - 1)\n"),
        ("    h **= -x\n", "    h = h ** (-x)\n"),
        ("    if x: h /= 2; print(h)\n", "    if x: h = h / 2; print(h)\n"),
        ("    h += f(\n        x,  # why\n    )\n", "    h = h + f(\n        x,  # why\n    )\n"),
        ("\n    # why\n    h[:, 0] += 1\n", "\n    # why\n    h = h.clone()\n    h[:, 0] += 1\n"),
    ],
)
def test_is_rewritten_exactly_so(before, after):
    assert fixed(before) == after


def test_going_out_of_place_keeps_the_value():
    choose = random.Random(0).choice

    def expression(depth):
        forms = ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "-{}", "({})", "{} if x else {}", "{} or {}", "abs({})"]
        return choose(forms).format(expression(depth - 1), expression(depth - 1)) if depth else choose("2357")

    compared = 0
    for _ in range(150):
        operator = choose(["+=", "-=", "*=", "/=", "//=", "%="])
        text = f"x = 11\nx {operator} {expression(2)}\n"
        source = Source(Path("f.py"), text.encode())
        editor, before, after = Editor(source), {}, {}
        editor.out_of_place(source.tree.body[1], None)
        try:
            exec(text, before)
        except ZeroDivisionError:
            continue
        exec(editor.result(), after)
        assert isinstance(ast.parse(editor.result()).body[1], ast.Assign)
        assert after["x"] == before["x"], text
        compared += 1
    assert compared > 100


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: ("# coding: latin-1\n" + text).encode("latin-1"),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: text.rstrip("\n").encode(),
    ],
    ids=["crlf", "byte-order mark", "latin-1", "tabs", "no final newline"],
)
def test_a_file_as_people_save_it_gets_the_same_fix(save, tmp_path):
    path = tmp_path / "my modèle.py"
    path.write_bytes(save(HEAD + "    h += größe\n    return h\n"))
    project = project_in(path)
    [finding] = scan(project)

    git_apply(unified_diff(project, rewrite(finding.fixes[0]), tmp_path), tmp_path)

    assert path.read_bytes() == save(HEAD + "    return h + größe\n")


def test_replacing_keeps_the_mode_and_the_link(tmp_path):
    real, link = tmp_path / "real.py", tmp_path / "link.py"
    real.write_text("old = 1\n")
    real.chmod(0o750)
    link.symlink_to(real)

    replace_files(project_in(link), {real: b"new = 1\n"})

    assert (link.is_symlink(), link.read_text(), real.stat().st_mode & 0o777) == (True, "new = 1\n", 0o750)


def test_nothing_is_replaced_if_a_file_has_changed_since_it_was_read(tmp_path):
    first, second = tmp_path / "first.py", tmp_path / "second.py"
    first.write_text("a = 1\n")
    second.write_text("b = 1\n")
    project = project_in(tmp_path)
    second.write_text("b = 2\n")
    before = contents(tmp_path)

    with pytest.raises(FixgraphError, match=r"second\.py changed while fixgraph was working"):
        replace_files(project, {first: b"a = 3\n", second: b"b = 3\n"})

    assert contents(tmp_path) == before
