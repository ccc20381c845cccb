"""Repairs the program that a kernel has run, and says what the user has to do next."""

import contextlib
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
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
from fixgraph.kernel.magic import KNOWN_ERRORS
from fixgraph.kernel.new_cell import CellWriter, NewCell
from fixgraph.kernel.program import History, KernelProgram, inputs, is_of_autograd, notebook_without
from fixgraph.kernel.session import KernelSession
from fixgraph.patch.stack import Patch
from fixgraph.project.files import project_of
from fixgraph.project.options import Device, Options, project_root
from fixgraph.repair.scripts import ScriptRuns
from fixgraph.report.model import Report, Result, Status
from verifier.exceptions import CannotRun, NotAllowed
from verifier.plan import NotebookSettings, Plan
from verifier.plural import counted
from verifier.probe.schema.events import CellFailed
from verifier.record import Place
from verifier.trace import Run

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
    new_cell: NewCell | None = None
    files: dict[Path, bytes] = field(default_factory=dict)  # the edited ones, apart from the cells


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
    report, has_more = first.report, history.program().source.data != history.program(is_sliced=False).source.data
    lacks_a_cell = any("NameError" in error for error in report.errors)
    has_finished = bool(report.run and not report.run.lead.stopped and not (report.errors or report.results))
    if has_more and (lacks_a_cell or (has_finished and is_of_autograd(history.target.error))):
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
        _offer(replayed, program, Patch.empty(project) if runs.is_blocked else runs.patch, session)
    report.notes += [f"{inputs([cell])} stopped at line {line}: {error}" for cell, line, error in _failed_cells(report)]
    replayed.steps += _what_is_open(report, program, session, options)
    return replayed


def _failed_cells(report: Report) -> Iterator[tuple[int, int, str]]:
    for event in report.run.of(CellFailed) if report.run else ():
        if place := event.stack[0].in_cell:
            yield place[0], place[1], event.error


def _offer(replayed: Replayed, program: KernelProgram, patch: Patch, session: KernelSession) -> None:
    report, failed = replayed.report, {cell: line for cell, line, _ in _failed_cells(replayed.report)}
    writer = CellWriter(program, patch.project, failed, session.is_autograd_off)
    if repeats := _repeats_on_one_graph(program, report, session):
        why = f"this cell has run before on the same graph, as {inputs(repeats)}, so the forward pass must run again"
        report.results = [Result(replace(one.finding, choices=()), Status.DECLINED, why) for one in report.results]
        others = {cell: makers for cell, makers in program.trainings.items() if cell not in repeats}
        once = replace(program, source=notebook_without(program.source, repeats), trainings=others)
        replayed.new_cell = replace(writer, program=once, project=Project([once.source])).in_this_kernel()
    elif patch.files:
        replayed.files = {path: data for path, data in patch.stored.items() if path != program.source.path}
        replayed.new_cell = writer.after_a_restart() if replayed.files else writer.in_this_kernel()
    replayed.steps += [NextStep(replayed.new_cell.advice)] if replayed.new_cell else []
    for one in session.executions:
        names = [
            path.name for path in replayed.files if re.match(rf"\s*%%\w*file .*\b{re.escape(path.name)}\b", one.text)
        ]
        report.notes += [f"In [{one.count}] writes {name}, so make the edit in that cell too" for name in names]


def _repeats_on_one_graph(program: KernelProgram, report: Report, session: KernelSession) -> list[int]:
    """The earlier runs of the target, if they are its only fault. `retain_graph=True` would add up their gradients."""
    error, earlier = program.target.error, program.counts[:-1]
    has_an_edit = any(
        any(choice.fixes for choice in result.choices) or (result.edit and "retain_graph" not in "".join(result.edit))
        for result in report.results
    )
    if not (error and "a second time" in error.message and report.results) or has_an_edit:
        return []
    same = (one for one in session.executions if one.text == program.target.text and not one.error)
    return [one.count for one in same if one.count in earlier]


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
            f"To start afresh, run {'`torch.set_grad_enabled(True)` and then ' * session.is_autograd_off}"
            f"{inputs(counts)} again."
            + " If you have changed a file since it was imported, restart the kernel."
            * (len(report.project.sources) > 1)
        )
