"""Repairs what the named command shows, or else what the project's own scripts show, one after the other."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from codemods.analysis.training_scripts import imported_files, required_arguments
from codemods.findings import Decline, Finding
from codemods.harness_targets.trainable import FunctionName, function_at
from fixgraph.errors import FixgraphError
from fixgraph.jobs.failures import Failure, lacks_something, reason_for
from fixgraph.jobs.job import job_of
from fixgraph.jobs.notebook_job import about_notebooks, require_its_data
from fixgraph.jobs.own_commands import Command, Script, start_of
from fixgraph.jobs.start import can_ask, started
from fixgraph.jobs.user import User
from fixgraph.patch.stack import Patch
from fixgraph.project.files import shown
from fixgraph.project.options import Options, project_root
from fixgraph.public import Outcome, Tried
from fixgraph.repair import results
from fixgraph.repair.caveats import about_files_not_given, about_runs
from fixgraph.repair.diagnosis import files_that_ran
from fixgraph.repair.loop import Repair
from fixgraph.repair.unchanged import difference
from fixgraph.report.model import Report
from fixgraph.report.sentences import first_word_of
from verifier.diagnose.baseline import Baseline
from verifier.exceptions import CannotRun, NotAllowed
from verifier.plural import counted
from verifier.run.runner import Runner
from verifier.sandbox import permissions
from verifier.trace import Run

MOST_CONTROLS = 4
RUN_SHARE, LEAST_SECONDS = 0.1, 30  # of the time-out, for a run of one script among several


@dataclass(frozen=True)
class Trained:
    command: Command
    run: Run
    files: set[Path]  # of the project, that it ran


class ScriptRuns:
    def __init__(
        self,
        report: Report,
        patch: Patch,
        findings: list[Finding],
        options: Options,
        user: User,
        stack: contextlib.ExitStack,
    ) -> None:
        self.report, self.options, self.user, self.stack = report, options, user, stack
        self.patch, self.findings = patch, findings  # with the edits that held, and those that no run has reached
        self.root, self.scripts = project_root(options.paths), list[Script]()
        self.trained: list[Trained] = []
        self.failed: dict[Path, Failure] = {}  # the scripts that did not train in any way
        self.reserved: set[FunctionName | None] = set()  # with a fault that a script showed, and that has no fix
        self.is_blocked = False  # by a fault that stops the main script
        self._open: dict[Command, Runner] = {}

    def run_named(self, command: Command) -> None:
        self._repair(command, None, self._runner(command, None, self.stack))

    def run_each(self, scripts: Iterable[Script], deadline: float) -> None:
        for script in scripts:
            if self.is_blocked:
                return
            if self.user.has_quit or (time.monotonic() > deadline and not script.is_main):
                self._tell(start_of(script.source, self.root), "not run", "the time ran out" * (not self.user.has_quit))
            elif script.commands:
                self._run(script)
            else:
                words = (*start_of(script.source, Path.cwd()), *" ".join(required_arguments(script.source)).split())
                why = f"{shown(script.source.path)} needs arguments. Say what to run: {self.options.line_for(words)}"
                self.failed[script.source.path] = FixgraphError(why)
                self._tell(words, "failed", "no page, Makefile or shell script gives its arguments")

    def _run(self, script: Script) -> None:
        """Its other command lines are tried if one fails, or if they may lead to a finding."""
        failures, count = dict[Command, Failure](), len(self.trained)
        for command in script.commands:
            if self.is_blocked or (len(self.trained) > count and not self._may_reach_more(self.trained[-1])):
                break
            try:
                with contextlib.ExitStack() as stack:
                    self._repair(command, script, self._runner(command, script, stack))
                    if script.is_main:
                        self.stack.push(stack.pop_all())
            except (FixgraphError, CannotRun, NotAllowed) as error:
                if self._ends_everything(script, error):
                    raise
                failures[command] = error
            finally:
                if not script.is_main or command in failures:
                    self._open.pop(command, None)
        if len(self.trained) == count:
            self.failed[script.source.path] = first = next(iter(failures.values()))
            if script.is_main and not any(map(lacks_something, failures.values())):
                self.report.errors.append(str(first))
        for command, failure in failures.items():
            self._tell(command, "failed", reason_for(failure))

    def _ends_everything(self, script: Script, error: Failure) -> bool:
        if isinstance(error, NotAllowed):
            may_ask = script.is_main and can_ask() and self.options.allow_network is None
            return may_ask or error.flag != permissions.NETWORK
        return script.is_main and bool(self.report.run and self.report.run.traces) and not self.trained

    def _may_reach_more(self, trained: Trained) -> bool:
        return any(finding.at.place.path in trained.files for finding in self.findings)

    def _runner(self, command: Command, script: Script | None, stack: contextlib.ExitStack) -> Runner:
        if command not in self._open:
            timeout = self.options.timeout
            if script and not script.is_main:
                timeout = min(timeout, max(LEAST_SECONDS, timeout * RUN_SHARE))
            job = job_of(command, replace(self.options, timeout=timeout))
            self._open[command] = stack.enter_context(started(job, self.report, self.user, saves_set_up=True))
        return self._open[command]

    def _repair(self, command: Command, script: Script | None, runner: Runner) -> None:
        report, options, is_main = self.report, self.options, not script or script.is_main
        notes = [*about_notebooks(runner.sandbox.job, self.patch.project)]
        report.notes += notes if is_main else ()
        confirm = partial(self.confirm, command) if script and (self.trained or self._shares_code(script)) else None
        watched, ask = [finding.places for finding in self.findings], partial(self.user.decide, report.project)
        repair = Repair(self.patch, runner, options.steps, watched, ask, options.state, confirm)
        repair.run(options.until_failure, options.has_failed)
        if is_main and not self.trained:
            report.command, report.run = runner.sandbox.job.command, repair.last
        require_its_data(runner.sandbox.job, repair.last)
        results.require_evidence(repair.last, options.device)
        found = [*results.observed(repair)]
        if script and script.source.is_test_or_setup and _is_in(script, repair):
            raise FixgraphError("its fault is in the test itself, which fixgraph edits only if you name it after `--`")
        if not self.trained or (repair.accepted and not self.patch.files):
            report.command, report.run = runner.sandbox.job.command, repair.last
        self.trained.append(Trained(command, repair.last, {*files_that_ran(report.project, repair.last).sources}))
        steps = f"{counted(repair.last.lead.steps, 'step')} on {', '.join(repair.last.devices)}"
        self._tell(command, "trained", steps + ", up to a fault that stays" * bool(repair.blocking))
        where = (f"evidence from `{command.shown(self.root)}`",) * (not is_main or bool(command.page))
        results.add(report, [replace(result, notes=(*result.notes, *where)) for result in found])
        for result in found if len(self.scripts) > 1 or not is_main else ():
            self.user.announce(first_word_of(report, result))
        report.errors += repair.errors
        if repair.blocking:
            report.notes += about_files_not_given(repair.blocking, report.project)
            self.reserved.add(function_at(report.project, repair.blocking.at.place.path, repair.blocking.at.place.line))
            self.patch, self.is_blocked = repair.patch if is_main else self.patch, is_main
            self.findings = results.still_suspected(self.patch, self.findings, report.results)
            return
        self.patch = repair.patch
        notes = [*notes, *self._about(repair, is_main)]
        report.notes += [note for note in notes if note not in report.notes]
        self._clear(repair, script)

    def _about(self, repair: Repair, is_main: bool) -> Iterator[str]:
        if repair.lasting and repair.lasting.is_silenced:
            yield f"{repair.lasting.message}, and {repair.lasting.declined}"
        if is_main and len(self.scripts) < 2 and not repair.accepted and not repair.lasting:
            yield f"no graph fault in {counted(repair.last.lead.steps, 'step')} on {', '.join(repair.last.devices)}"
        yield from about_runs(repair.last, repair.patch.project, repair.runner.sandbox, self.options.until_failure)

    def _clear(self, repair: Repair, script: Script | None) -> None:
        """An example or a test is not how the code is used, so a harness still looks at what it has passed."""
        left = results.still_suspected(repair.patch, self.findings, self.report.results)
        ran = [f for f in left if all(repair.last.ran_any(*repair.patch.span(place)) for place in f.places)]
        reached = [f for f in ran if not (script and script.is_example) or f.at.place.path == script.source.path]
        for finding in reached:
            if results.is_part_of_a_fault(repair, finding.at.place):
                self.report.notes.append(results.part_of_a_fault_note(self.report, finding))
            else:
                self.report.results.append(results.cleared(finding))
        self.findings = [finding for finding in left if finding not in reached]

    def files_of(self, script: Script) -> set[Path]:
        """Those that it imports, as far as the source tells."""
        return {source.path for source in (script.source, *imported_files(self.report.project, script.source))}

    def _shares_code(self, script: Script) -> bool:
        return any(self.files_of(script) & self.files_of(other) for other in self.scripts if other is not script)

    def confirm(self, own: Command | None, before: Patch, after: Patch, _: Baseline) -> None:
        """Declines an edit that changes what another of the scripts does."""
        lines = [(path, line) for path, line, _ in after.edits[-1].statements]
        if self.reserved.intersection(filter(None, (function_at(after.project, *line) for line in lines))):
            raise Decline("a script shows a fault in this function too, and no edit held there")
        for command, script in islice(self._users({path for path, _ in lines}, own), MOST_CONTROLS):
            try:
                runner = self._runner(command, script, self.stack)
                problem = difference(runner, self.options.steps, before, after, must_train=False)
            except (FixgraphError, CannotRun, NotAllowed):
                if any(trained.command == command for trained in self.trained):
                    raise
                continue  # it does not start here, so it has nothing to say
            if problem:
                raise Decline(f"the edit changes what `{command.shown(self.root)}` does: {problem}")

    def _users(self, edited: set[Path], own: Command | None) -> Iterator[tuple[Command, Script | None]]:
        of = {command: script for script in self.scripts for command in script.commands}
        done = [trained.command for trained in self.trained]
        yield from ((t.command, of.get(t.command)) for t in self.trained if t.command != own and edited & t.files)
        for script in self.scripts:
            is_new = script.source.path not in self.failed and {own, *done}.isdisjoint(script.commands)
            if is_new and script.commands and edited & self.files_of(script):
                yield script.commands[0], script

    def _tell(self, command: Command | Sequence[str], outcome: Outcome, detail: str) -> None:
        command = command if isinstance(command, Command) else Command(tuple(command), self.root)
        page = shown(command.page) if command.page else ""
        self.report.tried.append(Tried(command.shown(self.root), page, outcome, detail))


def _is_in(script: Script, repair: Repair) -> bool:
    findings = filter(None, [repair.blocking, repair.lasting, *(accepted.finding for accepted in repair.accepted)])
    return script.source.path in repair.patch.files or any(f.at.place.path == script.source.path for f in findings)
