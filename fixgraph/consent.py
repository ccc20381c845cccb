"""Asks before a script that the user did not name runs without full protection."""

import shlex
import sys

from fixgraph.errors import FixgraphError
from verifier.sandbox import Sandbox


def confirm(sandbox: Sandbox) -> None:
    """Away from a terminal nobody can answer, and the report's note has to do."""
    if sandbox.job.named or not sandbox.unprotected or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return
    command = shlex.join(sandbox.job.command)
    print(f"note: {sandbox.unprotected}\nRun `{command}`? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise FixgraphError("nothing was run. Name the command after `--`, and fixgraph does not ask.")
