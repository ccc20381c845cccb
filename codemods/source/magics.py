"""Turns IPython's own syntax into Python, line for line. verifier/probe/notebook.py supplies `__magic__`."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator
from itertools import takewhile
from keyword import iskeyword

CALL = "__magic__"
# The cell magics whose body is Python that runs once, in the notebook's namespace.
AROUND_PYTHON = re.compile(r"%%(time|capture|prun|memit|wandb)\b")
LEAD = r"(\s*(?:[\w.,()\[\]* ]+=\s*)?)"  # indentation, and perhaps a target
TIMED = re.compile(LEAD + r"(%(?:time|prun|memit)\s+)([^\s!%-].*)")
ESCAPED = re.compile(LEAD + r"((?:!|%[A-Za-z]).*)")
HELP = re.compile(r"(\s*)(\?.*|[\w.*%]+\?\??\s*)")
# Alone in a cell, these need no `%`.
BARE = re.compile(r"(pip|conda|cd|ls|pwd|mkdir|cat|cp|mv|rm|env|run|load_ext|matplotlib)(\s+[^\s=(+*,].*)?\s*")
# These read a variable only as `{name}` or `$name`.
TAKES_TEXT = re.compile(r"!|%(pip|conda|cd|ls|env|set_env|run|matplotlib|%(writefile|file|bash|sh|html|markdown))\b")
EXPANDED, NAME = re.compile(r"\{[^{}]*\}|\$\w+"), re.compile(r"(?<![.\w])\w+")
UNPARSED = "%%unparsed"
# This comment moves with its statement in an edit, and records where the magic stood.
NOTE = "  # fixgraph: magic "
NOTED = re.compile(rf"(\s*)(.*){NOTE}(\d+) (%\w+\s+)")


class CannotWriteBack(Exception):
    """An edit has moved a magic, or the start of a cell."""


def as_python(lines: list[str]) -> list[str]:
    code = [index for index, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")]
    first = lines[code[0]] if code else ""
    if len(code) == 1 and BARE.fullmatch(first):
        return [*lines[: code[0]], _call(f"%{first}"), *lines[code[0] + 1 :]]
    if not first.startswith("%%"):
        return list(_line_by_line(lines))
    above, body = lines[: code[0]], lines[code[0] + 1 :]
    if AROUND_PYTHON.match(first):
        return [*above, f"pass{NOTE}", *as_python(body)]
    return [*above, _call(first, "".join(f"{line}\n" for line in body)), *("#" for _ in body)]


def as_typed(line: str) -> str:
    """Turns a line that an edit wrote back into IPython's syntax."""
    if noted := NOTED.fullmatch(line):
        indent, code, position, magic = noted.groups()
        return indent + code[: int(position)] + magic + code[int(position) :]
    if CALL in line or NOTE in line:
        raise CannotWriteBack
    return line


def magic_of(node: ast.AST) -> str:
    """The first line of the magic or shell command that a statement stands in for, if it does."""
    match getattr(node, "value", None):
        case ast.Call(func=ast.Name(id=name), args=[ast.Constant(value=str(line)), *_]) if name == CALL:
            return line
    return ""


def magics_in(tree: ast.AST) -> list[str]:
    return list(filter(None, map(magic_of, ast.walk(tree))))


def unparsed(python: list[str]) -> list[str]:
    """A stand-in for a cell that this interpreter cannot parse. The run's own interpreter will try again."""
    return [_call(UNPARSED, "\n".join(python)), *("#" for _ in python[1:])]


def _call(line: str, body: str = "") -> str:
    """A magic as a call. It lists the names that the magic may read, so that edits keep them. `0 and` reads none."""
    text = f"{line}\n{body}"
    code = " ".join(EXPANDED.findall(text)) if TAKES_TEXT.match(line) else text.removeprefix(line.split()[0])
    names = [name for name in dict.fromkeys(NAME.findall(code)) if name.isidentifier() and not iskeyword(name)]
    return f"{CALL}({line!r}, {body!r}, 0 and [{', '.join(names)}])"


def _line_by_line(lines: list[str]) -> Iterator[str]:
    since, index = 0, 0  # a statement is known to start at `since`
    while index < len(lines):
        line, following = lines[index], index + 1
        found = TIMED.fullmatch(line) or ESCAPED.fullmatch(line) or HELP.fullmatch(line)
        if not found or _goes_on([*lines[since:index], found[1]]):
            yield line
        elif found.re is TIMED and not line.endswith("\\"):
            yield f"{found[1]}{found[3]}{NOTE}{len(found[1].lstrip())} {found[2]}"
            since = following
        else:
            continued = list(takewhile(lambda text: text.endswith("\\"), lines[index:-1]))
            since = following = following + len(continued)
            command = " ".join(text.removesuffix("\\") for text in lines[index:following])[len(found[1]) :]
            # Python that is timed over several lines must still run.
            yield found[1] + (command.removeprefix(found[2]) if found.re is TIMED else _call(command))
            yield from ("#" for _ in continued)
        index = following


def _goes_on(lines: list[str]) -> bool:
    """Whether a bracket, a string or a backslash leaves the statement open, so that `%` and `!` are Python's."""
    text = "".join(f"{line.lstrip()}\n" for line in lines)
    try:
        for _ in tokenize.generate_tokens(io.StringIO(text).readline):
            pass
    except tokenize.TokenError:
        return True
    return any(line.endswith("\\") and "#" not in line for line in lines[-2:-1])
