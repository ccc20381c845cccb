"""Runs the user's command under the probe, and stops all its ranks together."""

import json
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import astuple
from pathlib import Path
from typing import Any

from verifier.errors import CannotRun
from verifier.events import read_run
from verifier.plan import Plan, Span
from verifier.sandbox import Sandbox, Stage
from verifier.trace import Run

POLL_SECONDS = 0.02
# How long to wait for the other ranks once one stands still. After a failure they may be waiting for it.
GRACE_SECONDS = {"window": 30, "failure": 2}


class Runner:
    def __init__(self, sandbox: Sandbox, progress: Callable[[str], None] = lambda _: None) -> None:
        self.sandbox, self.progress = sandbox, progress
        self.count = 0

    def run(self, plan: Plan, doing: str) -> Run:
        self.count += 1
        self.progress(f"run {self.count}: {doing}")
        job = self.sandbox.job
        timeout = job.timeout * plan.patience
        try:
            with self.sandbox.stage(plan.files) as stage:
                settings = {**_probe_plan(plan, stage), "project": str(stage.inside(job.project))}
                (stage.traces / "plan.json").write_text(json.dumps(settings | {"remote": bool(job.shared)}), "utf-8")
                stage.start()
                ending = _wait(stage, timeout)
                stage.stop()
                run = read_run(stage.traces, stage.outside)
                run.timed_out, run.output = ending is None, stage.output()
                run.crash = ending or run.crash
        except OSError as error:
            raise CannotRun(f"cannot run `{job.command[0]}`: {error}") from error
        if run.output.endswith("No module named 'torch'") and Path(job.command[0]).name.startswith("python"):
            advice = "Activate the environment that you train in, or pass --python."
            raise CannotRun(f"{job.command[0]} has no torch. {advice}")
        if run.timed_out and not (math.isinf(plan.steps) and run.lead.steps):
            tail = f"Its output ends:\n{run.output}" if run.output else "It printed nothing."
            raise CannotRun(f"a run took more than {timeout:g} s; see --timeout and --steps. {tail}")
        return run


def _wait(stage: Stage, timeout: float) -> str | None:
    """How the program failed by itself, if it did. None if it ran out of time."""
    deadline, patience = time.monotonic() + timeout, math.inf
    while True:
        ending, now = stage.ending(), time.monotonic()
        halted = [marker.name.split(".")[-3:-1] for marker in stage.traces.glob("*.halted")]
        failed = any(why == "failure" for _, why in halted)
        patience = min([patience, *(now + GRACE_SECONDS[why] for _, why in halted)])
        if halted and (len(halted) >= max(int(ranks) for ranks, _ in halted) or now > patience):
            return ""
        if ending is not None:
            return "" if failed else ending
        if now > deadline:
            return "" if failed else None
        time.sleep(POLL_SECONDS)


def _probe_plan(plan: Plan, stage: Stage) -> dict[str, Any]:
    def placed(items: Iterable[tuple[Path, *tuple[Any, ...]]]) -> list[tuple[Any, ...]]:
        return [(str(stage.inside(path)), *position) for path, *position in items]

    def statements(wanted: Callable[[Any], bool]) -> list[Span]:
        return [span for edit in plan.edits if wanted(edit) for span in edit.statements]

    return {
        "steps": plan.steps,
        "unrecorded": plan.unrecorded,
        "closely": plan.closely and not plan.mode.compiling,
        "checkpointing": plan.mode.checkpointing,
        "compiling": plan.mode.compiling,
        "excused": sorted(plan.excused),
        "explained": plan.explained,
        "derivatives_with_graphs": plan.derivatives_with_graphs,
        "held_constant": [placed(map(astuple, stack)) for stack in plan.held_constant],
        "watched": placed([*plan.watched, *statements(lambda _: True)]),
        # A repeated forward may copy a detach that the author wrote, and going out of place adds none.
        "detaching": placed(statements(lambda edit: not (edit.repeats_forward or edit.out_of_place))),
        "rebindings": [
            vars(write) | {"path": str(stage.inside(write.path)), "edit": index}
            for index, edit in enumerate(plan.edits)
            if (write := edit.out_of_place)
        ],
    }
