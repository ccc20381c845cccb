"""What the user of a kernel has to do after the runs: run a new cell, or type a line that answers a question."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from codemods.findings import Choice
from codemods.source.project import Project
from fixgraph.kernel.new_cell import CellWriter, NewCell
from fixgraph.kernel.program import KernelProgram, inputs, is_of_autograd, notebook_without
from fixgraph.kernel.session import KernelSession
from fixgraph.patch.stack import Patch
from fixgraph.project.options import Device, Options
from fixgraph.report.model import Report, Result, Status
from verifier.probe.schema.events import CellFailed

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


def failed_cells(report: Report) -> Iterator[tuple[int, int, str]]:
    for event in report.run.of(CellFailed) if report.run else ():
        if place := event.stack[0].in_cell:
            yield place[0], place[1], event.error


def offer_a_cell(replayed: Replayed, program: KernelProgram, patch: Patch, session: KernelSession) -> None:
    report, failed = replayed.report, {cell: line for cell, line, _ in failed_cells(replayed.report)}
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


def what_is_open(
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
        lost = CellWriter(program, report.project, {}, session.is_autograd_off).at_stake(counts)
        sentence = "The error did not come again, so it may be due to what an earlier failure has left in the kernel."
        first = "`torch.set_grad_enabled(True)` and then " * session.is_autograd_off
        sentence += f" To start afresh, run {first}{inputs(counts)} again."
        sentence += f" That replaces the weights or files from {inputs(lost)}." * bool(lost)
        has_files = len(report.project.sources) > 1
        yield NextStep(sentence + " If you have changed a file since it was imported, restart the kernel." * has_files)
