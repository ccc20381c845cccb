"""Puts what the harnesses showed into the report: the faults, the count of modules, and what was not shown."""

from collections.abc import Iterator
from pathlib import Path

from fixgraph.errors import FixgraphError
from fixgraph.harness import saving
from fixgraph.harness.schedule import TrainedModules
from fixgraph.project.files import shown
from fixgraph.project.options import Device, Options
from fixgraph.public import Unbuilt
from fixgraph.repair.caveats import about_the_setting
from fixgraph.repair.results import identity
from fixgraph.report.model import ModuleCoverage, Report, Status
from verifier.plural import counted
from verifier.probe.recipes.protocol import SearchOutcome
from verifier.probe.recipes.script import test_name

MOST_NAMED = 5


def add_to_report(report: Report, trained: TrainedModules, options: Options, has_script: bool) -> None:
    trainer, sandbox = trained.trainer, trained.runner.sandbox
    report.coverage = coverage = _coverage(trained)
    _faults(report, trained)
    report.errors += trainer.errors
    if options.device is Device.CUDA and trainer.last is None:
        report.errors.append("--device cuda was asked for, but no harness got through on a GPU")
    if not has_script:
        report.command, report.run = sandbox.job.command, trainer.last
    notes = [*_counts(coverage, trained, options), *_refusals(trained)]
    notes += about_the_setting(trainer.last, report.project) if trainer.last else ()
    report.notes += [note for note in notes if note not in report.notes]
    try:
        report.notes += _starters(coverage, trained, options)
        report.notes += _saved_tests(coverage, trained, options.save_harness) if options.save_harness else ()
    except FixgraphError as error:
        report.errors.append(str(error))


def _faults(report: Report, trained: TrainedModules) -> None:
    """A fault shows again in each module that contains it. A verified edit has the last word."""
    trainer = trained.trainer
    faulty = {identity(found.result.finding) for found in trainer.faults}
    report.results = [r for r in report.results if r.status is not Status.CLEARED or identity(r.finding) not in faulty]
    seen = {identity(result.finding) for result in report.results}
    for found in sorted(trainer.faults, key=lambda found: found.result.remains):
        if found.result.remains and identity(found.result.finding) in seen:
            continue
        seen.add(identity(found.result.finding))
        if owner := trainer.restarted_by(found):
            report.notes.append(
                f"`{found.harness.name}` keeps state between calls, and `{owner.name}` starts it afresh"
            )
        else:
            report.results.append(found.result)


def _coverage(trained: TrainedModules) -> ModuleCoverage:
    coverage, unusable = ModuleCoverage(), trained.trainer.unusable
    ran = [harness for harness in trained.harnesses if harness not in trained.untrained and harness not in unusable]
    for target, answer in trained.searched:
        name, harnesses = target.request.name, [harness for harness in trained.harnesses if harness.target is target]
        if answer and answer.outcome is SearchOutcome.CONTAINED:
            harnesses = [harness for harness in trained.harnesses if harness.name == answer.detail]
        if answer and (answer.outcome is SearchOutcome.NOT_NEEDED or (answer.ways and not harnesses)):
            continue
        if answer and answer.outcome is SearchOutcome.REFUSES:
            coverage.for_inference.append(name)
        elif any(harness in ran for harness in harnesses):
            coverage.trained.append(name)
        elif answer is None or any(harness in trained.untrained for harness in harnesses):
            coverage.out_of_time.append(name)
        else:
            reason = next((unusable[harness] for harness in harnesses), answer.detail)
            coverage.unbuilt.append(Unbuilt(name, shown(target.definition.source.path), reason, answer.tries))
    return coverage


def _listed(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(f"`{name}`" for name in names[:MOST_NAMED]) + f" and {more} more" * (more > 0)


def _counts(coverage: ModuleCoverage, trained: TrainedModules, options: Options) -> Iterator[str]:
    has_functions = not all(target.is_module for target, _ in trained.searched)
    kinds = ("module or function", "modules and functions") if has_functions else ("module", "modules")
    steps, modules = counted(options.steps, "step"), counted(coverage.modules, *kinds)
    yield (
        f"a harness trained {len(coverage.trained)} of {modules} on random inputs, for up to {steps} each; "
        f"{len(coverage.unbuilt)} could not be built. Other settings and inputs were not tried"
    )
    for module in coverage.unbuilt[:MOST_NAMED]:
        tries = f" in {counted(module.tries, 'try', 'tries')}" * bool(module.tries)
        yield f"`{module.name}` in {module.path} could not be built{tries}: {module.reason}"
    if len(coverage.unbuilt) > MOST_NAMED:
        yield "`--format json` lists the other modules that could not be built"
    if coverage.for_inference:
        yield f"left alone, as they run only for inference: {_listed(coverage.for_inference)}"
    if coverage.out_of_time and trained.trainer.user.has_quit:
        yield f"you quit before {_listed(coverage.out_of_time)}"
    elif coverage.out_of_time:
        yield f"the time ran out before {_listed(coverage.out_of_time)}; a longer --timeout trains more"


def _refusals(trained: TrainedModules) -> Iterator[str]:
    refusing: dict[str, list[str]] = {}
    for harness in trained.harnesses:
        for tried in (tried for tried in harness.working.screened if tried.refusal and len(tried.conditions) == 1):
            refusing.setdefault(tried.conditions[0], []).append(harness.name)
    for condition, names in refusing.items():
        yield f"not tried with {condition}, which they refuse: {_listed([*dict.fromkeys(names)])}"
    recipes = (harness.working.recipe for harness in trained.harnesses)
    if resets := {recipe.name: recipe.reset for recipe in recipes if recipe.reset}:
        calls = [f"{reset}` for `{name}" for name, reset in resets.items()]
        yield f"state was started afresh in each step, as the code offers: {_listed(calls)}"


def _starters(coverage: ModuleCoverage, trained: TrainedModules, options: Options) -> Iterator[str]:
    """Writes starter files for the unbuilt modules that matter, and yields the notes. Only one is printed."""
    reached = {line for harness in trained.harnesses for line in harness.working.lines}
    failed = [
        (target, answer.starter)
        for target, answer in trained.searched
        if answer and answer.starter and not (coverage.trained and reached.issuperset(target.request.suspected))
    ]
    folder = options.save_harness or Path.cwd()
    for target, recipe in failed[: MOST_NAMED if options.save_harness else 1]:
        text, stem = saving.starter(target, recipe, folder), saving.starter_name(recipe)
        if options.save_harness:
            coverage.saved.append(path := saving.save(folder, stem, text))
        else:
            coverage.starter, path = text, folder / f"{stem}.py"
        tried = f"model = {recipe.build}; " * bool(recipe.build) + recipe.call
        step = "Fill in" if options.save_harness else "Fill in the starter file below, save it as"
        command = options.line_for(["python", shown(path)])
        yield f"the try that got furthest was `{tried}`. {step} {shown(path)}, then run: {command}"


def _saved_tests(coverage: ModuleCoverage, trained: TrainedModules, folder: Path) -> Iterator[str]:
    fixed = [found for found in trained.trainer.faults if found.result.status is Status.VERIFIED]
    for found, text in saving.regression_tests(trained.runner, fixed, trained.trainer.patch, folder):
        if text:
            coverage.saved.append(path := saving.save(folder, test_name(found.harness.working.recipe), text))
            yield f"saved {shown(path)}, which was seen to fail before the fix and to pass after"
        else:
            yield f"no test was saved for `{found.harness.name}`: its fault raises no error that a plain test would see"
