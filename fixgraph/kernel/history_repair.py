"""Repairs the program that a kernel has run."""

import contextlib
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from codemods.engine import scan
from codemods.source.file_set import Sources
from codemods.source.project import Project
from fixgraph.errors import FixgraphError
from fixgraph.jobs.notebook_job import with_those_it_runs
from fixgraph.jobs.own_commands import Command
from fixgraph.jobs.user import Decision, User
from fixgraph.kernel.magic import KNOWN_ERRORS
from fixgraph.kernel.next_steps import NextStep, Replayed, failed_cells, offer_a_cell, what_is_open
from fixgraph.kernel.program import History, KernelProgram, inputs, is_of_autograd
from fixgraph.kernel.session import KernelSession
from fixgraph.patch.stack import Patch
from fixgraph.project.files import project_of
from fixgraph.project.options import Options, project_root
from fixgraph.repair.scripts import ScriptRuns
from fixgraph.report.model import Report, Result, Status
from verifier.exceptions import CannotRun, NotAllowed
from verifier.plan import NotebookSettings, Plan
from verifier.plural import counted
from verifier.probe.schema.events import CellFailed
from verifier.record import Place
from verifier.trace import Run


class FailedEarlier(Exception):
    """A cell before the target has an autograd error in the run, so it had that in the kernel too."""


class KernelUser(User):
    """Cannot be asked, and answers with the next line that they type."""

    def __init__(self, tell: Callable[[str], None], chosen: Sequence[int], unknown: Collection[int]) -> None:
        """`unknown` are the cells that may have failed."""
        self.tell, self.chosen, self.unknown = tell, [*chosen], unknown

    def has_run(self, plan: Plan, run: Run) -> None:
        failure = None if plan.files or plan.meanings or plan.tolerated else run.lead.failure
        errors = [(event.stack, event.error) for event in run.of(CellFailed)]
        for stack, error in [*errors, *([(failure.stack, failure.message)] if failure else [])]:
            cells = [place.in_cell[0] for place in stack if place.in_cell]
            if cells and cells[-1] in self.unknown and KNOWN_ERRORS.search(error):
                raise FailedEarlier(cells[-1], error)

    def progress(self, doing: str) -> None:
        if doing:
            self.tell(doing)

    def decide(self, project: Project, result: Result) -> Decision:
        offered = [choice for choice in result.finding.choices if choice.fixes]
        if result.rewrite or not (offered and self.chosen):
            return super().decide(project, result)
        if (number := self.chosen.pop(0)) > len(offered):
            raise FixgraphError(f"--choose {number}: fixgraph has an edit for only {counted(len(offered), 'choice')}")
        return offered[number - 1]


def folder_of(session: KernelSession) -> Path:
    """The kernel's first folder, unless it has gone to another project since."""
    return session.first_folder if Path.cwd().is_relative_to(project_root([session.first_folder])) else Path.cwd()


def repair(
    session: KernelSession, count: int | None, options: Options, tell: Callable[[str], None], chosen: Sequence[int]
) -> Replayed:
    root = project_root(options.paths)
    paths = {path.resolve() for path in session.modules.values() if path.suffix == ".py" and not Place(path, 1).package}
    own = {path for path in paths if path.is_relative_to(root) and not path.is_relative_to(sys.base_prefix + "/lib")}
    files = {path: path.read_bytes() for path in sorted(own) if path.is_file()}
    history = History(session, options.paths[0], files, count)

    def replay(is_sliced: bool) -> Replayed:
        while True:
            program = history.program(is_sliced)
            unknown = [count for count in program.may_fail if not history.executions[count].is_known]
            try:
                return _replay(program, files, session, options, KernelUser(tell, chosen, unknown))
            except FailedEarlier as earlier:
                history.has_failed(*earlier.args)

    first = replay(is_sliced=True)
    report = first.report
    lacks_a_cell = any("NameError" in error for error in report.errors)
    has_finished = bool(report.run and not report.run.lead.stopped and not (report.errors or report.results))
    may_lack_more = lacks_a_cell or (has_finished and is_of_autograd(history.target.error))
    if may_lack_more and history.program().source.data != history.program(is_sliced=False).source.data:
        whole = replay(is_sliced=False)
        return whole if whole.report.results else first
    return first


def _replay(
    program: KernelProgram, files: dict[Path, bytes], session: KernelSession, options: Options, user: User
) -> Replayed:
    source, sources = program.source, Sources(files, [program.source])
    project = project_of(sources, [path for path in sources if not sources.get(path)], options)
    options = replace(options, has_failed=is_of_autograd(program.target.error))
    settings = NotebookSettings(session.uploads, str(session.first_folder), program.may_fail)
    command = Command(("python", source.path.name), source.path.parent, unsaved=with_those_it_runs(source, settings))
    replayed = Replayed(report := Report(project, notes=[*program.notes]))
    try:
        with contextlib.ExitStack() as stack:
            findings = scan(project, include_possible=False)
            runs = ScriptRuns(report, Patch.empty(project), findings, options, user, stack)
            runs.run_named(command)
    except NotAllowed as wanted:
        report.errors.append(wanted.reason)
        replayed.steps.append(NextStep(f"{wanted.question} If so, run", (f"--{wanted.flag}",)))
    except (FixgraphError, CannotRun) as error:
        report.errors.append(str(error))
    else:
        report.results = [result for result in report.results if result.status is not Status.CLEARED]
        offer_a_cell(replayed, program, Patch.empty(project) if runs.is_blocked else runs.patch, session)
    report.notes += [f"{inputs([cell])} stopped at line {line}: {error}" for cell, line, error in failed_cells(report)]
    replayed.steps += what_is_open(report, program, session, options)
    return replayed
