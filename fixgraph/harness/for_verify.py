"""What `verify` does with no script: judges the patch in each harness that runs it, under each condition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from codemods.harness_targets import trainable
from codemods.source.project import Project
from fixgraph.errors import FixgraphError
from fixgraph.harness.control_runs import IN_A_ROW, in_a_row
from fixgraph.harness.harness_search import HarnessSearch
from fixgraph.harness.module_harness import ModuleHarness, is_late, job_for_harnesses
from fixgraph.harness.targets import Targets, around
from fixgraph.jobs.start import started
from fixgraph.jobs.user import User
from fixgraph.patch.stack import Patch
from fixgraph.project.files import shown
from fixgraph.project.options import Options, project_root
from fixgraph.repair import results
from fixgraph.repair.caveats import about_the_setting
from fixgraph.repair.unchanged import ComparedRuns, Files, compare
from fixgraph.report.model import Report
from fixgraph.report.sentences import harness_in_words
from verifier.checks import runs
from verifier.plan import EditedLines
from verifier.probe.recipes.recipe import Conditions
from verifier.record import Place
from verifier.run.runner import Runner
from verifier.trace.first_fault import first_fault

MOST_HARNESSES = 8


@dataclass(frozen=True)
class HarnessVerdict:
    harness: ModuleHarness
    conditions: Conditions
    compared: ComparedRuns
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
        described = self.harness.described(self.conditions if fault else (), fault)
        return harness_in_words(described) + (f" ({where})" if where else "")


def in_harnesses(report: Report, options: Options, before: Files, edits: Sequence[EditedLines], user: User) -> None:
    how = options.line_for(["python", "train.py"])
    project, patch = report.project, Patch.empty(report.project)
    wanted = [replace(one, is_fallback=False) for one in around(project, [*_places(project, edits)])]
    if not wanted:
        raise FixgraphError(f"found no training script, and no module that the patch changes. Say what to run: {how}")
    with started(job_for_harnesses(options), report, user) as runner:
        search = HarnessSearch(runner, patch, Targets(project, project_root(options.paths)))
        search.each(wanted, options.timeout)
        harnesses = [harness for harness in search.all_harnesses if harness.reaches_a_finding][:MOST_HARNESSES]
        judged = []
        for found in (found for harness in harnesses for found in _judged(harness, runner, options, before, edits)):
            judged.append(found)
            if found.rejects:
                break
    if not any(found.rejects for found in judged) and (missed := _not_run(edits, judged)):
        why = "".join([f" `{q.request.name}`: {a.detail}." for q, a in search.searched.values() if a.starter][:1])
        raise FixgraphError(f"found no training script, and no harness runs {missed}.{why} Say what to run: {how}")
    report.command = runner.sandbox.job.command
    _conclude(report, judged, options)
    if report.run and not report.rejected:
        report.notes += about_the_setting(report.run, project)


def _places(project: Project, edits: Sequence[EditedLines]) -> Iterator[Place]:
    """An edit outside every function may matter to each module of its file."""
    for path, line, _ in (span for edit in edits for span in edit.statements):
        if trainable.procedure_at(project, path, line):
            yield Place(path, line)
            continue
        forwards = (project.method(cls, "forward") for cls in trainable.modules(project) if cls.source.path == path)
        yield from (forward.source.place(forward.node.body[-1]) for forward in forwards if forward)


def _judged(
    harness: ModuleHarness, base: Runner, options: Options, before: Files, edits: Sequence[EditedLines]
) -> Iterator[HarnessVerdict]:
    has_late_fault = False
    for conditions in harness.accepted:
        runner = harness.runner(base, conditions, options.steps)
        if compared := compare(runner, options.steps, before, {}, edits):
            has_late_fault |= bool(compared.baseline.fault and is_late(compared.baseline.fault))
            yield HarnessVerdict(harness, conditions, compared)
            if compared.baseline.in_place and not conditions:  # no caller that trains has relied on that write
                harness = replace(harness, watches_spare=False)
    if has_late_fault and (compared := compare(in_a_row(harness, base), options.steps, before, {}, edits)):
        yield HarnessVerdict(harness, (), compared, IN_A_ROW)


def _not_run(edits: Sequence[EditedLines], judged: list[HarnessVerdict]) -> str:
    counted = [found.compared.run for found in judged if not found.is_beside_the_patch]
    for edit in (edit for edit in edits if edit.statements and not edit.optional):
        if not any(run.ran_any(*span) for run in counted for span in edit.statements):
            return f"{shown(edit.statements[0][0])}:{edit.statements[0][1]}"
    return "" if counted else "the patch"


def _conclude(report: Report, judged: list[HarnessVerdict], options: Options) -> None:
    """The verdict is that of a rejection, or else of the first harness in which the original had a fault."""
    counted = (found for found in judged if not found.is_beside_the_patch)
    deciding = max(counted, key=lambda found: (found.rejects, found.compared.baseline.fault is not None))
    report.run, report.verdict = deciding.compared.run, deciding.compared.verdict
    report.notes.append(f"evidence from a harness: {deciding.in_words}")
    if not deciding.rejects:
        results.require_evidence(report.run, options.device, "the harness")
        for found in [found for found in judged if first_fault(found.compared.run)[1]][:1]:
            report.notes.append(f"the patched code still has a fault in this harness: {found.in_words}")
