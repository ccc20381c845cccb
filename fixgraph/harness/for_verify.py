"""What `verify` does with no script: judges the patch in each harness that runs it, under each condition."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from codemods.harness_targets import selection
from codemods.source.project import Project
from fixgraph.errors import FixgraphError
from fixgraph.harness.control_runs import IN_A_ROW, Compared, Files, compare, in_a_row
from fixgraph.harness.module_harness import Rig, Start, is_late, job_for_harnesses
from fixgraph.harness.survey import rigs_of, scouted
from fixgraph.harness.targets import questions
from fixgraph.patch.stack import Patch
from fixgraph.project.files import shown
from fixgraph.project.options import Options, project_root
from fixgraph.repair import results
from fixgraph.repair.caveats import about_the_setting
from fixgraph.report.model import Report
from verifier.checks import runs
from verifier.plan import EditedLines
from verifier.probe.recipes.recipe import Conditions
from verifier.record import Place
from verifier.run.runner import Runner
from verifier.trace.first_fault import first_fault

MOST_HARNESSES = 8


@dataclass(frozen=True)
class Judged:
    rig: Rig
    conditions: Conditions
    compared: Compared
    setting: str = ""

    @property
    def is_beside_the_patch(self) -> bool:
        """A fault that was there before, and that takes a condition which no caller may ever impose."""
        only_that = not self.compared.verdict.failed_apart_from([runs.NAME])
        return bool(self.conditions) and self.compared.fails_either_way and only_that

    @property
    def rejects(self) -> bool:
        return bool(self.compared.verdict.failed) and not self.is_beside_the_patch

    @property
    def in_words(self) -> str:
        fault = self.compared.baseline.fault
        where = self.setting or (not fault and " and ".join(self.conditions))
        return self.rig.trained(self.conditions if fault else (), fault).in_words + (f" ({where})" if where else "")


def in_harnesses(report: Report, options: Options, before: Files, edits: Sequence[EditedLines], start: Start) -> None:
    how = options.line_for(["python", "train.py"])
    project, patch = report.project, Patch.empty(report.project)
    asked = questions(project, project_root(options.paths), [*_places(project, edits)], everything=False)
    if not asked:
        raise FixgraphError(f"found no training script, and no module that the patch changes. Say what to run: {how}")
    asked = [replace(question, subject=replace(question.subject, is_fallback=False)) for question in asked]
    with start(job_for_harnesses(options)) as runner:
        answers = scouted(runner, patch, asked, time.monotonic() + options.timeout)
        rigs = [rig for rig in rigs_of(answers, patch) if rig.reaches_a_finding][:MOST_HARNESSES]
        judged = []
        for found in (found for rig in rigs for found in _judged(rig, runner, options, before, edits)):
            judged.append(found)
            if found.rejects:
                break
    if not any(found.rejects for found in judged) and (missed := _not_run(edits, judged)):
        why = "".join([f" `{q.subject.name}`: {a.detail}." for q, a in answers if a and a.starter][:1])
        raise FixgraphError(f"found no training script, and no harness runs {missed}.{why} Say what to run: {how}")
    report.command = runner.sandbox.job.command
    _conclude(report, judged, options)
    if report.run and not report.rejected:
        report.notes += about_the_setting(report.run, project)


def _places(project: Project, edits: Sequence[EditedLines]) -> Iterator[Place]:
    """An edit outside every function may matter to each module of its file."""
    for path, line, _ in (span for edit in edits for span in edit.statements):
        if selection.procedure_at(project, path, line):
            yield Place(path, line)
            continue
        forwards = (project.method(cls, "forward") for cls in selection.modules(project) if cls.source.path == path)
        yield from (forward.source.place(forward.node.body[-1]) for forward in forwards if forward)


def _judged(rig: Rig, base: Runner, options: Options, before: Files, edits: Sequence[EditedLines]) -> Iterator[Judged]:
    has_late_fault = False
    for conditions in rig.accepted:
        runner = rig.runner(base, conditions, options.steps)
        if compared := compare(runner, options.steps, before, {}, edits):
            has_late_fault |= bool(compared.baseline.fault and is_late(compared.baseline.fault))
            yield Judged(rig, conditions, compared)
            if compared.baseline.in_place and not conditions:  # no caller that trains has relied on that write
                rig = replace(rig, watches_spare=False)
    if has_late_fault and (compared := compare(in_a_row(rig, base), options.steps, before, {}, edits)):
        yield Judged(rig, (), compared, IN_A_ROW)


def _not_run(edits: Sequence[EditedLines], judged: list[Judged]) -> str:
    counted = [found.compared.run for found in judged if not found.is_beside_the_patch]
    for edit in (edit for edit in edits if edit.statements and not edit.optional):
        if not any(run.ran_any(*span) for run in counted for span in edit.statements):
            return f"{shown(edit.statements[0][0])}:{edit.statements[0][1]}"
    return "" if counted else "the patch"


def _conclude(report: Report, judged: list[Judged], options: Options) -> None:
    """The verdict is that of a rejection, or else of the first harness in which the original had a fault."""
    counted = (found for found in judged if not found.is_beside_the_patch)
    deciding = max(counted, key=lambda found: (found.rejects, found.compared.baseline.fault is not None))
    report.run, report.verdict = deciding.compared.run, deciding.compared.verdict
    report.notes.append(f"evidence from a harness: {deciding.in_words}")
    if not deciding.rejects:
        results.require_evidence(report.run, options.device, "the harness")
        for found in [found for found in judged if first_fault(found.compared.run)[1]][:1]:
            report.notes.append(f"the patched code still has a fault in this harness: {found.in_words}")
