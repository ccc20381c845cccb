"""Says in one line why a script could not be run."""

import re

from fixgraph.errors import FixgraphError
from verifier.exceptions import CannotRun, NotAllowed

# What a program says when this machine lacks a package, a file, a GPU or an argument.
LACKS = re.compile(
    r"ModuleNotFound|ImportError|FileNotFound|No such file|not found|could not reach|CUDA|NVIDIA|: error: |^Usage:"
)
LONGEST_REASON = 200

Failure = FixgraphError | CannotRun | NotAllowed


def reason_for(error: Failure) -> str:
    """One line: the program's last error, or else fixgraph's own words."""
    own, _, output = str(error).partition(" Its output ends:\n")
    lines = [line for line in output.splitlines() if re.search(r"^(E +)?[\w.]*(Error|Exception)\b|: error: ", line)]
    lines = lines or re.findall(r"^Usage:\s*.*", output, re.MULTILINE)
    is_the_programs = lines and "not because of a graph fault" in own
    return " ".join((lines[-1].removeprefix("E ") if is_the_programs else own).split())[:LONGEST_REASON].rstrip(".")


def lacks_something(error: Failure) -> bool:
    return bool(LACKS.search(reason_for(error)))
