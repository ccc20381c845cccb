"""Tracks which tensors are saved for backward, and reports the in-place writes that autograd would reject."""

import ast
from collections.abc import Iterable

from codemods.flow.abstract_values import AbstractValue, CodeLocation
from codemods.flow.flow_facts import Branch, FlowFault, FlowFaultKind, StaticSave, StaticWrite
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import (
    ArgumentOrigin,
    AttributeOrigin,
    GraphNode,
    ValueOrigin,
    WeightOrigin,
    nearest_upstream,
)

MOST_ALIASES = 100
MOST_SAVES, MOST_EXTERNAL_WRITES = 4, 32  # limits for one tensor, and for one function


def record_save(state: FlowState, value: AbstractValue, save: StaticSave) -> None:
    if value.may_be_copy:
        save = save._replace(is_sure=False)
    for part in value.memory:
        saves = state.saved.setdefault(part, [])
        saves.append(save)
        del saves[:-MOST_SAVES]


def mark_saves_unsure(state: FlowState, memory: Iterable[object], branch: Branch | None) -> None:
    """Marks as unsure the saves of this memory that were made in the branch. With no branch, marks them all."""
    for saves in (state.saved[part] for part in memory if part in state.saved):
        saves[:] = [s._replace(is_sure=False) if branch is None or branch in s.branches else s for s in saves]


def record_write(state: FlowState, write: StaticWrite) -> None:
    if state.is_evaluating:
        return
    target = write.target
    is_sure = write.is_sure and not target.may_be_copy
    for part in target.memory:
        for save in state.saved.pop(part, ()):  # a fix for this write also fixes the later ones
            if state.may_lead_here(save.branches):
                sure = is_sure and _is_surely_saved(state, save, write) and state.is_independent_of(save.branches)
                report_write(state, FlowFaultKind.SAVED_WRITE, write, save.location, save.grad_source, sure, save.saver)
        if isinstance(part, WeightOrigin) and write.is_recorded and target.graph:
            report_write(
                state, FlowFaultKind.LEAF_WRITE, write, None, target.graph, is_sure and len(target.memory) == 1
            )
        if (
            isinstance(part, ArgumentOrigin | AttributeOrigin)
            and len(state.flow.external_writes) < MOST_EXTERNAL_WRITES
        ):
            _expose_write(
                state, part, write._replace(is_sure=is_sure and not state.branches and len(target.memory) == 1)
            )
    if target.guarded_by and target.graph and write.is_recorded:
        report_write(
            state, FlowFaultKind.VIEW_WRITE, write, target.guarded_by, target.graph, is_sure and write.is_to_a_tensor
        )


def _is_surely_saved(state: FlowState, save: StaticSave, write: StaticWrite) -> bool:
    """Nearly every layer saves its input, so `+=` on it counts even if the layer's source is unknown."""
    if save.is_sure and save.by_opaque_layer:
        is_plain = isinstance(write.location.node, ast.AugAssign) and state.procedure.name == "forward"
        return is_plain or save.saver in nearest_upstream(write.operand.graph)
    return save.is_sure


def _expose_write(state: FlowState, origin: ValueOrigin, write: StaticWrite) -> None:
    state.flow.external_writes.append((origin, write))
    state.escaping.append(write.operand.graph)


def report_write(
    state: FlowState,
    kind: FlowFaultKind,
    write: StaticWrite,
    cause: CodeLocation | None,
    grad_source: GraphNode,
    is_sure: bool,
    saver: GraphNode | None = None,
) -> None:
    state.time += 1
    is_to_argument = any(isinstance(part, ArgumentOrigin) for part in write.target.memory)
    fault = FlowFault(
        kind, write.location, write.writer, cause, grad_source, is_sure, is_to_argument, saver, state.time
    )
    state.flow.faults.append(fault)


def aliases_of(state: FlowState, target: AbstractValue, own_name: str) -> tuple[str, ...] | None:
    """The other variables that hold the tensor. None if there are too many to check at each write."""
    holders = [state.holders.get(part, {}) for part in target.memory]
    if sum(map(len, holders)) > MOST_ALIASES:
        return None
    held = {name: state.variables.get(name) for names in holders for name in names if name != own_name}
    return tuple(name for name, value in held.items() if value and not set(value.memory).isdisjoint(target.memory))
