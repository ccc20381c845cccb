"""Seeds the process, and attaches the probe as soon as the program imports torch."""

from __future__ import annotations

import functools
import json
import os
import threading
from typing import Any

from .instrument.imports import after_import
from .instrument.lines import LineTracer
from .instrument.log import Log
from .record.repeatability import run_the_clock_fast, seed_numpy, seed_python, seed_torch


def start() -> None:
    folder = os.environ["FIXGRAPH_TRACE"]
    with open(os.path.join(folder, "plan.json"), encoding="utf-8") as file:
        plan = json.load(file)
    if not plan:
        return
    log, restarts = Log(folder), any(meaning["start"] for meaning in plan["meanings"])
    tracer = LineTracer(log, plan["watched"], to_the_end=bool(plan["rebindings"] or plan["harness"] or restarts))

    def attach(torch: Any) -> None:
        from .assembly import assemble

        seed_torch(log, torch)
        assemble(plan, log, tracer)

    if plan["remote"]:  # a rank may be waiting for another, and never come to a halt of its own
        threading.Thread(target=log.leave_with_the_run, daemon=True).start()
    seed_python(log)
    if plan["other_clock"]:
        run_the_clock_fast(plan["project"])
    # torch._dynamo is listed only to be imported at full speed.
    after_import({"numpy.random": functools.partial(seed_numpy, log), "torch": attach, "torch._dynamo": lambda _: None})
    tracer.start()
