"""Starts a job in the sandbox, and asks the user before a run may do anything for real."""

import contextlib
import shlex
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from codemods.source.project import Project
from fixgraph.jobs.user import User
from fixgraph.project.options import Options
from fixgraph.report.escaping import inert
from fixgraph.report.model import Report
from verifier.exceptions import NotAllowed
from verifier.plan import Job
from verifier.run.runner import Runner
from verifier.sandbox import permissions
from verifier.sandbox.sandbox import Sandbox


@contextlib.contextmanager
def started(job: Job, report: Report, user: User, saves_set_up: bool = False) -> Iterator[Runner]:
    what = "harnesses " * job.is_harness + "the notebook " * bool(job.notebooks)
    user.announce(job.interpreter)
    user.announce(f"running {what}in {job.cwd}: {shlex.join(job.command)}")
    with Sandbox(job) as sandbox:
        for warning in filter(None, [*permissions.granted(job), sandbox.uncontained]):
            user.announce(warning)
        try:
            yield Runner(sandbox, user.progress, saves_set_up=saves_set_up, on_run=user.has_run)
        finally:
            report.notes += [note for note in _about_the_sandbox(sandbox) if note not in report.notes]


def _about_the_sandbox(sandbox: Sandbox) -> Iterator[str]:
    yield from permissions.about([*sandbox.denials])
    if sandbox.uncontained:
        yield sandbox.uncontained
    if sandbox.job.shared:
        yield "on other machines only Python processes and their children were kept from changing files"


def with_consent(work: Callable[[Options], Report], options: Options, user: User) -> Report:
    """After a yes the work starts again, since runs that are compared must have the same rights."""
    while True:
        try:
            return work(options)
        except NotAllowed as wanted:
            user.progress("")
            is_network = wanted.flag == permissions.NETWORK
            stated = options.allow_network if is_network else options.allow_uncontained
            if stated is False or not _agrees(wanted):
                return Report(Project([]), errors=[str(wanted)])
            options = replace(options, allow_network=True) if is_network else replace(options, allow_uncontained=True)


def _agrees(wanted: NotAllowed) -> bool:
    if not can_ask():
        return False
    print(inert(f"note: {wanted.reason}\n{wanted.question} [y/N] "), end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())
