"""Repairs PyTorch programs whose autograd graph is misused, and runs them to confirm the repair."""

from typing import Any

from fixgraph.api import apply, check, verify
from fixgraph.errors import FixgraphError
from fixgraph.public import (
    Check,
    Choice,
    Coverage,
    Finding,
    Harness,
    Place,
    PullRequest,
    Report,
    Run,
    Tried,
    Unbuilt,
    Verdict,
)
from fixgraph.version import __version__

__all__ = [
    "Check",
    "Choice",
    "Coverage",
    "Finding",
    "FixgraphError",
    "Harness",
    "Place",
    "PullRequest",
    "Report",
    "Run",
    "Tried",
    "Unbuilt",
    "Verdict",
    "__version__",
    "apply",
    "check",
    "verify",
]


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext fixgraph`."""
    from fixgraph.kernel.magic import Magic

    Magic(shell).load()


def unload_ipython_extension(shell: Any) -> None:
    shell.find_line_magic("fixgraph").__self__.unload()
