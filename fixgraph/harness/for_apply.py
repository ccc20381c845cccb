"""The part of `apply` that comes after the scripts, or in their place."""

from collections.abc import Iterator, Sequence
from functools import partial

from codemods.findings import Finding
from codemods.harness_targets import trainable
from codemods.harness_targets.trainable import Definition
from codemods.source.procedures import Class
from fixgraph.errors import FixgraphError
from fixgraph.harness.control_runs import ControlRuns
from fixgraph.harness.harness_search import HarnessSearch
from fixgraph.harness.module_harness import job_for_harnesses
from fixgraph.harness.reporting import add_to_report
from fixgraph.harness.schedule import Schedule, siblings_for
from fixgraph.harness.targets import Targets, around, by_likelihood
from fixgraph.harness.training import HarnessTrainer
from fixgraph.jobs.start import started
from fixgraph.patch.stack import Patch
from fixgraph.patch.touched import Touched
from fixgraph.project.options import project_root
from fixgraph.repair import results
from fixgraph.repair.scripts import ScriptRuns
from fixgraph.report.model import Result
from fixgraph.report.sentences import first_word_of
from verifier.exceptions import CannotRun
from verifier.probe.recipes.protocol import SearchOutcome
from verifier.record import Place


def by_harnesses(
    scripts: ScriptRuns, chosen: Sequence[Definition], possible: Sequence[Place], touched: Touched | None
) -> Schedule | None:
    """Trains what holds a finding that no script has reached, the siblings of repaired faults, and the `chosen`.

    The places and the definitions are those of the files as they were read.
    """
    report, options, user, patch = scripts.report, scripts.options, scripts.user, scripts.patch
    chosen = [*_as_edited(patch, chosen)]
    suspected = [Place(*patch.span(finding.at.place)) for finding in scripts.findings]
    suspected += _within(patch, [Place(*patch.span(place)) for place in possible], chosen)
    wanted = by_likelihood(patch.project, chosen, suspected) if chosen else around(patch.project, suspected)
    siblings_of = partial(siblings_for, patch.original, touched)
    siblings = siblings_of(report.results)
    if user.has_quit or not (wanted or siblings):
        return None
    try:
        with started(job_for_harnesses(options), report, user) as runner:
            search = HarnessSearch(runner, patch, Targets(patch.project, project_root(options.paths), bool(chosen)))
            controls = ControlRuns(runner, scripts, search.callers, options.steps)
            watched = [place for finding in scripts.findings for place in finding.places]
            trainer = HarnessTrainer(patch, controls, watched, options, user)
            schedule = Schedule(
                search, trainer, wanted, siblings_of, lambda result: user.announce(first_word_of(report, result))
            )
            schedule.add_siblings(siblings)
            schedule.run(options.timeout)
            add_to_report(report, schedule, options, has_script=bool(scripts.trained))
            scripts.patch = trainer.patch
            return schedule
    except (FixgraphError, CannotRun) as error:  # what the scripts have shown still holds
        (report.notes if scripts.trained else report.errors).append(str(error))
        return None


def _as_edited(patch: Patch, definitions: Sequence[Definition]) -> Iterator[Definition]:
    for old in definitions:
        if old.source.path not in patch.files:
            yield old
            continue
        namesakes = (new for new in patch.project.named(trainable.name_of(old)) if new.source.path == old.source.path)
        yield from [new for new in namesakes if isinstance(new, Class) or not new.owner][-1:]


def _within(patch: Patch, places: Sequence[Place], chosen: Sequence[Definition]) -> Iterator[Place]:
    """A possible fault in a helper depends on its arguments, which only the modules that call it can show."""
    definitions = set(chosen)
    for place in places:
        procedure = trainable.procedure_at(patch.project, place.path, place.line)
        if procedure and trainable.definition_of(procedure) in definitions:
            yield place


def outcome(finding: Finding, scripts: ScriptRuns, schedule: Schedule | None) -> Result:
    """For a finding of the source that no run has shown as a fault."""
    place, patch = finding.at.place, schedule.search.patch if schedule else scripts.patch
    if schedule and schedule.trainer.reached.issuperset(finding.places):
        return results.cleared(finding, " in a harness")
    line = str(place.path), patch.span(place)[1]
    if schedule and any(line in answer.lines for _, answer in schedule.search.searched.values()):
        return results.cleared(finding, " in a module that refuses to be trained,")
    why = "no run reached this line" if scripts.trained or schedule else "nothing was run"
    for target, answer in schedule.search.searched.values() if schedule else ():
        if answer.outcome is SearchOutcome.REFUSES and target.known_result and line in target.request.suspected:
            why = f"`{target.request.name}` was not run, as {answer.detail}"
    runs = [trained.run for trained in scripts.trained]
    if any(all(run.ran_any(*patch.span(place)) for place in finding.places) for run in runs):
        return results.cleared(finding, " in an example")
    if (schedule and place in schedule.trainer.reached) or any(run.ran_any(*patch.span(place)) for run in runs):
        why = "this line ran, but no run reached the other lines that the fault needs"
    return results.unproven(Patch.empty(patch.original), finding, why)
