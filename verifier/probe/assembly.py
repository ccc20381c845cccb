"""Puts together the watchers that a run's plan asks for. Their order is the order in which they are told."""

from __future__ import annotations

from typing import Any

import torch

from .checks.cuts import Cuts
from .checks.harness_calls import HarnessCalls
from .checks.rebindings import Rebindings
from .instrument.lines import LineTracer
from .instrument.log import Log, Progress
from .instrument.modules import watch_construction
from .instrument.operations import Operations, Watcher
from .instrument.torch_patches import show_assignments, switch_off_checkpointing, switch_off_compilation
from .locate.accesses import Accesses
from .locate.batches import BatchSources
from .locate.forced_run import EarlyEnd, KeptGraphs, UntrackedWrites
from .locate.forwards import Forwards
from .locate.leaks import Leaks
from .locate.reused_graphs import ReusedGraphs
from .locate.saved_tensors import SavedTensors
from .locate.written_arguments import WrittenArguments
from .meanings.in_place import WritableViews
from .meanings.selection import watchers_for
from .record.backward_passes import Passes
from .record.constants import Constants
from .record.derivatives import Derivatives
from .record.dtypes import Dtypes
from .record.ending import Ending
from .record.graph_structure import GraphStructure
from .record.leaves import Leaves
from .record.origins import Origins
from .record.outputs import Outputs
from .record.program_state import ProgramState
from .record.random_draws import Draws
from .record.refused_writes import RefusedWrites
from .record.steps import OptimizerSettings, StepCounter
from .record.updates import Updates


def assemble(plan: dict[str, Any], log: Log, tracer: LineTracer) -> None:
    watchers: list[Watcher] = []
    progress, constants, tolerated = Progress(plan["unrecorded"]), Constants(), plan["tolerated"]
    kinds = {meaning["kind"] for meaning in plan["meanings"]}
    ending = Ending(log, progress, watchers, plan["project"])
    origins, leaves = Origins(progress), Leaves(log, constants)
    updates, outputs = Updates(log, leaves, origins, progress), Outputs(log, progress, plan["project"])
    counter = StepCounter(log, updates, ending, plan["steps"], tracer.awaiting(plan["awaited"]))
    draws, state = (
        Draws(outputs, plan["seeding"]),
        ProgramState(outputs, bool(kinds & {"recomputed", "restarted", "rebound"})),
    )
    meanings = watchers_for(plan, log, tracer, updates, draws, state)
    watchers += meanings.first
    if "view" in tolerated or "copied" in kinds:
        watchers.append(WritableViews())
    if "leaf" in tolerated:
        watchers.append(UntrackedWrites(log, leaves, progress))
    watchers += [
        ending,
        RefusedWrites(ending),
        constants,
        origins,
        updates,
        leaves,
        OptimizerSettings(log, leaves, outputs),
        counter,
    ]
    watchers += [
        GraphStructure(leaves, progress),
        Dtypes(log, leaves, progress),
        Derivatives(),
        Leaks(log, leaves, progress),
    ]
    watchers += [] if plan["compiling"] else [outputs, state, draws]
    if "overwritten" in tolerated or kinds & {"copied", "delayed"}:
        watchers.append(SavedTensors(log, with_weights="delayed" in kinds))
    if "overwritten" in tolerated:
        watchers.append(WrittenArguments(log))
    watchers += meanings.last
    if "second backward" in tolerated:
        watchers.append(KeptGraphs(progress, plan["derivatives_with_graphs"]))
    if plan["explained"] is not None:
        batches = BatchSources(progress, plan["explained"])
        watchers += [Forwards(leaves, progress), batches]
        watchers.append(ReusedGraphs(log, leaves, updates, batches, progress, plan["explained"]))
    if plan["followed"] is not None:
        watchers.append(Accesses(log, tracer, progress, plan["followed"]))
    if tolerated:
        watchers.append(EarlyEnd(progress, counter))
    if plan["detaching"]:
        watchers.append(Cuts(log, leaves, plan["detaching"]))
    if plan["rebindings"]:
        rebindings = Rebindings(log, plan["rebindings"])
        tracer.listeners.append(rebindings.on_line)
        watchers.append(rebindings)
    if plan["harness"]:
        tracer.listeners.append(HarnessCalls(log, progress, plan["harness"]).on_line)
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
