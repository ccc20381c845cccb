"""Computes a tensor again from the tape: the same operations on the same inputs, with the weights as they are now.

No line of the program runs, so nothing that it counts, logs or queues changes. A patch has to leave those alone too.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..determinism.random_draws import Draws
from ..instrument.operations import Operations
from ..instrument.tensors import mapped, tensors_in
from ..record.program_state import ProgramState
from ..schema.meaning import Form, MeaningKind
from .active import ActiveMeaning
from .graph_ages import GraphAges
from .tape import ModuleCall, Operand, Tape, TapeEntry, TapeValue

# They update running statistics, and nothing in their names or arguments says so.
NORMS = {"batch_norm", "instance_norm"}
MOVED = "moved, and not repeated"


def _sources(operand: Operand) -> list[TapeEntry]:
    return [step for step in (operand.producer, operand.last_write) if step]


def _statistics(step: TapeEntry) -> list[Operand]:
    """The buffers that a layer of torch's updates in this step."""
    updated = step.operands[1:] if step.name in NORMS else step.written if step.by_torch else []
    return [operand for operand in updated if operand.contents and operand.tensor is not None]


class Replay:
    operations: Operations

    def __init__(self, tape: Tape, ages: GraphAges, draws: Draws, state: ProgramState) -> None:
        self.tape, self.ages, self.draws, self.state = tape, ages, draws, state
        self.epoch = ages.epoch
        self.tensors: dict[TapeValue, torch.Tensor] = {}  # made in this epoch, and shared by all its uses
        self.done: set[TapeEntry] = set()
        self.is_running = False

    def recomputed(self, tensor: torch.Tensor, meaning: ActiveMeaning) -> torch.Tensor:
        """Computes the tensor again. Returns it unchanged if the tape did not see it made, as in TorchScript."""
        return self.computed(self.tape.operand(tensor), meaning)

    def standing_for(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.tensors.get(self.tape.value_of(tensor), tensor) if self.epoch == self.ages.epoch else tensor

    def computed(self, operand: Operand, meaning: ActiveMeaning) -> torch.Tensor:
        if self.epoch != self.ages.epoch or meaning.kind is MeaningKind.RESTARTED:
            self.epoch, self.tensors, self.done = self.ages.epoch, {}, set()
        # A cache is filled somewhere in a forward pass. Any other value is the result of one, which runs whole.
        steps = self._on_the_graph(operand, whole_calls=meaning.form is Form.FORWARD)
        steps |= self._derived(steps, meaning)
        self.is_running, outer = True, self.tape.call
        try:
            self._run(sorted(steps, key=lambda step: step.order), meaning)
        finally:
            self.is_running, self.tape.call = False, outer
        result = self.tensors.get(operand.value, operand.tensor)
        assert result is not None
        return result

    def _on_the_graph(self, start: Operand, whole_calls: bool) -> set[TapeEntry]:
        steps: set[TapeEntry] = set()
        calls: set[ModuleCall] = set()
        pending = _sources(start)
        while pending:
            step = pending.pop()
            if step in steps or step in self.done:
                continue
            steps.add(step)
            if whole_calls and step.call and step.has_graph and step.call not in calls:
                calls.add(step.call)
                pending += step.call.steps
            for operand in step.operands:
                if operand.has_graph:
                    pending += _sources(operand)
                elif operand.producer and operand.producer.is_view and (step.written or step.is_view):
                    pending.append(operand.producer)  # a write through a view has to reach its base
        return steps

    def _derived(self, steps: set[TapeEntry], meaning: ActiveMeaning) -> set[TapeEntry]:
        """What has no graph but follows from those steps, such as a mask or a detached weight."""
        pending, seen = list(steps), set(steps)
        for step in pending:
            for source in (s for operand in step.operands if not operand.has_graph for s in _sources(operand)):
                if source not in seen and not source.has_graph and source.random_state is None:
                    seen.add(source)
                    pending.append(source)
        calls, found = {step.call for step in steps}, set(steps)
        for step in sorted(seen - steps, key=lambda step: step.order):
            follows = any(s in found or s in self.done for operand in step.operands for s in _sources(operand))
            follows |= (
                step.call in calls and (bool(step.call) or meaning.form is not Form.FORWARD) and self._is_outdated(step)
            )
            if follows and not meaning.has("except what was detached"):
                found.add(step)
        return found - self.done

    def _is_outdated(self, step: TapeEntry) -> bool:
        for operand in (operand for operand in step.operands if operand.is_weight):
            now = self.tape.current(operand)
            leaf = self.ages.leaves.known(now)
            if now is not operand.tensor or (leaf and leaf.written_at and step.time <= leaf.written_at):
                return True
        return False

    def _changed(self, steps: list[TapeEntry]) -> set[TapeEntry]:
        """The entries whose results change. The others run only to rebuild the graph, and give their old values."""
        changed: set[TapeEntry] = set()
        for step in steps:
            if self._is_outdated(step) or any(s in changed for operand in step.operands for s in _sources(operand)):
                changed.add(step)
        calls = {step.call for step in changed if step.call}
        return changed | {step for step in steps if step.call in calls}

    def _run(self, steps: list[TapeEntry], meaning: ActiveMeaning) -> None:
        changed = self._changed(steps)
        # The author's own writes go to copies. A layer of torch's keeps its statistics, however often it is run.
        written = {operand.storage for step in steps for operand in step.written}
        lasting = {operand.value for step in changed for operand in _statistics(step)}
        lasting = lasting if lasting and not meaning.has(MOVED) else set()
        for (call, (has_graph, autocast)), run in itertools.groupby(steps, key=lambda step: (step.call, step.mode)):
            self.tape.call = call and ModuleCall(call.module, call.has_graph)
            with contextlib.ExitStack() as contexts:
                contexts.enter_context(torch.set_grad_enabled(has_graph))
                for device in ("cpu", "cuda") if torch.cuda.is_initialized() else ("cpu",):
                    dtype = dict(autocast).get(device)
                    contexts.enter_context(torch.autocast(device, dtype, enabled=dtype is not None))
                for step in run:
                    is_new = step in changed and step.random_state is not None and not meaning.has(MOVED)
                    with self.draws.repeating(None if is_new else step.random_state):
                        self._step(step, meaning, written, lasting)
        for module in _reducing(step.call for step in steps if step.has_graph):
            module.reducer.prepare_for_forward()
            module.reducer.prepare_for_backward([])

    def _step(self, step: TapeEntry, meaning: ActiveMeaning, written: set[int | None], lasting: set[TapeValue]) -> None:
        def tensor_for(operand: Operand) -> torch.Tensor:
            if operand.is_weight:
                return self.tape.current(operand)
            if operand.value in self.tensors:
                return self.tensors[operand.value]
            is_a_statistic = operand in _statistics(step)
            if is_a_statistic:
                self.state.exempt(operand.tensor)
                meaning.implies("statistics")
            if operand.contents is None or (operand.value in lasting and operand.tensor is not None):
                assert operand.tensor is not None
                return operand.tensor
            if operand.storage in written or is_a_statistic:
                self.tensors[operand.value] = operand.contents.tensor.clone()
            return self.tensors.get(operand.value, operand.contents.tensor)

        args, kwargs = mapped(step.arguments, tensor_for, Operand)
        result = self.operations.run(step.function, step.name, args, kwargs)
        self.done.add(step)
        for value, tensor in zip(step.results, tensors_in(result)):
            self.tensors[value] = tensor
            value.latest, value.meaning = tensor, meaning


def _reducing(calls: Iterable[ModuleCall | None]) -> Iterator[Any]:
    """DistributedDataParallel averages the gradients of a backward only if its forward has announced it."""
    for module in dict.fromkeys(call.module for call in calls if call):
        if isinstance(module, torch.nn.parallel.DistributedDataParallel) and module.require_backward_grad_sync:
            yield module
