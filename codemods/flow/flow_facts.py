"""What following a function notes down."""

import ast
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from codemods.flow.abstract_values import Spot, Value
from codemods.flow.graph_nodes import Graph, Origin
from codemods.source.procedures import Procedure

Branch = tuple[ast.AST, int]
Guards = tuple[Branch, ...]  # the branches that were taken to get somewhere, outermost first


class Save(NamedTuple):
    spot: Spot
    saver: Graph
    needs: Graph  # it is saved only if this needs a gradient
    guards: Guards
    is_sure: bool = True
    is_optional: bool = False  # it depends on how the network was built
    is_unseen: bool = False  # by a layer whose source is out of sight


class Write(NamedTuple):
    spot: Spot
    writer: str  # for a message
    target: Value
    operand: Value
    is_recorded: bool = True  # by autograd
    is_sure: bool = True
    aliases: tuple[str, ...] | None = ()  # other variables that may hold the same tensor; None for a great many

    @property
    def is_to_a_tensor(self) -> bool:
        """`x[key] = y` may as well fill a dictionary."""
        return self.target.is_tensor or not isinstance(self.spot.node, ast.Assign)


class Harm(Enum):
    SAVED = auto()  # a write to a saved tensor
    VIEW = auto()  # to a guarded view
    OUT = auto()  # by `out=`, which has no derivative
    LEAF = auto()
    STATE = auto()  # an attribute hands a graph to the next call
    BLEND = auto()  # it does so as a weighted sum
    STATISTIC = auto()  # as a weighted sum of means or their like
    RECORD = auto()  # as a plain sum, or by writes into one tensor
    ONCE = auto()  # a constructor computes it from weights
    LEAK = auto()  # a total or a list holds the graph of every step


class Hazard(NamedTuple):
    """A fault, provided that `needs` needs a gradient."""

    harm: Harm
    spot: Spot
    name: str  # of the writer or the holder
    cause: Spot | None
    needs: Graph
    is_sure: bool
    is_to_argument: bool = False
    saver: Graph | None = None  # a later backward has to go through it
    time: int = 0


class Backward(NamedTuple):
    spot: Spot
    root: Graph
    frees: bool
    is_whole: bool
    guards: Guards = ()
    time: int = 0


class Step(NamedTuple):
    spot: Spot
    optimizer: str
    guards: Guards = ()
    time: int = 0


class Reuse(NamedTuple):
    """A backward comes to a node that an earlier one has freed, or whose weights a step has changed."""

    node: Graph
    earlier: Backward | Step
    later: Backward
    turn_start: int  # of the innermost loop around both; 0 if they are in one turn
    loop_start: int

    @property
    def is_from_before_the_loop(self) -> bool:
        return bool(self.turn_start) and self.node.time < self.loop_start

    @property
    def is_from_an_earlier_iteration(self) -> bool:
        return self.loop_start <= self.node.time < self.turn_start

    @property
    def is_from_this_iteration(self) -> bool:
        """Also true outside any loop."""
        return self.node.time >= self.turn_start

    @property
    def is_freed_in_this_iteration(self) -> bool:
        return self.is_from_this_iteration and isinstance(self.earlier, Backward)


@dataclass
class Flow:
    procedure: Procedure
    is_known: bool = False  # it was followed to its end
    is_cut_short: bool = False  # it makes calls that were nested too deeply to be followed
    values: dict[ast.expr, Value] = field(default_factory=dict)
    writes: dict[ast.AST, list[Write]] = field(default_factory=dict)  # its own, one for each turn of a loop
    hazards: list[Hazard] = field(default_factory=list)  # with those of its callees
    reuses: list[Reuse] = field(default_factory=list)
    keeps_weights: bool = False  # something computed from them goes into an attribute
    callees: dict[Procedure, bool] = field(default_factory=dict)  # whether it calls each with gradients on
    stepped: dict[str, Step] = field(default_factory=dict)  # the last step of each network
    losses: set[Graph] = field(default_factory=set)
    # What a caller sees of it:
    returned: Value | None = None
    saved: dict[object, Save] = field(default_factory=dict)
    stored: dict[str, Value] = field(default_factory=dict)  # in the attributes of `self`
    outer_writes: list[tuple[Origin, Write]] = field(default_factory=list)
    training: list[Backward | Step] = field(default_factory=list)
    summaries: dict[Graph, "Summary"] = field(default_factory=dict)


class Summary(NamedTuple):
    """What is behind a graph of a callee."""

    origins: dict[Origin, int]  # with how sure the way there is
    networks: list[str]
    savers: set[Graph]
    need: int  # whatever the arguments are
    operation: str  # one that says most about the result
