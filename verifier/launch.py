"""Runs the user's command under the probe, and stops it."""

import json
import time
from collections.abc import Iterable
from typing import Any

from verifier.errors import CannotRun
from verifier.events import read_trace
from verifier.plan import Plan, Span
from verifier.sandbox import Sandbox, Stage
from verifier.trace import Trace

POLL_SECONDS = 0.02


def run(sandbox: Sandbox, plan: Plan) -> Trace:
    job = sandbox.job
    try:
        with sandbox.stage(plan.files) as stage:
            (stage.traces / "plan.json").write_text(json.dumps(_probe_plan(plan, stage)), encoding="utf-8")
            stage.start()
            stopped, deadline = stage.traces / "stopped", time.monotonic() + job.timeout
            while (ending := stage.ending()) is None and not stopped.exists():
                if time.monotonic() > deadline:
                    tail = f"Its output ends:\n{stage.output()}" if stage.output() else "It printed nothing."
                    raise CannotRun(f"a run took more than {job.timeout:g} s; see --timeout and --steps. {tail}")
                time.sleep(POLL_SECONDS)
            stage.stop()
            trace = read_trace(stage.traces, stage.outside)
            trace.crash, trace.output = "" if stopped.exists() else ending or "", stage.output()
            return trace
    except OSError as error:
        raise CannotRun(f"cannot run `{job.command[0]}`: {error}") from error


def _probe_plan(plan: Plan, stage: Stage) -> dict[str, Any]:
    def spans(items: Iterable[Span]) -> list[tuple[str, int, int]]:
        return [(str(stage.inside(path)), first, last) for path, first, last in items]

    edits = plan.edits
    return {
        "steps": plan.steps,
        "locate": plan.locate,
        "watched": spans([*plan.watched, *(span for edit in edits for span in edit.statements)]),
        # A repeated forward may copy a detach that the author wrote, and going out of place adds none.
        "detaching": spans(
            span for edit in edits if not (edit.repeats_forward or edit.out_of_place) for span in edit.statements
        ),
        "repeating": spans(span for edit in edits if edit.repeats_forward for span in edit.statements),
        "rebindings": [
            vars(write) | {"path": str(stage.inside(write.path)), "edit": index}
            for index, edit in enumerate(edits)
            if (write := edit.out_of_place)
        ],
    }
