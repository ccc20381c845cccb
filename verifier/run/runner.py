"""Runs the user's command under the probe, and stops all its ranks together."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from verifier.exceptions import CannotRun
from verifier.plan import HarnessProgram, Plan
from verifier.probe.schema.encoding import write_request
from verifier.probe.schema.events import UnwatchedGraph, WatchingChanged
from verifier.probe.schema.run_plan import PLAN_FILE, ProbeSettings
from verifier.record import Place
from verifier.run import crash_output, cut_following
from verifier.run.seed_history import SeedHistory
from verifier.run.trace_reader import Cells, read_run
from verifier.sandbox import permissions
from verifier.sandbox.denials import Denial, cause_of
from verifier.sandbox.sandbox import Sandbox
from verifier.sandbox.saved_set_up import NotResumed
from verifier.sandbox.workspace import SEARCHED_BYTES, SEARCHED_LINES, Start, Workspace
from verifier.trace import Run

# Each look takes a core from the program's threads, so a long run is looked at less often.
POLL_SECONDS, POLL_SHARE, LONGEST_POLL_SECONDS = 0.02, 0.02, 0.5
# How long to wait for the other ranks once one stands still. After a failure they may be waiting for it.
GRACE_SECONDS = {"window": 30, "failure": 2}
SLOW_SECONDS = 3.0  # a set-up that takes this long is run only once


class Runner:
    def __init__(
        self,
        sandbox: Sandbox,
        progress: Callable[[str], None] = lambda _: None,
        harness: HarnessProgram | None = None,
        saves_set_up: bool = False,
        on_run: Callable[[Plan, Run], None] = lambda *_: None,
    ) -> None:
        """`saves_set_up` suits only the rules' edits. A person's patch may also change what the set-up reads."""
        self.saves_set_up, self.on_run = saves_set_up, on_run
        self.sandbox, self.progress, self.harness = sandbox, progress, harness
        self.count, self.seeds = 0, SeedHistory()
        self.background_tasks: list[Callable[[], object]] = []  # done while the next run is under way

    def run(self, plan: Plan, doing: str) -> Run:
        """Repeats the run where the probe's own ways have spoilt it."""
        run = self._run(plan, doing)
        self.on_run(plan, run)
        if plan.has_light_steps and _needs_close_watching(plan, run):
            run = self._run(plan := replace(plan, watches_closely=True), f"{doing}, watching every step")
        if not plan.offloads and _ran_out_of_memory_for_the_probe(plan, run):
            run = self._run(plan := replace(plan, offloads=True), f"{doing}, with saved tensors on the host")
        if self.seeds.fix_those_that_vary(plan, run, partial(self._run, doing="checking where a seed comes from")):
            run = self._run(plan, f"{doing}, with the first run's seed")
        if following := cut_following.plan_to_follow(plan, run):
            cut_following.add_what_was_followed(run, self._run(following, "following values out of the graph"))
        return run

    def _run(self, plan: Plan, doing: str) -> Run:
        self.count += 1
        if self.saves_set_up and plan.leaves_the_set_up_alone:
            if self.count == 1:
                self.sandbox.set_up.discard()
                return self._run_from(Start.SAVING, plan, doing)
            try:
                if self.sandbox.set_up.exists:
                    return self._run_from(Start.RESUMED, plan, f"{doing}, from after the set-up")
            except NotResumed as reason:
                doing += f", from the top: {reason}"
        return self._run_from(Start.WARM, plan, doing)

    def _run_from(self, start: Start, plan: Plan, doing: str) -> Run:
        self.progress(f"run {self.count}: {doing}")
        job, harness = self.sandbox.job, self.harness
        timeout = job.timeout * plan.timeout_factor
        files = {**(job.notebooks.scripts if job.notebooks else {}), **plan.files}
        cells = job.notebooks and Cells(job.notebooks, files)
        settings = ProbeSettings(
            replace(plan, files={}), job.project, harness, bool(job.shared), self.seeds.fixed, SLOW_SECONDS
        )
        with self.stage(files | {harness.path: harness.text.encode()} if harness else files, start) as workspace:
            ending = self._execute(workspace, settings, timeout)
            run = read_run(workspace.traces, workspace.outside, Run(cell_of=cells.of) if cells else Run())
            run.timed_out, run.crash = ending is None, ending or run.crash
            printed = workspace.output(crash_output.READ_BYTES, crash_output.READ_LINES)
            run.output = crash_output.for_the_user(printed, workspace.isolation.probe, bool(run.crash))
            denials, output = workspace.denials(run.frame), workspace.output(SEARCHED_BYTES, SEARCHED_LINES)
        cut_following.count_uncaught_errors(run, printed)
        if run.probe_error and not (plan.meanings or plan.tolerated):
            raise CannotRun(f"fixgraph's probe failed {run.probe_error}")
        if run.probe_error:  # another meaning may do
            run.crash = f"was ended by fixgraph's probe {run.probe_error}"
        if cells:
            run.output, run.crash = cells.in_text(run.output), cells.in_text(run.crash)
        is_too_slow = run.timed_out and not (math.isinf(plan.steps) and run.lead.steps)
        self._raise_if_denied(denials, run, output, is_too_slow)
        if is_too_slow:
            tail = f"Its output ends:\n{run.output}" if run.output else "It printed nothing."
            raise CannotRun(f"a run took more than {timeout:g} s; see --timeout and --steps. {tail}")
        return run

    def _raise_if_denied(self, denials: list[Denial], run: Run, output: str, is_too_slow: bool) -> None:
        """Raises if a denial stopped the run, since such a run shows nothing about the program or a patch."""
        known = self.sandbox.denials
        has_stopped = bool(run.crash or is_too_slow or not run.traces)
        survived = [denial for denial in known if known[denial]]
        cause = cause_of(denials, survived, f"{output}\n{run.crash}", bool(run.traces)) if has_stopped else None
        known |= {denial: not has_stopped or denial in survived for denial in denials}
        if cause and not (run.probe_error or self.harness):  # a harness may do without the call that was denied
            del known[cause]
            ending = "ran out of time (see --timeout)" if is_too_slow else run.crash or "ended without a backward pass"
            raise permissions.stopped_by(cause, ending, run.output, output, self.sandbox.job, self.sandbox.has_overlay)

    @contextlib.contextmanager
    def stage(self, files: Mapping[Path, bytes | None], start: Start = Start.WARM) -> Iterator[Workspace]:
        try:
            with self.sandbox.stage(files, start) as workspace:
                yield workspace
        except OSError as error:
            raise CannotRun(f"cannot run `{self.sandbox.job.command[0]}`: {error}") from error

    def unprobed(self, workspace: Workspace, timeout: float) -> str | None:
        """Runs without the probe. Returns "" on success, None after a time-out, and else how the program failed."""
        ending = self._execute(workspace, None, timeout)
        self.sandbox.denials = dict.fromkeys(workspace.denials(Place), False) | self.sandbox.denials
        return ending

    def _execute(self, workspace: Workspace, settings: ProbeSettings | None, timeout: float) -> str | None:
        write_request(workspace.traces / PLAN_FILE, settings, workspace.inside)
        workspace.start()
        while self.background_tasks:
            self.background_tasks.pop()()
        ending = _wait(workspace, timeout)
        workspace.stop()
        if ending is not None:  # or a compiler may have been killed halfway
            workspace.keep_what_was_compiled()
        program = self.sandbox.job.command[0]
        if workspace.output().endswith("No module named 'torch'") and Path(program).name.startswith("python"):
            raise CannotRun(f"{program} has no torch. Activate the environment that you train in, or pass --python.")
        return ending


def _needs_close_watching(plan: Plan, run: Run) -> bool:
    """Whether something that matters happened in a light step. A search only has to find the step of a fault."""
    has_failed = bool(run.crash) or (bool(run.lead.failure) and math.isfinite(plan.steps))
    if has_failed and any(trace.ended_unwatched for trace in run.traces):
        return True
    edited = (span for edit in plan.edits for span in edit.statements)
    may_have_missed_an_edit = math.isfinite(plan.steps) and not all(run.ran_any(*span) for span in edited)
    return bool(run.of(UnwatchedGraph)) or (may_have_missed_an_edit and bool(run.of(WatchingChanged)))


def _ran_out_of_memory_for_the_probe(plan: Plan, run: Run) -> bool:
    """Whether the device was full in a run that keeps graphs or copies, or goes without checkpointing."""
    is_full = bool(run.crash) and "OutOfMemoryError" in run.crash + run.output
    return is_full and bool(plan.meanings or plan.tolerated or run.checkpointed) and not plan.mode.compiling


def _wait(workspace: Workspace, timeout: float) -> str | None:
    """Returns how the program failed, "" if it succeeded or the probe halted it, and None after a time-out."""
    start, grace_ends = time.monotonic(), math.inf
    while True:
        ending, now = workspace.ending(), time.monotonic()
        halted = [marker.name.split(".")[-3:-1] for marker in workspace.traces.glob("*.halted")]
        failed = any(why == "failure" for _, why in halted)
        grace_ends = min([grace_ends, *(now + GRACE_SECONDS[why] for _, why in halted)])
        if halted and (len(halted) >= max(int(ranks) for ranks, _ in halted) or now > grace_ends):
            return ""
        if ending is not None:
            return "" if failed else ending
        if now > start + timeout:
            return "" if failed else None
        time.sleep(min(max(POLL_SECONDS, POLL_SHARE * (now - start)), LONGEST_POLL_SECONDS))
