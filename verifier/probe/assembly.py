"""Attaches the watchers that a run's plan asks for. They are called in the order in which they are listed."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from . import checks
from .determinism.kernels import DeterministicKernels
from .determinism.lockstep import InLockstep
from .determinism.random_draws import Draws, InPlaceDropout, OwnGenerators
from .determinism.seeds import Seeds
from .instrument.crossings import Crossings
from .instrument.grad_modes import GradModes
from .instrument.lines import LineTracer
from .instrument.log import Log, Progress
from .instrument.modules import watch_construction
from .instrument.operations import Operations, Watcher
from .instrument.threads import DeviceThreadTracing, watch_backward_code, watch_new_threads
from .instrument.torch_patches import show_assignments, switch_off_checkpointing, switch_off_compilation
from .instrument.weak import allow_swapping
from .locate.accesses import Accesses
from .locate.batches import BatchSources
from .locate.cut_losses import CutLosses
from .locate.cut_paths import CutPaths
from .locate.forced_run import EarlyEnd, KeptGraphs, UntrackedWrites
from .locate.forwards import Forwards
from .locate.inference_tensors import InferenceTensors
from .locate.leaks import Leaks
from .locate.reused_graphs import ReusedGraphs
from .locate.saved_tensors import SavedTensors
from .locate.written_arguments import WrittenArguments
from .meanings.in_place import WritableViews
from .meanings.selection import watchers_for
from .record.backward_passes import Passes
from .record.constants import Constants
from .record.cut_signs import CutSigns
from .record.derivatives import Derivatives
from .record.dtypes import Dtypes
from .record.ending import Ending
from .record.graph_structure import GraphStructure
from .record.leaves import Leaves
from .record.light_steps import LightSteps
from .record.origins import Origins
from .record.outputs import Outputs
from .record.program_state import ProgramState
from .record.raised import RaisedErrors
from .record.refused_writes import RefusedWrites
from .record.registration import Registration
from .record.steps import OptimizerSettings, StepCounter
from .record.updates import Updates
from .schema.events import FaultKind
from .schema.meaning import MeaningKind
from .schema.run_plan import Plan, ProbeSettings

# Imported here, so that a warm start has them already.
FOR_CHECKS = [importlib.import_module(f"{checks.__name__}.{one.name}") for one in pkgutil.iter_modules(checks.__path__)]


T = TypeVar("T")


class Probe:
    def __init__(self, log: Log, tracer: LineTracer, seeds: Seeds) -> None:
        self.log, self.tracer, self.seeds = log, tracer, seeds
        self.watchers: list[Watcher] = []
        self.parts: dict[Any, Any] = {}

    def _once(self, kind: Callable[..., T], *arguments: Any) -> T:
        """For a part that patches torch, or knows something of the set-up. A resumed run keeps it."""
        if kind not in self.parts:
            self.parts[kind] = kind(*arguments)
        part: T = self.parts[kind]
        return part

    def assemble(self, settings: ProbeSettings, set_up: Watcher | None = None) -> None:
        """Called again, with its own plan, in a run that is forked after the set-up."""
        log, tracer, seeds, once = self.log, self.tracer, self.seeds, self._once
        plan, watchers, attached = settings.plan, self.watchers, [*self.watchers]
        watchers.clear()
        tolerated, kinds = plan.tolerated, {meaning.kind for meaning in plan.meanings}
        progress, constants = once(Progress, plan), once(Constants)
        progress.plan = plan
        ending = once(Ending, log, progress, watchers, settings.project)
        origins, leaves = once(Origins, progress), once(Leaves, log, constants)
        updates, outputs = once(Updates, log, leaves, origins, progress), once(Outputs, log, progress, settings.project)
        counter = StepCounter(log, updates, ending, plan.steps, tracer.awaiting(plan.awaited))
        draws = Draws(outputs, plan.seeding)
        state = ProgramState(
            outputs, bool(kinds & {MeaningKind.RECOMPUTED, MeaningKind.RESTARTED, MeaningKind.REBOUND})
        )
        crossings, modes = Crossings(), GradModes(plan.meanings)
        meanings = watchers_for(plan, log, tracer, updates, draws, state, crossings, modes)

        has_twins = plan.follows_cuts or MeaningKind.RECONNECTED in kinds
        if has_twins or MeaningKind.ORDINARY in kinds:
            modes.attach()
        watchers += [*[crossings] * has_twins, *meanings.first]
        if plan.follows_cuts:
            paths = CutPaths(leaves, progress, crossings, modes)
            watchers += [paths, CutLosses(log, paths), InferenceTensors(log, modes)]
        if FaultKind.VIEW in tolerated or MeaningKind.COPIED in kinds:
            watchers.append(WritableViews())
        if FaultKind.LEAF in tolerated:
            watchers.append(UntrackedWrites(log, leaves, progress))
        watchers += [ending, RefusedWrites(ending), constants, origins, updates, leaves]
        watchers += [
            once(Dtypes, log, leaves, progress),
            *([InLockstep(plan.lockstep, updates)] if plan.lockstep else []),
        ]
        watchers += [OptimizerSettings(log, leaves, outputs), counter, GraphStructure(leaves, progress)]
        watchers += [Derivatives(), Leaks(log, leaves, progress)]
        if not (settings.harness or plan.mode.compiling):  # a harness's loss and optimizer are not the author's
            signs, registration = once(CutSigns, log, leaves), once(Registration, log, leaves, progress)
            # Ahead of the counter, which may end the run.
            watchers.insert(watchers.index(counter), signs)
            watchers += [registration, once(RaisedErrors, log, ending, signs, registration)]
        watchers += (
            [] if plan.mode.compiling else [outputs, *[state] * plan.is_compared, once(OwnGenerators, seeds), draws]
        )
        watchers += [] if plan.mode.own_kernels else [once(DeterministicKernels, outputs), InPlaceDropout()]
        copies = FaultKind.OVERWRITTEN in tolerated or bool(kinds & {MeaningKind.COPIED, MeaningKind.DELAYED})
        if copies or plan.offloads:
            watchers.append(SavedTensors(log, progress, copies, with_weights=MeaningKind.DELAYED in kinds))
        if FaultKind.OVERWRITTEN in tolerated:
            watchers.append(WrittenArguments(log))
        watchers += meanings.last
        if FaultKind.SECOND_BACKWARD in tolerated:
            watchers.append(KeptGraphs(progress, plan.derivatives_with_graphs))
        if plan.explained is not None:
            batches = once(BatchSources, progress, 0)
            batches.last = plan.explained
            watchers += [Forwards(leaves, progress), batches]
            watchers.append(ReusedGraphs(log, leaves, updates, batches, progress, plan.explained))
        if set_up:  # a later run may ask where its batches have come from
            watchers += [set_up, once(BatchSources, progress, 0)]
        if plan.followed is not None:
            watchers.append(Accesses(log, tracer, progress, plan.followed))
        light_steps = LightSteps(log, tracer, counter)
        watchers += [DeviceThreadTracing(tracer), *[light_steps] * plan.has_light_steps]
        if tolerated:
            watchers.append(EarlyEnd(progress, counter))
        context = checks.WatcherContext(settings, log, tracer, progress, leaves)
        for_checks = filter(None, [module.watcher(context) for module in FOR_CHECKS])
        watchers += [self.parts.setdefault(type(watcher), watcher) for watcher in for_checks]

        for watcher in (watcher for watcher in watchers if watcher not in attached):
            watcher.attach()
            watcher.on_thread().__enter__()  # and never left
        passes = once(Passes, log, leaves, progress, ending, watchers)
        operations = light_steps.operations = once(Operations, ending.abort)
        if not attached:
            self._patch_torch(plan, passes, operations)
        passes.adopt_the_watchers()
        operations.show_to(watchers)
        if has_twins and not plan.mode.compiling:
            operations.show_calls(torch, "from_numpy", "from_numpy")
        if meanings.replay:
            meanings.replay.operations = operations

    def _patch_torch(self, plan: Plan, passes: Passes, operations: Operations) -> None:
        allow_swapping()
        if plan.mode.compiling:  # the compiler would trace into a watcher of operations
            passes.attach(torch.compiler.disable)
        else:
            passes.attach(lambda function: function)
            show_assignments()
            operations.attach()
            operations.show_calls(type(torch.autograd.Variable), "__call__", "Variable")
            watch_new_threads(operations, self.watchers)
            watch_backward_code(operations)
            switch_off_compilation(self.log)
            watch_construction()
        if not plan.mode.checkpointing:
            switch_off_checkpointing(self.log)
