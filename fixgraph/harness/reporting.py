"""Puts a survey into the report: the faults, the count of modules, and what was not shown."""

from collections.abc import Iterator
from pathlib import Path

from fixgraph.errors import FixgraphError
from fixgraph.harness import saving
from fixgraph.harness.survey import Survey
from fixgraph.project.files import shown
from fixgraph.project.options import Device, Options
from fixgraph.repair.caveats import about_the_setting
from fixgraph.repair.results import identity
from fixgraph.report.model import Coverage, Report, Status, Unbuilt
from verifier.plural import counted
from verifier.probe.recipes.protocol import SearchOutcome
from verifier.probe.recipes.script import test_name

MOST_NAMED = 5


def tell(report: Report, survey: Survey, options: Options, has_script: bool) -> None:
    training, sandbox = survey.training, survey.runner.sandbox
    report.coverage = coverage = _coverage(survey)
    _faults(report, survey)
    report.errors += training.errors
    if options.device is Device.CUDA and training.last is None:
        report.errors.append("--device cuda was asked for, but no harness got through on a GPU")
    if not has_script:
        report.command, report.run = sandbox.job.command, training.last
    notes = [*_counts(coverage, survey, options), *_refusals(survey)]
    notes += about_the_setting(training.last, report.project) if training.last else ()
    report.notes += [note for note in notes if note not in report.notes]
    try:
        report.notes += _starters(coverage, survey, options)
        report.notes += _saved_tests(coverage, survey, options.save_harness) if options.save_harness else ()
    except FixgraphError as error:
        report.errors.append(str(error))


def _faults(report: Report, survey: Survey) -> None:
    """A fault shows again in each module that contains it. A verified edit has the last word."""
    training = survey.training
    faulty = {identity(found.result.finding) for found in training.shown}
    report.results = [r for r in report.results if r.status is not Status.CLEARED or identity(r.finding) not in faulty]
    seen = {identity(result.finding) for result in report.results}
    for found in sorted(training.shown, key=lambda found: found.result.remains):
        if found.result.remains and identity(found.result.finding) in seen:
            continue
        seen.add(identity(found.result.finding))
        if keeper := training.is_tended(found):
            report.notes.append(f"`{found.rig.name}` keeps state between calls, and `{keeper.name}` starts it afresh")
        else:
            report.results.append(found.result)


def _coverage(survey: Survey) -> Coverage:
    coverage, unusable = Coverage(), survey.training.unusable
    ran = [rig for rig in survey.rigs if rig not in survey.untrained and rig not in unusable]
    for question, answer in survey.answers:
        name, rigs = question.subject.name, [rig for rig in survey.rigs if rig.question is question]
        if answer and answer.outcome is SearchOutcome.CONTAINED:
            rigs = [rig for rig in survey.rigs if rig.name == answer.detail]
        if answer and (answer.outcome is SearchOutcome.NOT_NEEDED or (answer.ways and not rigs)):
            continue
        if answer and answer.outcome is SearchOutcome.REFUSES:
            coverage.for_inference.append(name)
        elif any(rig in ran for rig in rigs):
            coverage.trained.append(name)
        elif answer is None or any(rig in survey.untrained for rig in rigs):
            coverage.out_of_time.append(name)
        else:
            reason = next((unusable[rig] for rig in rigs), answer.detail)
            coverage.unbuilt.append(Unbuilt(name, question.definition.source.path, reason, answer.tries))
    return coverage


def _listed(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(f"`{name}`" for name in names[:MOST_NAMED]) + f" and {more} more" * (more > 0)


def _counts(coverage: Coverage, survey: Survey, options: Options) -> Iterator[str]:
    has_functions = not all(question.is_module for question, _ in survey.answers)
    kinds = ("module or function", "modules and functions") if has_functions else ("module", "modules")
    steps, modules = counted(options.steps, "step"), counted(coverage.modules, *kinds)
    yield (
        f"a harness trained {len(coverage.trained)} of {modules} on random inputs, for up to {steps} each; "
        f"{len(coverage.unbuilt)} could not be built. Other settings and inputs were not tried"
    )
    for module in coverage.unbuilt[:MOST_NAMED]:
        tries = f" in {counted(module.tries, 'try', 'tries')}" * bool(module.tries)
        yield f"`{module.name}` in {shown(module.path)} could not be built{tries}: {module.reason}"
    if len(coverage.unbuilt) > MOST_NAMED:
        yield "`--format json` lists the other modules that could not be built"
    if coverage.for_inference:
        yield f"left alone, as they run only for inference: {_listed(coverage.for_inference)}"
    if coverage.out_of_time and options.author.has_quit:
        yield f"you quit before {_listed(coverage.out_of_time)}"
    elif coverage.out_of_time:
        yield f"the time ran out before {_listed(coverage.out_of_time)}; a longer --timeout trains more"


def _refusals(survey: Survey) -> Iterator[str]:
    refusing: dict[str, list[str]] = {}
    for rig in survey.rigs:
        for rung in (rung for rung in rig.way.screened if rung.refusal and len(rung.conditions) == 1):
            refusing.setdefault(rung.conditions[0], []).append(rig.name)
    for condition, names in refusing.items():
        yield f"not tried with {condition}, which they refuse: {_listed([*dict.fromkeys(names)])}"
    if resets := {rig.name: rig.way.recipe.reset for rig in survey.rigs if rig.way.recipe.reset}:
        offered = [f"{reset}` for `{name}" for name, reset in resets.items()]
        yield f"state was started afresh in each step, as the code offers: {_listed(offered)}"


def _starters(coverage: Coverage, survey: Survey, options: Options) -> Iterator[str]:
    """For the modules whose lack of a harness matters. Only one is printed."""
    reached = {line for rig in survey.rigs for line in rig.way.lines}
    failed = [
        (question, answer.starter)
        for question, answer in survey.answers
        if answer and answer.starter and not (coverage.trained and reached.issuperset(question.subject.suspected))
    ]
    folder = options.save_harness or Path.cwd()
    for question, recipe in failed[: MOST_NAMED if options.save_harness else 1]:
        text, stem = saving.starter(question, recipe, folder), saving.starter_name(recipe)
        if options.save_harness:
            coverage.saved.append(path := saving.save(folder, stem, text))
        else:
            coverage.starter, path = text, folder / f"{stem}.py"
        tried = f"model = {recipe.build}; " * bool(recipe.build) + recipe.call
        step = "Fill in" if options.save_harness else "Fill in the starter file below, save it as"
        command = options.line_for(["python", shown(path)])
        yield f"the try that got furthest was `{tried}`. {step} {shown(path)}, then run: {command}"


def _saved_tests(coverage: Coverage, survey: Survey, folder: Path) -> Iterator[str]:
    fixed = [found for found in survey.training.shown if found.result.status is Status.VERIFIED]
    for found, text in saving.regression_tests(survey.runner, fixed, survey.training.patch, folder):
        if text:
            coverage.saved.append(path := saving.save(folder, test_name(found.rig.way.recipe), text))
            yield f"saved {shown(path)}, which was seen to fail before the fix and to pass after"
        else:
            yield f"no test was saved for `{found.rig.name}`: its fault raises no error that a plain test would see"
