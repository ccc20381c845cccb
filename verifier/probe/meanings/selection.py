"""The watchers that enact a plan's meanings."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..instrument.lines import LineTracer
from ..instrument.log import Log
from ..instrument.operations import Watcher
from ..record.program_state import ProgramState
from ..record.random_draws import Draws
from ..record.updates import Updates
from .active import ActiveMeaning
from .backwards import ChangedPasses, FrozenConstants, LeftOutWeights
from .graph_ages import GraphAges
from .in_place import LocalWrites, WrittenLeaves
from .operands import ConstantOperands, ConstantResults, OldOperands
from .recompute import Replay
from .restarted import RestartedLists, RestartedState
from .tape import Tape


@dataclass
class MeaningWatchers:
    first: list[Watcher] = field(default_factory=list)  # they change what the other watchers are shown
    last: list[Watcher] = field(default_factory=list)
    replay: Replay | None = None


def watchers_for(
    plan: dict[str, Any], log: Log, tracer: LineTracer, updates: Updates, draws: Draws, state: ProgramState
) -> MeaningWatchers:
    meanings = [ActiveMeaning(log, index, fields) for index, fields in enumerate(plan["meanings"])]
    result, ages = MeaningWatchers(), GraphAges(updates, updates.progress)

    def those(*kinds: str, forms: tuple[str, ...] = ()) -> list[ActiveMeaning]:
        return [meaning for meaning in meanings if meaning.kind in kinds and (not forms or meaning.form in forms)]

    if plan["frozen"]:
        result.first.append(FrozenConstants(plan["frozen"], updates.leaves))
    if found := those("confined", "delayed", "dropped"):
        result.first.append(LeftOutWeights(found, updates.leaves))
    if found := those("untracked", "rebound", forms=("",)):
        result.first.append(WrittenLeaves(found))
    if found := those("rebound", forms=("local",)):
        result.first.append(LocalWrites(found))
    if found := those("kept", "differentiable", "delayed"):
        result.last.append(ChangedPasses(found))
    if those("recomputed") or those("restarted", forms=("state",)):
        result.replay = Replay(Tape(updates, updates.progress), ages, draws, state)
    if found := those(
        "constant", "recomputed", "restarted", forms=("when old", "forward", "made once", "cached", "sum")
    ):
        result.first += [OldOperands(found, ages, result.replay), ages]
    if found := those("constant", forms=("at its uses",)):
        result.first.append(ConstantOperands(found))
    if found := those("constant", "new leaf", forms=("from the start",)):
        result.last.append(ConstantResults(found))
    for meaning in those("restarted", forms=("state", "list")):
        is_state = meaning.form == "state"
        restart = (
            RestartedState(meaning, result.replay) if result.replay and is_state else RestartedLists(meaning, state)
        )
        tracer.listeners.append(restart.on_line)
        result.last.append(restart)
    result.last += [result.replay.tape] if result.replay else []
    return result
