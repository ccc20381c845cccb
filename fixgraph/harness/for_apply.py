"""The part of `apply` that comes after the script, or in its place."""

from collections.abc import Iterator

from codemods.engine import scan
from codemods.findings import Confidence, Finding
from codemods.harness_targets.trainable import is_for_outside_use, procedure_at
from fixgraph.errors import FixgraphError
from fixgraph.harness.module_harness import job_for_harnesses
from fixgraph.harness.reporting import add_to_report
from fixgraph.harness.schedule import TrainedModules, train_modules
from fixgraph.harness.targets import targets_in
from fixgraph.jobs.job import own_scripts
from fixgraph.jobs.start import started
from fixgraph.jobs.user import User
from fixgraph.patch.stack import Patch
from fixgraph.project.files import shown
from fixgraph.project.options import Options, project_root
from fixgraph.repair import results
from fixgraph.report.model import Report, Result
from verifier.exceptions import CannotRun
from verifier.record import Place
from verifier.run.runner import Runner
from verifier.trace import Run


def by_harnesses(
    report: Report, patch: Patch, findings: list[Finding], script: Runner | None, options: Options, user: User
) -> Patch:
    """`findings` are those that no command has reached. Returns the patch with the further edits that held."""
    root, everything = project_root(options.paths), options.harness or not script
    places = [finding.at.place for finding in findings]
    suspected = [*(Place(*patch.span(place)) for place in places), *(_doubtful_functions(patch) if everything else ())]
    found, by_the_script = None, report.run
    if not user.has_quit and (targets := targets_in(patch.project, root, suspected, everything)):
        try:
            with started(job_for_harnesses(options), report, user) as runner:
                watched = [place for finding in findings for place in finding.places]
                found = train_modules(runner, script, patch, targets, watched, options, user)
                add_to_report(report, found, options, has_script=script is not None)
        except (FixgraphError, CannotRun) as error:  # what the script has shown still holds
            (report.errors if everything else report.notes).append(str(error))
    final = found.trainer.patch if found else patch
    for finding in results.still_suspected(final, findings, report.results) if findings else ():
        if found and finding.at.place in found.trainer.implicated:
            report.notes.append(results.part_of_a_fault_note(report, finding))
        else:
            report.results.append(_outcome(finding, patch, found, by_the_script, has_run=bool(script or found)))
    _say_what_is_missing(report, options, has_script=script is not None)
    return final


def _doubtful_functions(patch: Patch) -> Iterator[Place]:
    """Whether a function's fault is real depends on its arguments, which is what a harness finds out."""
    doubtful = (finding for finding in scan(patch.project) if finding.confidence is Confidence.POSSIBLE)
    for place in (finding.at.place for finding in doubtful if finding.fixes):
        procedure = procedure_at(patch.project, place.path, place.line)
        if procedure and is_for_outside_use(patch.project, procedure):
            yield place


def _outcome(finding: Finding, before: Patch, found: TrainedModules | None, run: Run | None, has_run: bool) -> Result:
    place = finding.at.place
    if found and found.trainer.reached.issuperset(finding.places):
        return results.cleared(finding, " in a harness")
    line = str(place.path), before.span(place)[1]
    if found and any(line in answer.lines for _, answer in found.searched if answer):
        return results.cleared(finding, " in a module that refuses to be trained,")
    why = "no run reached this line" if has_run else "nothing was run"
    if (found and place in found.trainer.reached) or (run and run.ran_any(*before.span(place))):
        why = "this line ran, but no run reached the other lines that the fault needs"
    return results.unproven(Patch.empty(before.original), finding, why)


def _say_what_is_missing(report: Report, options: Options, has_script: bool) -> None:
    coverage = report.coverage
    if options.save_harness and not (coverage and coverage.saved):
        advice = "; --harness makes one even where the script shows the fault" * (has_script and not options.harness)
        report.notes.append(f"no harness was saved, as no fix rests on one{advice}")
    if has_script or not report.project.sources or (report.errors and not coverage):
        return
    scripts = own_scripts(report.project)
    for script in sorted(scripts, key=lambda script: bool(script.notebook))[:1]:
        path = shown(script.path)
        line = options.line_for([path] if script.notebook else ["python", path], "--harness")
        report.notes.append(f"{path} was not run. To run it too: {line}")
    if not (coverage and (coverage.trained or coverage.for_inference)):
        lack = "could train no module" if scripts else "found no training script, and could train no module"
        (report.notes if report.results else report.errors).append(
            f"{lack}. Say what to run: {options.line_for(['python', 'train.py'])}"
        )
