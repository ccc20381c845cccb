"""The sentences that all formats share."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from codemods.findings import Choice, Confidence, Finding
from codemods.rules import all_rules, only_scans
from fixgraph.project.files import shown
from fixgraph.public import Harness, Tried
from fixgraph.report.model import ModuleCoverage, Report, Result, Status
from verifier.plural import counted

if TYPE_CHECKING:
    from verifier.trace import Run
    from verifier.verdict import Verdict

MOST_NAMED, KINDS = 5, ("module or function", "modules and functions")
VERBS = {"trained": "trained", "failed": "could not be run", "not run": "was not run"}
SUGGESTED = "suggested edit, unverified and not written"
# What comes before a result's detail.
HEADINGS = {
    Status.FOUND: "no fix from the source alone: ",
    Status.VERIFIED: "verified ",
    Status.UNVERIFIED: "unverified: ",
    Status.DECLINED: "not fixed: ",
    Status.HELD_BACK: "not written: ",
    Status.CLEARED: "cleared: ",
}


def title(finding: Finding) -> str:
    return f"{finding.rule} {all_rules()[finding.rule].NAME}"


def message(finding: Finding) -> str:
    return finding.message + f" ({finding.confidence})" * (finding.confidence is not Confidence.OBSERVED)


def outcome(result: Result) -> str:
    return HEADINGS[result.status] + result.detail if result.detail else ""


def choice_in_words(choice: Choice) -> str:
    how = f"`--state {choice.name}`: " if choice.fixes else f"{choice.name} it: "
    return how * bool(choice.name) + choice.effect


def harness_in_words(harness: Harness) -> str:
    call = f"model = {harness.build}; " * bool(harness.build) + harness.call
    inputs = (f"{name} {' and '.join(str(tuple(shape)) for shape in its)}" for name, its in harness.shapes.items())
    needs = f". The fault needs {' and '.join(harness.conditions)}" * bool(harness.conditions)
    return (
        f"`{call}`"
        + f", with the shapes {', '.join(inputs)}" * bool(harness.shapes)
        + f", adapted from {harness.origin}" * bool(harness.origin)
        + needs
    )


def first_word_of(report: Report, result: Result) -> str:
    """For a user who is still waiting for the report."""
    return f"{result.status}: {report.position(result.finding.at.place)}: {title(result.finding)}"


def in_a_few_lines(report: Report, result: Result) -> str:
    """For an annotation, which sits on the line. One in a notebook sits on its JSON, so it names the cell."""
    at = report.position(result.finding.at.place)
    places = [f"{report.position(label.place)}: {label.text}" for label in result.finding.labels]
    choices = [f"choice: {choice_in_words(choice)}" for choice in result.choices]
    edit = [f"fix: {statement}" for statement in result.rewrite.new_statements] if result.rewrite else []
    first = f"cell {at.cell}, line {at.line}: " * bool(at.cell) + message(result.finding)
    return "\n".join(filter(None, [first, *places, *edit, outcome(result), *choices, *result.notes]))


def _verdict(verdict: "Verdict", run: "Run") -> str:
    from verifier.checks import reproduced  # slow to import

    if verdict.failed:
        return (
            f"The patch is rejected: {verdict.failed[0].evidence.splitlines()[0].removesuffix('. Its output ends:')}."
        )
    where = f"on {', '.join(run.devices)}, in {counted(run.lead.steps, 'step')}"
    if verdict.held(reproduced.NAME):
        return f"The patch is verified on {', '.join(run.devices)}: {verdict.compared}."
    return f"The patch changes nothing that was measured {where}. The original showed no fault."


def listed(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(f"`{name}`" for name in names[:MOST_NAMED]) + f" and {more} more" * (more > 0)


def about_commands(commands: Sequence[Tried]) -> Iterator[str]:
    """A line for each, unless one command trained just as it stands."""
    if len(commands) > 1 or any(one.outcome != "trained" or one.arguments_from for one in commands):
        for one in commands:
            given = f", with arguments from {one.arguments_from}," * bool(one.arguments_from)
            yield f"`{one.command}`{given} {VERBS[one.outcome]}" + f": {one.detail}" * bool(one.detail)


def exercised(report: Report) -> Iterator[str]:
    """What was run and what was not. One command that did it all needs no such words, as the notes have its steps."""
    coverage = report.coverage or ModuleCoverage()
    trained, others = (
        [t.command for t in report.tried if (t.outcome == "trained") is wanted] for wanted in (True, False)
    )
    missed = coverage.modules - len(coverage.trained) + len(report.unexercised)
    ran = [listed(trained), f"{counted(len(coverage.trained), *KINDS)} in a harness" * bool(coverage.trained)]
    left = [listed(others), counted(missed, *KINDS) * bool(missed)]
    if any(ran) and (any(left) or coverage.trained or len(trained) > 1):
        yield f"Exercised: {'; '.join(filter(None, ran))}."
    if any(left):
        yield f"Not exercised: {'; '.join(filter(None, left))}."


def summary(report: Report) -> str:
    """Empty if errors are all that there is to tell."""
    fixed = sum(result.is_fixed for result in report.results)
    remaining = sum(result.remains for result in report.results)
    parts = [_verdict(report.verdict, report.run)] if report.verdict and report.run else []
    if fixed and not report.pull_request:
        where = ", ".join(map(shown, sorted(report.files)))
        parts.append(f"{counted(fixed, 'fix', 'fixes')} {'written to' if report.written else 'proposed for'} {where}.")
    if remaining:
        checked_only = all(result.status is Status.FOUND for result in report.results)
        can_run = checked_only and not all(only_scans(result.finding) for result in report.results)
        ending = ". `fixgraph apply` runs the program to confirm and fix them." if can_run else " left."
        parts.append(counted(remaining, "finding") + ending)
        offered = (choice for result in report.results for choice in result.choices if choice.is_selectable)
        if flags := " or ".join(dict.fromkeys(f"`--state {choice.name}`" for choice in offered)):
            parts.append(f"To choose, run again with {flags}.")
    if not (parts or fixed) and not report.errors:
        parts.append("Nothing to fix in what ran." if report.run else "No fault was found, and no code was trained.")
    parts += exercised(report) if not report.verdict and (parts or fixed) else ()
    return " ".join(parts + ([report.pull_request.detail] if report.pull_request else []))
