"""Reads a script's arguments from the project's pages, Makefiles and shell scripts. None of their lines is run."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from fixgraph.project.files import texts_under

SUFFIXES = (".md", ".rst", ".sh", ".bash", ".mk", "Makefile", "makefile")
MOST_PER_SCRIPT = 2
STARTS_PYTHON = re.compile(r"(?:\bpython[\d.]*|\btorchrun|\baccelerate launch|\$[({]?PYTHON[)}]?) +(.*)")
ASSIGNMENT = re.compile(r"""^(?:export +)?(\w+) *[?:]?= *["']?([^"'$`#\n]*?)["']? *(?:#.*)?$""", re.MULTILINE)
VARIABLE = re.compile(r"\$[({]?(\w+)[)}]?")
# A value that only a shell or the reader can fill in.
UNKNOWN = re.compile(r"[$`]|\s\[-|\.\.\.(\s|$)")
PASSED_ON = re.compile(r""""?\$\{?[@*]\}?"?""")


@dataclass(frozen=True)
class Documented:
    arguments: tuple[str, ...]
    cwd: Path  # from which the line finds the script
    page: Path


def documented_arguments(root: Path) -> dict[Path, list[Documented]]:
    """By the script's path."""
    found = defaultdict[Path, list[Documented]](list)
    for page, text in texts_under(root, SUFFIXES).items():
        for names, arguments in _command_lines(text):
            for cwd, name in ((cwd, name) for cwd in dict.fromkeys([page.parent, root]) for name in names):
                script = (cwd / name).resolve()
                if script.is_file() and all(known.arguments != arguments for known in found[script]):
                    found[script].append(Documented(arguments, cwd, page))
    return {script: lines[:MOST_PER_SCRIPT] for script, lines in found.items()}


def _command_lines(text: str) -> Iterator[tuple[list[str], tuple[str, ...]]]:
    """The files that each line may mean, and the arguments after them."""
    text = re.sub(r"\\\n", " ", "\n".join(text.splitlines()))
    values = dict(reversed(ASSIGNMENT.findall(text)))
    for found in STARTS_PYTHON.finditer(text):
        line, before = found[1], text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        line = line.partition("`")[0] if before.count("`") % 2 else line  # inline code in a sentence
        line = VARIABLE.sub(lambda variable: values.get(variable[1], variable[0]), PASSED_ON.sub("", line))
        lexer = shlex.shlex(re.sub(r"\s[12]>", " >", line), posix=True, punctuation_chars="|&;<>")
        lexer.whitespace_split = True
        try:
            words = [*takewhile(lambda word: not word or word.strip("|&;<>"), lexer)]
        except ValueError:  # an apostrophe in a sentence
            continue
        if UNKNOWN.search(" ".join(words)) or re.search(r"<[\w -]+>", line) or "\0" in line:
            continue
        for index, word in enumerate(words):
            module = (
                word.replace(".", "/") if words[index - 1 : index] == ["-m"] and not word.startswith("torch.") else ""
            )
            if (module or word.endswith(".py")) and (arguments := tuple(words[index + 1 :])):
                yield [f"{module}.py", f"{module}/__main__.py"] if module else [word], arguments
                break
