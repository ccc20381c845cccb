"""Repairs PyTorch programs whose autograd graph is misused, and runs them to confirm the repair."""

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
