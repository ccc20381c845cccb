"""Asks before a run does anything for real."""

import sys
from collections.abc import Callable
from dataclasses import replace

from codemods.source.project import Project
from fixgraph.cli.terminal import can_ask
from fixgraph.project.options import Options, Tell
from fixgraph.report.escaping import inert
from fixgraph.report.model import Report
from verifier.errors import NotAllowed
from verifier.sandbox.permissions import NETWORK


def with_consent(work: Callable[[Options], Report], options: Options, progress: Tell) -> Report:
    """After a yes the work starts again, since runs that are compared must have the same rights."""
    while True:
        try:
            return work(options)
        except NotAllowed as wanted:
            progress("")
            is_network = wanted.flag == NETWORK
            stated = options.allow_network if is_network else options.allow_uncontained
            if stated is False or not _agrees(wanted):
                return Report(Project([]), errors=[str(wanted)])
            options = replace(options, allow_network=True) if is_network else replace(options, allow_uncontained=True)


def _agrees(wanted: NotAllowed) -> bool:
    if not can_ask():
        return False
    print(inert(f"note: {wanted.reason}\n{wanted.question} [y/N] "), end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
