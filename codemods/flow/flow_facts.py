"""The result of the flow analysis: `Flow`, and the events and faults that it holds."""

import ast
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from codemods.flow.abstract_values import AbstractValue, CodeLocation
from codemods.flow.graph_nodes import GraphNode, ValueOrigin
from codemods.source.procedures import Procedure

Branch = tuple[ast.AST, int]
Branches = tuple[Branch, ...]  # the branches that were taken to get somewhere, outermost first


class StaticSave(NamedTuple):
    location: CodeLocation
    saver: GraphNode
    grad_source: GraphNode  # it is saved only if this needs a gradient
    branches: Branches
    is_sure: bool = True
    is_optional: bool = False  # whether it is saved depends on the constructor's arguments
    by_opaque_layer: bool = False  # saved by a layer whose source is not available


class StaticWrite(NamedTuple):
    location: CodeLocation
    writer: str  # how a message names the operation
    target: AbstractValue
    operand: AbstractValue
    is_recorded: bool = True  # autograd was on
    is_sure: bool = True
    aliases: tuple[str, ...] | None = ()  # other variables that may hold the tensor; None if there are too many

    @property
    def is_to_a_tensor(self) -> bool:
        """Whether the target is surely a tensor. `x[key] = y` may also fill a dictionary."""
        return self.target.is_tensor or not isinstance(self.location.node, ast.Assign)


class FlowFaultKind(Enum):
    SAVED_WRITE = auto()  # a write to a saved tensor
    VIEW_WRITE = auto()  # a write to a result of `chunk`, `split` or `unbind`
    OUT_ARGUMENT = auto()  # `out=`, which has no derivative
    LEAF_WRITE = auto()
    STATE = auto()  # an attribute passes a graph on to the next call
    MOVING_AVERAGE = auto()  # the same, where the attribute is a weighted sum
    STATISTIC = auto()  # the same, for a weighted sum of means or other reductions
    ACCUMULATOR = auto()  # the same, for a plain sum or for writes into one tensor
    COMPUTED_ONCE = auto()  # a constructor computes an attribute from weights
    LEAK = auto()  # a total or a list holds the graph of every step


class FlowFault(NamedTuple):
    """A fault, provided that `grad_source` needs a gradient."""

    kind: FlowFaultKind
    location: CodeLocation
    name: str  # the operation that writes, or the variable that holds the graph
    cause: CodeLocation | None
    grad_source: GraphNode
    is_sure: bool
    is_to_argument: bool = False
    saver: GraphNode | None = None  # it is a fault only if a later backward goes through this node
    time: int = 0


class StaticBackward(NamedTuple):
    location: CodeLocation
    root: GraphNode
    frees: bool
    is_whole: bool
    branches: Branches = ()
    time: int = 0


class StaticStep(NamedTuple):
    location: CodeLocation
    optimizer: str
    branches: Branches = ()
    time: int = 0


class StaticReuse(NamedTuple):
    """A backward reaches a node that an earlier one has freed, or whose weights an optimizer step has changed."""

    node: GraphNode
    earlier: StaticBackward | StaticStep
    later: StaticBackward
    iteration_start: int  # of the innermost loop around both; 0 if both are in one iteration
    loop_start: int

    @property
    def is_from_before_the_loop(self) -> bool:
        return bool(self.iteration_start) and self.node.time < self.loop_start

    @property
    def is_from_an_earlier_iteration(self) -> bool:
        return self.loop_start <= self.node.time < self.iteration_start

    @property
    def is_from_this_iteration(self) -> bool:
        """Also true outside any loop."""
        return self.node.time >= self.iteration_start

    @property
    def is_freed_in_this_iteration(self) -> bool:
        return self.is_from_this_iteration and isinstance(self.earlier, StaticBackward)


@dataclass
class Flow:
    """What the analysis found in one function. Rules read `faults` and `reuses`, and look nodes up in `values`."""

    procedure: Procedure
    is_known: bool = False  # the analysis got to its end
    hit_depth_limit: bool = False  # some calls were nested too deeply to be analysed
    values: dict[ast.expr, AbstractValue] = field(default_factory=dict)
    writes: dict[ast.AST, list[StaticWrite]] = field(default_factory=dict)  # its own, one for each pass through a loop
    faults: list[FlowFault] = field(default_factory=list)  # with those of its callees
    reuses: list[StaticReuse] = field(default_factory=list)
    stores_weight_graph: bool = False  # an attribute gets a value that is computed from weights
    callees: dict[Procedure, bool] = field(default_factory=dict)  # whether it calls each with gradients on
    stepped: dict[str, StaticStep] = field(default_factory=dict)  # the last step of each network
    losses: set[GraphNode] = field(default_factory=set)
    # What a caller sees of it:
    returned: AbstractValue | None = None
    saved: dict[object, StaticSave] = field(default_factory=dict)
    stored: dict[str, AbstractValue] = field(default_factory=dict)  # in the attributes of `self`
    external_writes: list[tuple[ValueOrigin, StaticWrite]] = field(default_factory=list)
    training: list[StaticBackward | StaticStep] = field(default_factory=list)
    summaries: dict[GraphNode, "GraphSummary"] = field(default_factory=dict)


class GraphSummary(NamedTuple):
    """What a caller needs to know about the graph behind one node of a callee."""

    origins: dict[ValueOrigin, int]  # each with how sure the link to it is
    networks: list[str]
    savers: set[GraphNode]
    grad_level: int  # whatever the caller passes
    operation: str  # "mean" for a reduction, or else an activation in the graph
