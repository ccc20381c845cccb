"""Puts together the watchers that a run's plan asks for."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .constants import Constants
from .edited import Cuts, Forwards
from .failures import Failures
from .leaves import Leaves
from .lines import LineTracer
from .log import Log
from .operations import Operations, Watcher
from .passes import Passes, Precision
from .rebinding import Rebindings
from .reuse import Reuse
from .saved import SavedTensors, WritableViews
from .shapes import Shapes
from .window import Window


def _note_compilation(log: Log) -> None:
    compile_ = torch.compile

    @functools.wraps(compile_)
    def noted(*args: Any, **kwargs: Any) -> Any:
        log.write("compiled")
        return compile_(*args, **kwargs)

    torch.compile = noted


def assemble(plan: dict[str, Any], log: Log) -> None:
    tracer = LineTracer(log, plan["watched"])
    constants, failures = Constants(), Failures(log)
    leaves = Leaves(log, constants)
    watchers: list[Watcher] = [failures, constants, leaves, Window(log, leaves, plan["steps"]), Precision()]
    if plan["locate"] == "second backward":
        watchers.append(Reuse(log, leaves))
    if plan["locate"] in ("overwritten", "view"):
        watchers.append(SavedTensors(log))
    if plan["locate"] == "view":
        watchers.append(WritableViews())
    if plan["detaching"]:
        watchers.append(Cuts(log, leaves, plan["detaching"]))
    if plan["repeating"] or plan["locate"] == "second backward":
        watchers += [Forwards(plan["repeating"]), Shapes(leaves)]
    if plan["rebindings"]:
        rebindings = Rebindings(log, plan["rebindings"])
        tracer.listeners.append(rebindings.on_line)
        watchers.append(rebindings)
    for watcher in watchers:
        watcher.attach()
    Passes(log, leaves, failures, watchers).attach()
    Operations(watchers).attach()
    _note_compilation(log)
    tracer.start()
