"""Seeds the process, and attaches the probe as soon as the program imports torch."""

from __future__ import annotations

import functools
import os
import threading
from typing import TYPE_CHECKING, Any

from .determinism.repeatability import seed_numpy, seed_python, seed_torch, skew_the_clock
from .determinism.seeds import Seeds
from .instrument.imports import after_import
from .instrument.lines import LineTracer
from .instrument.log import Log
from .schema.encoding import read_request
from .schema.run_plan import PLAN_FILE, ProbeSettings

if TYPE_CHECKING:
    from .guard.warm import ForkedRun


def start(run: ForkedRun | None) -> None:
    """`run` is given to the one that may save its set-up."""
    folder = os.environ["FIXGRAPH_TRACE"]
    settings: ProbeSettings | None = read_request(os.path.join(folder, PLAN_FILE))
    if settings is None:
        return
    log = Log(folder)
    seeds = Seeds(log, settings.seeds)
    tracer = LineTracer(log, settings.watched, settings.traces_to_the_end)

    def attach(torch: Any) -> None:
        from .assembly import Probe

        seed_torch(seeds, torch)
        probe = Probe(log, tracer, seeds)
        if run is None:
            return probe.assemble(settings)
        from .snapshot.forking import Snapshot
        from .snapshot.set_up import SetUp

        save = Snapshot(run, seeds, probe.assemble).save
        return probe.assemble(settings, SetUp(tracer, settings.project, settings.slow_seconds, save))

    if settings.remote:  # a rank may be waiting for another, and never come to a halt of its own
        threading.Thread(target=log.exit_when_run_ends, daemon=True).start()
    seed_python(seeds)
    if settings.plan.other_clock:
        skew_the_clock(settings.project)
    # torch._dynamo is listed only to be imported at full speed.
    after_import(
        {"numpy.random": functools.partial(seed_numpy, seeds), "torch": attach, "torch._dynamo": lambda _: None}
    )
    tracer.start()
