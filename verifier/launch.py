"""Runs the user's command under the probe, in a view of the project, and stops it."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from verifier.errors import CannotRun
from verifier.events import read_trace
from verifier.plan import Job, Plan, Span
from verifier.trace import Trace
from verifier.workspace import View, make_view

BOOT = Path(__file__).with_name("probe") / "boot"
POLL_SECONDS = 0.02
TAIL_BYTES, TAIL_LINES = 8000, 15


def run(job: Job, plan: Plan) -> Trace:
    with tempfile.TemporaryDirectory(prefix="fixgraph-") as name:
        scratch = Path(name).resolve()
        traces, output = scratch / "trace", scratch / "output"
        traces.mkdir()
        try:
            view = make_view(job.project, job.cwd, scratch, plan.files)
            (traces / "plan.json").write_text(json.dumps(_probe_plan(plan, view)), encoding="utf-8")
            crash = _execute(job, view, traces, output)
        except OSError as error:
            raise CannotRun(f"cannot run `{job.command[0]}`: {error}") from error
        trace = read_trace(traces, view.outside)
        trace.crash, trace.output = crash, _tail(output).replace(str(view.root), str(job.project))
        return trace


def _probe_plan(plan: Plan, view: View) -> dict[str, Any]:
    def spans(items: Iterable[Span]) -> list[tuple[str, int, int]]:
        return [(str(view.inside(path)), first, last) for path, first, last in items]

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
            vars(write) | {"path": str(view.inside(write.path)), "edit": index}
            for index, edit in enumerate(edits)
            if (write := edit.out_of_place)
        ],
    }


def _execute(job: Job, view: View, traces: Path, output: Path) -> str:
    """Returns how the program ended, if it failed by itself."""

    def in_view(word: str) -> str:
        return str(view.inside(Path(word))) if Path(word).is_relative_to(job.project) else word

    search_path = filter(None, job.environment.get("PYTHONPATH", "").split(os.pathsep))
    environment = {
        "PYTHONHASHSEED": "0",
        **job.environment,
        "PYTHONPATH": os.pathsep.join([str(BOOT), *map(in_view, search_path)]),
        "PYTHONUNBUFFERED": "1",
        "FIXGRAPH_TRACE": str(traces),
        "TORCHDYNAMO_DISABLE": "1",  # compiled code would hide its lines and tensors from the probe
    }
    with output.open("wb") as sink:
        process = subprocess.Popen(
            [*view.prefix, *map(in_view, job.command)],
            cwd=view.inside(job.cwd),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    stopped, deadline = traces / "stopped", time.monotonic() + job.timeout
    try:
        while process.poll() is None and not stopped.exists():
            if time.monotonic() > deadline:
                ending = f"Its output ends:\n{_tail(output)}" if output.stat().st_size else "It printed nothing."
                raise CannotRun(f"a run took more than {job.timeout:g} s; see --timeout and --steps. {ending}")
            time.sleep(POLL_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # the group: data workers, and the rest of a shell script
        process.wait()
    return "" if stopped.exists() or process.returncode == 0 else f"exited with status {process.returncode}"


def _tail(output: Path) -> str:
    with output.open("rb") as file:
        file.seek(max(0, output.stat().st_size - TAIL_BYTES))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-TAIL_LINES:])
