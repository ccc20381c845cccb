"""The part of `apply` that comes after the script, or in its place."""

from collections.abc import Iterator

from codemods.engine import scan
from codemods.findings import Confidence, Finding
from codemods.harness_targets.selection import is_for_outside_use, procedure_at
from fixgraph.errors import FixgraphError
from fixgraph.harness.module_harness import Start, job_for_harnesses
from fixgraph.harness.reporting import tell
from fixgraph.harness.survey import Survey, survey
from fixgraph.harness.targets import questions
from fixgraph.jobs.job import own_scripts
from fixgraph.patch.stack import Patch
from fixgraph.project.files import shown
from fixgraph.project.options import Options, project_root
from fixgraph.repair import results
from fixgraph.report.model import Report, Result
from verifier.errors import CannotRun
from verifier.record import Place
from verifier.run.runner import Runner
from verifier.trace import Run


def by_harnesses(
    report: Report, patch: Patch, findings: list[Finding], script: Runner | None, options: Options, start: Start
) -> Patch:
    """`findings` are those that no command has reached. Returns the patch with the further edits that held."""
    root, everything = project_root(options.paths), options.harness or not script
    places = [finding.at.place for finding in findings]
    suspected = [*(Place(*patch.span(place)) for place in places), *(_doubtful_functions(patch) if everything else ())]
    found, by_the_script = None, report.run
    if not options.author.has_quit and (asked := questions(patch.project, root, suspected, everything)):
        try:
            with start(job_for_harnesses(options)) as runner:
                found = survey(runner, script, patch, asked, [place for f in findings for place in f.places], options)
                tell(report, found, options, has_script=script is not None)
        except (FixgraphError, CannotRun) as error:  # what the script has shown still holds
            (report.errors if everything else report.notes).append(str(error))
    final = found.training.patch if found else patch
    for finding in results.still_suspected(final, findings, report.results) if findings else ():
        if found and finding.at.place in found.training.implicated:
            report.notes.append(results.implicated(report, finding))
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


def _outcome(finding: Finding, scouted: Patch, found: Survey | None, run: Run | None, has_run: bool) -> Result:
    place = finding.at.place
    if found and found.training.reached.issuperset(finding.places):
        return results.cleared(finding, " in a harness")
    line = str(place.path), scouted.span(place)[1]
    if found and any(line in answer.lines for _, answer in found.answers if answer):
        return results.cleared(finding, " in a module that refuses to be trained,")
    why = "no run reached this line" if has_run else "nothing was run"
    if (found and place in found.training.reached) or (run and run.ran_any(*scouted.span(place))):
        why = "this line ran, but no run reached the other lines that the fault needs"
    return results.unproven(Patch.empty(scouted.original), finding, why)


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
