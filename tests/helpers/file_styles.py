"""The ways in which people save a program."""

import ast
import json
import re
import textwrap
from itertools import pairwise


def with_tabs(text):
    return re.sub(r"(?m)^(    )+", lambda indent: "\t" * (len(indent[0]) // 4), text)


def style(random):
    """A function from a program's text to its file."""
    encoding = random.choice(["utf-8", "utf-8-sig", "latin-1"])
    newline, ending, indented = (
        random.choice(["\n", "\r\n"]),
        random.choice(["", "\n"]),
        random.choice([str, with_tabs]),
    )
    header = "# coding: latin-1\n" * (encoding == "latin-1") + "# Zoë's modèle  \n"
    return lambda text: (header + indented(text).rstrip("\n") + ending).replace("\n", newline).encode(encoding)


def notebook(*cells, indent=1, **options):
    """As Jupyter saves it, by default. A title comes first, so the first code is cell 2."""
    output = {"name": "stdout", "output_type": "stream", "text": ["perte é 1e-05\n"]}
    stored = [{"cell_type": "markdown", "id": "title", "metadata": {}, "source": ["# x += 1"]}] + [
        {
            "cell_type": "code",
            "execution_count": number,
            "id": f"cell-{number}",
            "metadata": {"scrolled": True},
            "outputs": [output],
            "source": textwrap.dedent(cell).strip("\n").splitlines(keepends=True),
        }
        for number, cell in enumerate(cells, 2)
    ]
    document = {"cells": stored, "metadata": {"language_info": {"name": "python"}}, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(document, indent=indent, **{"ensure_ascii": False} | options) + "\n"


def in_cells(text, random):
    """Cut between top-level statements, with magics and shell lines in between."""
    lines, statements = text.splitlines(keepends=True), ast.parse(text).body
    cuts = [
        old.end_lineno for old, new in pairwise(statements) if old.end_lineno < new.lineno and random.random() < 0.5
    ]
    extras = ["", "", "%%time\n", "!nvidia-smi\n", "%load_ext autoreload\n"]
    return [random.choice(extras) + "".join(lines[start:end]).lstrip("\n") for start, end in pairwise([0, *cuts, None])]


def code_of(stored):
    """The lines of Python in a notebook."""
    lines = (line.rstrip("\n") for cell in json.loads(stored)["cells"][1:] for line in cell["source"])
    return [line for line in lines if line.strip() and line[0] not in "%!"]


def without_code(stored):
    return re.sub(r'(?s)"source": \[(\n.*?\n *)??\]', "", stored)
