"""Repairs the program that a kernel has run, and says what the user has to do next."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from codemods.engine import scan
from codemods.findings import Choice
from codemods.source.file_set import Sources
from codemods.source.project import Project
from fixgraph.errors import FixgraphError
from fixgraph.jobs.notebook_job import with_those_it_runs
from fixgraph.jobs.own_commands import Command
from fixgraph.jobs.user import Decision, User
from fixgraph.kernel.program import History, KernelProgram, inputs, is_of_autograd
from fixgraph.kernel.session import KernelSession
from fixgraph.patch.stack import Patch
from fixgraph.project.files import project_of
from fixgraph.project.options import Device, Options, project_root
from fixgraph.repair.scripts import ScriptRuns
from fixgraph.report.model import Report, Result, Status
from verifier.exceptions import CannotRun, NotAllowed
from verifier.plan import NotebookSettings
from verifier.probe.schema.events import CellFailed
from verifier.record import Place

FULL_CARD = re.compile(r"CUDA (error: )?out of memory|CUBLAS_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation")


@dataclass(frozen=True)
class NextStep:
    sentence: str
    flags: tuple[str, ...] = ()  # to add to the magic's line
    choice: Choice | None = None


@dataclass
class Replayed:
    report: Report
    steps: list[NextStep] = field(default_factory=list)
    new_cell: str = ""
    files: dict[Path, bytes] = field(default_factory=dict)  # the edited ones, apart from the cells


class KernelUser(User):
    """Cannot be asked, and answers with the next line that they type."""

    def __init__(self, tell: Callable[[str], None], chosen: Sequence[int]) -> None:
        self.tell, self.chosen = tell, [*chosen]

    def progress(self, doing: str) -> None:
        if doing:
            self.tell(doing)

    def decide(self, project: Project, result: Result) -> Decision:
        offered = [choice for choice in result.finding.choices if choice.fixes]
        if result.rewrite or not (offered and self.chosen):
            return super().decide(project, result)
        if (number := self.chosen.pop(0)) > len(offered):
            raise FixgraphError(f"--choose {number}: there are only {len(offered)} choices")
        return offered[number - 1]


def folder_of(session: KernelSession) -> Path:
    """The kernel's first folder, unless it has gone to another project since."""
    return session.first_folder if Path.cwd().is_relative_to(project_root([session.first_folder])) else Path.cwd()


def repair(session: KernelSession, count: int | None, options: Options, user: Callable[[], User]) -> Replayed:
    root = project_root(options.paths)
    paths = {path.resolve() for path in session.modules.values() if path.suffix == ".py" and not Place(path, 1).package}
    own = {path for path in paths if path.is_relative_to(root) and not path.is_relative_to(sys.base_prefix + "/lib")}
    files = {path: path.read_bytes() for path in sorted(own) if path.is_file()}
    history, attempts = History(session, options.paths[0], files, count), []
    for program in history.programs():
        attempts.append(_replay(program, files, session, options, user()))
        report = attempts[-1].report
        lacks_a_cell = any("NameError" in error for error in report.errors)
        has_finished = bool(report.run and not report.run.lead.stopped and not (report.errors or report.results))
        if not (lacks_a_cell or (has_finished and is_of_autograd(program.target.error))):
            return attempts[-1] if len(attempts) == 1 or report.results else attempts[0]
    return attempts[0]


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
        if runs.patch.files and not runs.is_blocked:
            _offer_the_fix(replayed, program, runs.patch)
    report.notes += [f"{inputs([cell])} stopped at line {line}: {error}" for cell, line, error in _failed_cells(report)]
    replayed.steps += _what_is_open(report, program, session, options)
    return replayed


def _failed_cells(report: Report) -> Iterator[tuple[int, int, str]]:
    for event in report.run.of(CellFailed) if report.run else ():
        if place := event.stack[0].in_cell:
            yield place[0], place[1], event.error


def _offer_the_fix(replayed: Replayed, program: KernelProgram, patch: Patch) -> None:
    edited = patch.project.sources[program.source.path]
    assert edited.notebook and program.source.notebook
    old = program.source.notebook.cells
    repaired = [count for count, cell in edited.notebook.cells.items() if cell.typed != old[count].typed]
    replayed.files = {path: data for path, data in patch.stored.items() if path != edited.path}
    counts = program.dependencies.to_repeat(program.counts, [*repaired, program.target.count])
    counts = program.counts if replayed.files else counts
    failed = {cell: line for cell, line, _ in _failed_cells(replayed.report)}
    replayed.new_cell = program.cell_to_run(edited, counts, failed)
    again = [count for count in counts if count not in repaired]
    holds = f" It holds the repaired {inputs(repaired)}." * bool(repaired)
    holds += f" It repeats {inputs(again)}, which must run again." * bool(again)
    start = "Restart the kernel, which still has the old code, and run" if replayed.files else "Run"
    keep = f" To keep the fix, make the same edit in your own cell{'s' * (len(repaired) > 1)}." * bool(repaired)
    replayed.steps.append(NextStep(f"{start} the new cell below.{holds}{keep}"))


def _what_is_open(
    report: Report, program: KernelProgram, session: KernelSession, options: Options
) -> Iterator[NextStep]:
    for result in report.results:
        offered = [choice for choice in result.choices if choice.fixes]
        for number, choice in enumerate(offered, 1):
            flags = ("--state", choice.name) if choice.name and not options.state else ("--choose", str(number))
            yield NextStep(
                f"Choice {number}: {choice.name + ' it: ' if choice.name else ''}{choice.effect}", flags, choice
            )
    told = [*report.errors, *(result.detail for result in report.results if result.remains)]
    if any(map(FULL_CARD.search, told)) and options.device is not Device.CPU:
        held = f", of which this kernel holds {session.gpu_bytes / 2**30:.1f} GiB" * bool(session.gpu_bytes)
        sentence = f"The runs need their own copy of the model, and there is too little room on the GPU{held}."
        yield NextStep(f"{sentence} Free some of it, or use the CPU with", ("--device", "cpu"))
    elif is_of_autograd(program.target.error) and not (report.errors or report.results):
        if report.run and report.run.lead.stopped and not options.until_failure:
            yield NextStep(
                "The error did not come in the steps that ran. To go on until it does, run", ("--until-failure",)
            )
        counts = program.dependencies.to_repeat(program.counts, [program.target.count])
        yield NextStep(
            "The error did not come again, so it may be due to what an earlier failure has left in the kernel. "
            f"To start afresh, run {inputs(counts)} again."
            + " If you have changed a file since it was imported, restart the kernel."
            * (len(report.project.sources) > 1)
        )
