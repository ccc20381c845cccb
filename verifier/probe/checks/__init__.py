"""The watchers that serve one check, or one caveat, each.

Each file here is found by being there. It has a function `watcher(context: WatcherContext) -> Watcher | None`, which
returns None for a run that does not need it. Its event is a dataclass in `schema/events.py`, because the check that
reads it runs without torch.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..instrument.lines import LineTracer
from ..instrument.log import Log, Progress
from ..record.leaves import Leaves
from ..schema.run_plan import ProbeSettings


@dataclass(frozen=True)
class WatcherContext:
    settings: ProbeSettings
    log: Log
    tracer: LineTracer
    progress: Progress
    leaves: Leaves
