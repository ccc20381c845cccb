"""Puts together the watchers that a run's plan asks for. Their order is the order in which they are told."""

from __future__ import annotations

from typing import Any

import torch

from .assignments import show_assignments
from .batches import Batches
from .calls import Calls
from .constants import Constants
from .cuts import Cuts
from .derivatives import Derivatives
from .dtypes import Dtypes
from .ending import Ending
from .forwards import Forwards
from .layers import watch_construction
from .leaks import Leaks
from .leaves import Leaves
from .leniency import EarlyEnd, HeldConstant, KeptGraphs, UntrackedUpdates, WritableViews
from .lineage import Lineage
from .lines import LineTracer
from .log import Log
from .operations import Operations, Watcher
from .origins import Origins
from .passes import Passes
from .progress import Progress
from .reads import Reads
from .rebinding import Rebindings
from .refusals import Refusals
from .reuse import Reuse
from .saved import SavedTensors
from .settings import Settings
from .shapes import Shapes
from .structure import Structure
from .updates import Updates
from .window import Window
from .wrappers import switch_off_checkpointing, switch_off_compilation


def assemble(plan: dict[str, Any], log: Log, tracer: LineTracer) -> None:
    watchers: list[Watcher] = []
    progress, constants, excused = Progress(plan["unrecorded"]), Constants(), plan["excused"]
    ending, origins, leaves = Ending(log, progress, watchers), Origins(progress), Leaves(log, constants, progress)
    updates = Updates(log, leaves, origins, progress, plan["closely"])
    window = Window(log, leaves, updates, progress, ending, plan["steps"])
    lineage = Lineage(leaves, progress) if plan["closely"] else None
    if "view" in excused:
        watchers.append(WritableViews())
    if "leaf" in excused:
        watchers.append(UntrackedUpdates(leaves))
    watchers += [ending, Refusals(ending), constants, origins, updates, leaves, Settings(log, leaves, progress), window]
    watchers += [Structure(log, leaves, progress), Dtypes(log, progress), Derivatives(), Leaks(log, leaves, progress)]
    watchers.append(Reads(log, progress, plan["project"], lineage))
    if "overwritten" in excused:
        watchers.append(SavedTensors(log))
    if "second backward" in excused:
        watchers.append(KeptGraphs(progress, plan["derivatives_with_graphs"]))
    if lineage:
        forwards = Forwards(leaves, progress)
        watchers += [forwards, Shapes(leaves, forwards, progress), lineage]
    if plan["held_constant"]:
        watchers.append(HeldConstant(plan["held_constant"]))
    if plan["explained"] is not None:
        batches = Batches(progress, plan["explained"])
        watchers += [batches, Reuse(log, leaves, updates, batches, progress, plan["explained"])]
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
        Operations(watchers).attach()
        switch_off_compilation(log)
        watch_construction()
    if not plan["checkpointing"]:
        switch_off_checkpointing(log)
