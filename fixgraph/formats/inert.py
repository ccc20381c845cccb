"""Keeps text from the user's code and output from driving a terminal, or the runner that reads a CI log."""

import re

CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# GitHub's runner obeys `::` at the start of a line, and `##[` anywhere.
COMMAND = re.compile(r"(?m)^\s*:(?=:)|##(?=\[)")


def printable(text: str) -> str:
    """A file name that is not UTF-8 has surrogates."""
    return CONTROL.sub("", text).encode(errors="replace").decode()


def inert(text: str) -> str:
    return COMMAND.sub(r"\g<0> ", printable(text))
