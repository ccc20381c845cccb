"""Runs the user's command under the probe, and stops all its ranks together."""

import contextlib
import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from verifier.errors import CannotRun
from verifier.meanings import Meaning
from verifier.plan import HarnessProgram, Plan, Span
from verifier.record.places import Place, Stack
from verifier.run.trace_reader import Cells, read_run
from verifier.sandbox import permissions
from verifier.sandbox.denials import Denial, cause_of
from verifier.sandbox.sandbox import Sandbox
from verifier.sandbox.workspace import SEARCHED_BYTES, SEARCHED_LINES, Workspace
from verifier.trace import Run

POLL_SECONDS = 0.02
# How long to wait for the other ranks once one stands still. After a failure they may be waiting for it.
GRACE_SECONDS = {"window": 30, "failure": 2}


class Runner:
    def __init__(
        self, sandbox: Sandbox, progress: Callable[[str], None] = lambda _: None, harness: HarnessProgram | None = None
    ) -> None:
        self.sandbox, self.progress, self.harness = sandbox, progress, harness
        self.count = 0
        self.chores: list[Callable[[], object]] = []  # done while the next run is under way

    def run(self, plan: Plan, doing: str) -> Run:
        self.count += 1
        self.progress(f"run {self.count}: {doing}")
        job, harness = self.sandbox.job, self.harness
        timeout = job.timeout * plan.timeout_factor
        files = {**(job.notebooks.scripts if job.notebooks else {}), **plan.files}
        cells = job.notebooks and Cells(job.notebooks, files)
        with self.stage(files | {harness.path: harness.text.encode()} if harness else files) as workspace:
            settings = {**_probe_plan(plan, harness, workspace), "project": str(workspace.inside(job.project))}
            ending = self._execute(workspace, settings | {"remote": bool(job.shared)}, timeout)
            run = read_run(workspace.traces, workspace.outside, Run(cell_of=cells.of) if cells else Run())
            run.timed_out, run.output = ending is None, workspace.output()
            run.crash = ending or run.crash
            denials, output = workspace.denials(run.frame), workspace.output(SEARCHED_BYTES, SEARCHED_LINES)
        if run.probe_error and not (plan.meanings or plan.tolerated):
            raise CannotRun(f"fixgraph's probe failed {run.probe_error}")
        if run.probe_error:  # another meaning may do
            run.crash = f"was ended by fixgraph's probe {run.probe_error}"
        if cells:
            run.output, run.crash = cells.in_text(run.output), cells.in_text(run.crash)
        is_too_slow = run.timed_out and not (math.isinf(plan.steps) and run.lead.steps)
        self._account_for(denials, run, output, is_too_slow)
        if is_too_slow:
            tail = f"Its output ends:\n{run.output}" if run.output else "It printed nothing."
            raise CannotRun(f"a run took more than {timeout:g} s; see --timeout and --steps. {tail}")
        return run

    def _account_for(self, denials: list[Denial], run: Run, output: str, is_too_slow: bool) -> None:
        """A run that the sandbox has stopped says nothing about the program or a patch."""
        known = self.sandbox.denials
        has_stopped = bool(run.crash or is_too_slow or not run.traces)
        survived = [denial for denial in known if known[denial]]
        cause = cause_of(denials, survived, f"{output}\n{run.crash}", bool(run.traces)) if has_stopped else None
        known |= {denial: not has_stopped or denial in survived for denial in denials}
        if cause and not (run.probe_error or self.harness):  # a harness may do without the call that was denied
            del known[cause]
            ending = "ran out of time (see --timeout)" if is_too_slow else run.crash or "ended without a backward pass"
            raise permissions.stopped_by(cause, ending, run.output, self.sandbox.job, self.sandbox.has_overlay)

    @contextlib.contextmanager
    def stage(self, files: Mapping[Path, bytes | None]) -> Iterator[Workspace]:
        try:
            with self.sandbox.stage(files) as workspace:
                yield workspace
        except OSError as error:
            raise CannotRun(f"cannot run `{self.sandbox.job.command[0]}`: {error}") from error

    def unprobed(self, workspace: Workspace, timeout: float) -> str | None:
        """Guarded, but not watched. Empty if the program succeeded, None if it ran out of time, else how it failed."""
        ending = self._execute(workspace, {}, timeout)
        self.sandbox.denials = dict.fromkeys(workspace.denials(Place), False) | self.sandbox.denials
        return ending

    def _execute(self, workspace: Workspace, settings: dict[str, Any], timeout: float) -> str | None:
        (workspace.traces / "plan.json").write_text(json.dumps(settings), "utf-8")
        workspace.start()
        while self.chores:
            self.chores.pop()()
        ending = _wait(workspace, timeout)
        workspace.stop()
        if ending is not None:  # or a compiler may have been killed halfway
            workspace.keep_what_was_compiled()
        program = self.sandbox.job.command[0]
        if workspace.output().endswith("No module named 'torch'") and Path(program).name.startswith("python"):
            raise CannotRun(f"{program} has no torch. Activate the environment that you train in, or pass --python.")
        return ending


def _wait(workspace: Workspace, timeout: float) -> str | None:
    """How the program failed by itself, if it did. None if it ran out of time."""
    deadline, grace_ends = time.monotonic() + timeout, math.inf
    while True:
        ending, now = workspace.ending(), time.monotonic()
        halted = [marker.name.split(".")[-3:-1] for marker in workspace.traces.glob("*.halted")]
        failed = any(why == "failure" for _, why in halted)
        grace_ends = min([grace_ends, *(now + GRACE_SECONDS[why] for _, why in halted)])
        if halted and (len(halted) >= max(int(ranks) for ranks, _ in halted) or now > grace_ends):
            return ""
        if ending is not None:
            return "" if failed else ending
        if now > deadline:
            return "" if failed else None
        time.sleep(POLL_SECONDS)


def _probe_plan(plan: Plan, harness: HarnessProgram | None, workspace: Workspace) -> dict[str, Any]:
    def placed(items: Iterable[tuple[Path, *tuple[Any, ...]]]) -> list[tuple[Any, ...]]:
        return [(str(workspace.inside(path)), *position) for path, *position in items]

    def statements(wanted: Callable[[Any], bool]) -> list[Span]:
        return [span for edit in plan.edits if wanted(edit) for span in edit.statements]

    def stack(frames: Stack) -> list[tuple[Any, ...]]:
        return placed((frame.path, *frame.extent) for frame in frames)

    def enacted(meaning: Meaning) -> dict[str, Any]:
        sites = {name: list(map(stack, getattr(meaning, name))) for name in ("made", "used", "calls")}
        holders = [{"frame": stack((frame,))[0], "keys": keys} for frame, keys in meaning.holders]
        return vars(meaning) | sites | {"holders": holders, "start": stack(meaning.start)}

    starts = [(frame.path, frame.line, frame.line) for meaning in plan.meanings for frame in meaning.start]
    calls = [(harness.path, harness.line, harness.line)] if harness else []
    return {
        "harness": harness and vars(harness) | {"path": str(workspace.inside(harness.path))},
        "steps": plan.steps,
        "unrecorded": plan.unrecorded,
        "awaited": placed(plan.awaited),
        "meanings": list(map(enacted, plan.meanings)),
        "frozen": plan.frozen,
        "seeding": plan.seeding and vars(plan.seeding),
        "other_clock": plan.other_clock,
        "checkpointing": plan.mode.checkpointing,
        "compiling": plan.mode.compiling,
        "tolerated": sorted(plan.tolerated),
        "explained": plan.explained,
        "followed": plan.followed,
        "derivatives_with_graphs": plan.derivatives_with_graphs,
        "watched": placed([*plan.watched, *plan.awaited, *calls, *starts, *statements(lambda _: True)]),
        # A repeated forward may copy a detach that the author wrote, and going out of place adds none.
        "detaching": placed(statements(lambda edit: not (edit.repeats_forward or edit.out_of_place))),
        "rebindings": [
            vars(write) | {"path": str(workspace.inside(write.path)), "edit": index}
            for index, edit in enumerate(plan.edits)
            if (write := edit.out_of_place)
        ],
    }
