"""Puts together the watchers that a run's plan asks for. Their order is the order in which they are told."""

from __future__ import annotations

from typing import Any

import torch

from .accesses import Accesses
from .arguments import WrittenArguments
from .assignments import show_assignments
from .batches import Batches
from .calls import Calls
from .constants import Constants
from .cuts import Cuts
from .derivatives import Derivatives
from .draws import Draws
from .dtypes import Dtypes
from .ending import Ending
from .forwards import Forwards
from .layers import watch_construction
from .leaks import Leaks
from .leaves import Leaves
from .leniency import EarlyEnd, KeptGraphs, UntrackedWrites
from .lines import LineTracer
from .log import Log
from .meanings.enactment import enact
from .meanings.writes import WritableViews
from .operations import Operations, Watcher
from .origins import Origins
from .outputs import Outputs
from .passes import Passes
from .progress import Progress
from .rebinding import Rebindings
from .refusals import Refusals
from .reuse import Reuse
from .saved import SavedTensors
from .settings import Settings
from .state import State
from .structure import Structure
from .updates import Updates
from .window import Window
from .wrappers import switch_off_checkpointing, switch_off_compilation


def assemble(plan: dict[str, Any], log: Log, tracer: LineTracer) -> None:
    watchers: list[Watcher] = []
    progress, constants, excused = Progress(plan["unrecorded"]), Constants(), plan["excused"]
    kinds = {meaning["kind"] for meaning in plan["meanings"]}
    ending = Ending(log, progress, watchers, plan["project"])
    origins, leaves = Origins(progress), Leaves(log, constants)
    updates, outputs = Updates(log, leaves, origins, progress), Outputs(log, progress, plan["project"])
    window = Window(log, updates, ending, plan["steps"], tracer.awaiting(plan["awaited"]))
    draws, state = Draws(outputs, plan["seeding"]), State(outputs, bool(kinds & {"recomputed", "restarted", "rebound"}))
    meanings = enact(plan, log, tracer, updates, draws, state)
    watchers += meanings.first
    if "view" in excused or "copied" in kinds:
        watchers.append(WritableViews())
    if "leaf" in excused:
        watchers.append(UntrackedWrites(log, leaves, progress))
    watchers += [ending, Refusals(ending), constants, origins, updates, leaves, Settings(log, leaves, outputs), window]
    watchers += [
        Structure(leaves, progress),
        Dtypes(log, leaves, progress),
        Derivatives(),
        Leaks(log, leaves, progress),
    ]
    watchers += [] if plan["compiling"] else [outputs, state, draws]
    if "overwritten" in excused or kinds & {"copied", "delayed"}:
        watchers.append(SavedTensors(log, with_weights="delayed" in kinds))
    if "overwritten" in excused:
        watchers.append(WrittenArguments(log))
    watchers += meanings.last
    if "second backward" in excused:
        watchers.append(KeptGraphs(progress, plan["derivatives_with_graphs"]))
    if plan["explained"] is not None:
        batches = Batches(progress, plan["explained"])
        watchers += [Forwards(leaves, progress), batches]
        watchers.append(Reuse(log, leaves, updates, batches, progress, plan["explained"]))
    if plan["followed"] is not None:
        watchers.append(Accesses(log, tracer, progress, plan["followed"]))
    if excused:
        watchers.append(EarlyEnd(progress, window))
    if plan["detaching"]:
        watchers.append(Cuts(log, leaves, plan["detaching"]))
    if plan["rebindings"]:
        rebindings = Rebindings(log, plan["rebindings"])
        tracer.listeners.append(rebindings.on_line)
        watchers.append(rebindings)
    if plan["harness"]:
        tracer.listeners.append(Calls(log, progress, plan["harness"]).on_line)
    for watcher in watchers:
        watcher.attach()
    passes = Passes(log, leaves, progress, ending, watchers)
    if plan["compiling"]:  # the compiler would trace into a watcher of operations
        passes.attach(torch.compiler.disable)
    else:
        passes.attach(lambda function: function)
        show_assignments()
        (operations := Operations(watchers, ending.give_up)).attach()
        if meanings.replay:
            meanings.replay.operations = operations
        switch_off_compilation(log)
        watch_construction()
    if not plan["checkpointing"]:
        switch_off_checkpointing(log)
