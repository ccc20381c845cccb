"""Tracks which tensors are saved for backward, and reports the in-place writes that autograd would reject."""

import ast
from collections.abc import Iterable

from codemods.flow.abstract_values import Spot, Value
from codemods.flow.flow_facts import Branch, Harm, Hazard, Save, Write
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import Argument, Attribute, Graph, Origin, Weights, close_behind

MOST_ALIASES = 100
MOST_SAVES, MOST_OUTER_WRITES = 4, 32  # that are kept, of one tensor and of one function


def record_save(state: FlowState, value: Value, save: Save) -> None:
    if value.may_be_copy:
        save = save._replace(is_sure=False)
    for part in value.memory:
        saves = state.saved.setdefault(part, [])
        saves.append(save)
        del saves[:-MOST_SAVES]


def mark_saves_unsure(state: FlowState, memory: Iterable[object], branch: Branch | None) -> None:
    """A variable has this memory only if that branch is not taken, or, with none, only outside training."""
    for saves in (state.saved[part] for part in memory if part in state.saved):
        saves[:] = [s._replace(is_sure=False) if branch is None or branch in s.guards else s for s in saves]


def record_write(state: FlowState, write: Write) -> None:
    if state.is_evaluating:
        return
    target = write.target
    is_sure = write.is_sure and not target.may_be_copy
    for part in target.memory:
        for save in state.saved.pop(part, ()):  # going out of place here mends the later writes too
            if state.may_lead_here(save.guards):
                sure = is_sure and _is_surely_saved(state, save, write) and state.is_independent_of(save.guards)
                report_write(state, Harm.SAVED, write, save.spot, save.needs, sure, save.saver)
        if isinstance(part, Weights) and write.is_recorded and target.graph:
            report_write(state, Harm.LEAF, write, None, target.graph, is_sure and len(target.memory) == 1)
        if isinstance(part, Argument | Attribute) and len(state.flow.outer_writes) < MOST_OUTER_WRITES:
            _expose_write(state, part, write._replace(is_sure=is_sure and not state.guards and len(target.memory) == 1))
    if target.guarded_by and target.graph and write.is_recorded:
        report_write(state, Harm.VIEW, write, target.guarded_by, target.graph, is_sure and write.is_to_a_tensor)


def _is_surely_saved(state: FlowState, save: Save, write: Write) -> bool:
    """Nearly every layer saves its input, so `+=` is suspect even with the layer out of sight."""
    if save.is_sure and save.is_unseen:
        is_plain = isinstance(write.spot.node, ast.AugAssign) and state.procedure.name == "forward"
        return is_plain or save.saver in close_behind(write.operand.graph)
    return save.is_sure


def _expose_write(state: FlowState, origin: Origin, write: Write) -> None:
    state.flow.outer_writes.append((origin, write))
    state.escaping.append(write.operand.graph)


def report_write(
    state: FlowState,
    harm: Harm,
    write: Write,
    cause: Spot | None,
    needs: Graph,
    is_sure: bool,
    saver: Graph | None = None,
) -> None:
    state.time += 1
    is_to_argument = any(isinstance(part, Argument) for part in write.target.memory)
    hazard = Hazard(harm, write.spot, write.writer, cause, needs, is_sure, is_to_argument, saver, state.time)
    state.flow.hazards.append(hazard)


def aliases_of(state: FlowState, target: Value, own_name: str) -> tuple[str, ...] | None:
    """None if there are too many to go through at each write."""
    holders = [state.holders.get(part, {}) for part in target.memory]
    if sum(map(len, holders)) > MOST_ALIASES:
        return None
    held = {name: state.variables.get(name) for names in holders for name in names if name != own_name}
    return tuple(name for name, value in held.items() if value and not set(value.memory).isdisjoint(target.memory))
