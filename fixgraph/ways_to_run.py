"""Decides what `apply` runs, in which order: the named command, the project's own scripts, and harnesses."""

import contextlib
import math
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from codemods.engine import scan
from codemods.findings import Confidence, Finding
from codemods.harness_targets import trainable
from codemods.harness_targets.trainable import Definition
from fixgraph.harness.for_apply import by_harnesses, outcome
from fixgraph.harness.schedule import Schedule
from fixgraph.jobs.job import named_command
from fixgraph.jobs.own_commands import Script, own_scripts, ranked_scripts, start_of
from fixgraph.jobs.user import User
from fixgraph.patch.stack import Patch
from fixgraph.patch.touched import Touched
from fixgraph.project.files import shown
from fixgraph.project.options import Options
from fixgraph.repair import results
from fixgraph.repair.scripts import ScriptRuns
from fixgraph.report.model import Report
from fixgraph.report.sentences import about_commands, listed
from verifier.exceptions import NotAllowed
from verifier.plural import counted
from verifier.record import Place

SCRIPT_SHARE = 0.5  # of the time-out. No further script starts after it
MOST_FILES = 200  # that are parsed only to name their modules
MOST_USERS = 4  # of one changed class or function


def repair_by_running(
    report: Report, patch: Patch, findings: list[Finding], touched: Touched | None, options: Options, user: User
) -> tuple[Patch, bool]:
    """The edits that held, and whether a fault that stops the main script holds them back."""
    with contextlib.ExitStack() as stack:
        ways = WaysToRun(ScriptRuns(report, patch, findings, options, user, stack), touched)
        ways.run()
        return ways.runs.patch, ways.runs.is_blocked


class WaysToRun:
    def __init__(self, runs: ScriptRuns, touched: Touched | None) -> None:
        self.runs, self.touched = runs, touched
        self.report, self.options, self.project = runs.report, runs.options, runs.report.project
        self.command = named_command(self.options)

    @cached_property
    def possible(self) -> list[Place]:
        """The findings that `check --all` adds. They only decide where the time goes."""
        places = (finding.at.place for finding in scan(self.project) if finding.confidence is Confidence.POSSIBLE)
        return [place for place in places if not self.touched or self.touched.has(place)]

    def run(self) -> None:
        runs, seconds, later = self.runs, self.options.timeout, list[Script]()
        if self.command:
            runs.run_named(self.command)
        elif not self.options.harness:
            runs.scripts = ranked_scripts(self.project, self.options, self._suspected)
            wanted = [s for s in runs.scripts if not self.touched or runs.files_of(s) & self.touched.spans.keys()]
            # An example that leads to no finding must not keep the harnesses waiting.
            later = [script for script in wanted if script.is_example and math.isinf(script.distance)]
            runs.run_each(
                [script for script in wanted if script not in later], time.monotonic() + seconds * SCRIPT_SHARE
            )
        if runs.is_blocked:
            return
        end = time.monotonic() + seconds
        chosen = self._chosen()
        schedule = by_harnesses(runs, chosen, self.possible if chosen else (), self.touched)
        runs.run_each(later, end)
        self._conclude(schedule, chosen)

    def _suspected(self) -> list[Place]:
        return [*(finding.at.place for finding in self.runs.findings), *self.possible]

    def _chosen(self) -> list[Definition]:
        """What gets a harness although it has no finding: all that the project's own training has not run.

        Beside a script that trains, that is only what the other scripts use, or a library that holds several of them.
        """
        runs, files = self.runs, set(self.project.sources)
        # A library's file may end with a self-test, which takes a backward pass and updates nothing.
        own = [s for s in runs.scripts if not s.is_example]
        self_tests = {command for script in own if script.source.library for command in script.commands}
        done = [one for one in runs.trained if one.run.lead.steps or one.command not in self_tests]
        untrained = [script for script in own if all(one.command not in script.commands for one in done)]
        if not self.options.harness and (self.command or len(untrained) < len(own)):
            packages = {package for script in own if len(own) > 1 and (package := script.source.library)}
            files = {path for path in files if any(map(path.is_relative_to, packages))}
            files |= {path for script in untrained for path in runs.files_of(script)}
            files = files.difference(*(one.files for one in done))
        found: list[Definition] = (
            [*trainable.modules(self.project), *trainable.functions(self.project)] if files else []
        )
        return [d for d in found if d.source.path in files and self._is_touched(d)]

    def _is_touched(self, definition: Definition) -> bool:
        return not self.touched or definition in self._touched_and_users

    @cached_property
    def _touched_and_users(self) -> set[Definition]:
        """A change may also break the modules that use it, and a helper is reached only through them."""
        assert self.touched
        sources = (self.project.sources[path] for path in self.touched.spans)
        found = [d for source in sources for d in trainable.definitions(source) if self.touched.has(_place_of(d))]
        users = (trainable.users(self.project, d)[:MOST_USERS] for d in found)
        return {*found, *(user for nearest in users for user in nearest)}

    def _conclude(self, schedule: Schedule | None, chosen: list[Definition]) -> None:
        runs, report = self.runs, self.report
        for finding in results.still_suspected(runs.patch, runs.findings, report.results) if runs.findings else ():
            if schedule and finding.at.place in schedule.trainer.implicated:
                report.notes.append(results.part_of_a_fault_note(report, finding))
            else:
                report.results.append(outcome(finding, runs, schedule))
        coverage = report.coverage
        has_run = runs.trained or (coverage and (coverage.trained or coverage.for_inference))
        if not has_run:
            self._explain_why_nothing_ran(bool(chosen))
        report.notes += about_commands(report.tried) if has_run or len(report.tried) > 1 else ()
        report.notes += self._about_the_script_passed_over()
        report.notes += self._about_the_rest(chosen) if runs.trained else ()
        if self.options.save_harness and not (coverage and coverage.saved):
            advice = "; --harness makes one even where the script shows the fault" * bool(
                runs.trained and not self.options.harness
            )
            report.notes.append(f"no harness was saved, as no fix rests on one{advice}")

    def _explain_why_nothing_ran(self, has_modules: bool) -> None:
        report = self.report
        if failure := next(iter(self.runs.failed.values()), None):
            if isinstance(failure, NotAllowed):
                raise failure
            report.errors += [str(failure)] * (str(failure) not in report.errors)
            report.results = []
        elif not report.errors and (has_modules or not self.touched):
            lack = (
                "could train no module"
                if own_scripts(self.project)
                else "found no training script, and could train no module"
            )
            advice = f"{lack}. Say what to run: {self.options.line_for(['python', 'train.py'])}"
            (report.notes if report.results else report.errors).append(advice)

    def _about_the_script_passed_over(self) -> Iterator[str]:
        if self.options.harness and not self.command:
            for script in sorted(own_scripts(self.project), key=lambda script: bool(script.notebook))[:1]:
                line = self.options.line_for(start_of(script, Path.cwd()))
                yield f"{shown(script.path)} was not run. To run it too: {line}"

    def _about_the_rest(self, chosen: list[Definition]) -> Iterator[str]:
        """The modules in files that no run has imported."""
        runs, coverage = self.runs, self.report.coverage
        ran, code = {path for trained in runs.trained for path in trained.files}, self.project.sources.code
        files = [path for path in code if path not in ran and b"class " in code[path] and b"torch" in code[path]]
        known = {*map(trainable.name_of, chosen), *(coverage.trained if coverage else ())}
        left = (
            d for path in files[:MOST_FILES] for d in trainable.modules_in(self.project, self.project.sources[path])
        )
        self.report.unexercised = [d.node.name for d in left if self._is_touched(d) and d.node.name not in known]
        if self.report.unexercised:
            more = f", nor {counted(len(files) - MOST_FILES, 'more file')}" * (len(files) > MOST_FILES)
            yield f"no run imported {listed(self.report.unexercised)}{more}; --harness trains every module"


def _place_of(definition: Definition) -> Place:
    return Place(definition.source.path, getattr(definition.node, "lineno", 1))
