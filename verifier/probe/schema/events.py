"""Everything that the probe logs. A watcher passes an event to `Log.write`, and `Trace.of(kind)` gives it back."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Optional, Union

from .old_tensors import Batches, OldTensor, OldValue
from .places import LineCoverage, Stack
from .str_enum import StrEnum

# A tensor's norm and a few fixed random projections, or None if it cannot be read.
# Two sketches are about as far apart as their tensors.
Sketch = Optional[list[float]]
Seed = Union[int, float, str]


class Event:
    """The reader finds each direct subclass by its name, and decodes it by the types of its fields."""


# The process, and how it ends.


@dataclass(frozen=True)
class TrainingStarted(Event):
    """Launchers and data workers never log it."""

    rank: int
    torch_version: str
    gpu_present: bool
    time: float


@dataclass(frozen=True)
class StepsDone(Event):
    count: int


@dataclass(frozen=True)
class Stopped(Event):
    """The probe ended the run, because the planned steps are done."""


class FaultKind(StrEnum):
    SECOND_BACKWARD = "second backward"
    OVERWRITTEN = "overwritten"
    VIEW = "view"
    LEAF = "leaf"
    # torch raises nothing for these.
    STALE = "stale"
    GROWTH = "growth"
    INERT = "inert"
    # Gradients that never arrive. Some of these raise, and some are silent.
    NO_GRAPH = "no graph"  # for the whole loss
    CUT_TERM = "cut term"  # of the loss
    CUT_OFF = "cut off"  # parameters of an optimizer, which only the author can judge
    UNTRAINED = "untrained"  # no optimizer has the parameters, or it refuses a tensor
    UNUSED = "unused"  # DistributedDataParallel waits for a gradient
    GRAPH_REFUSED = "graph refused"  # by NumPy or `deepcopy`
    INFERENCE = "inference"  # a tensor from inference mode is used in training


CUT_FAULTS = frozenset(list(FaultKind)[list(FaultKind).index(FaultKind.NO_GRAPH) :])


@dataclass(frozen=True)
class Write:
    """An in-place write."""

    stack: Stack
    operation: str
    weights: bool
    untracked: bool  # under no_grad, to a tensor that has a graph
    to_parameter: bool  # and not to another leaf
    layer: Stack  # where the layer with `inplace=True` was built
    in_a_container: bool  # such as `Sequential`, which has made the tensor itself
    order: int = 0


@dataclass(frozen=True)
class Fault(Event):
    """The probe logs torch's own errors. The faults that raise nothing are found in the trace afterwards."""

    kind: FaultKind
    message: str
    stack: Stack
    step: int
    backward: int  # how many passes came before it
    write: Write | None = None
    operations: int = 0
    is_silent_cut: bool = False

    @property
    def can_wait(self) -> bool:
        """Whether the program trains on in spite of it, so that the edits for other faults do not depend on it."""
        return self.kind is FaultKind.GROWTH or self.is_silent_cut

    @property
    def is_about_a_cut(self) -> bool:
        return self.kind in CUT_FAULTS


@dataclass(frozen=True)
class Crash(Event):
    """An uncaught exception that is no graph fault."""

    text: str
    time: float


@dataclass(frozen=True)
class ProbeError(Event):
    """An exception in the probe itself."""

    stack: Stack
    text: str


@dataclass(frozen=True)
class CellFailed(Event):
    """The run has gone on with the next cell, as the kernel did."""

    stack: Stack  # the cell's statement
    error: str


@dataclass(frozen=True)
class Imported(Event):
    paths: list[Path]  # the project's files


@dataclass(frozen=True)
class LineRan(Event):
    """A watched line ran for the first time."""

    path: Path
    line: int


@dataclass(frozen=True)
class Checkpointed(Event):
    """The program called `checkpoint`, which the probe made a plain call."""


@dataclass(frozen=True)
class Compiled(Event):
    """The program called `torch.compile`, and the probe kept it eager."""


@dataclass(frozen=True)
class KernelSettingsOverridden(Event):
    """The program asked for faster or less precise kernels, and the probe kept the deterministic ones."""


@dataclass(frozen=True)
class WatchingChanged(Event):
    """The light steps, in which the probe only counts, have begun or ended."""

    is_light: bool


@dataclass(frozen=True)
class UnwatchedGraph(Event):
    """A backward pass used a graph from a light step, about which the probe knows nothing."""


# Training, as every run records it.


@dataclass(frozen=True)
class Leaf(Event):
    """A leaf of the graph, such as a parameter. It is logged again whenever one of these facts changes."""

    key: str
    name: str
    uses: list[str]  # "optimizer", "updated", "read", "sharded"
    asked: bool  # the program has looked for its gradient
    constant: bool  # declared with requires_grad=False, and unfrozen only wholesale
    elements: int

    @property
    def counts(self) -> bool:
        return bool(self.uses) and not self.constant

    @property
    def learns(self) -> bool:
        """Whether it is trained by its gradient, and is not just a moving average of other weights."""
        return self.counts and (self.asked or self.uses != ["updated"])


@dataclass(frozen=True)
class Forward:
    """A call of a network from outside any other."""

    network: str
    rows: list[float]  # one number for each example


@dataclass
class Backward(Event):
    """One backward pass. Each watcher fills in its fields; those from `lines` on only in recorded steps."""

    stack: Stack
    device: str
    retained: bool
    returns: bool  # its gradients, as `autograd.grad` does
    creates_graph: bool
    finished: bool = False
    step: int = 0
    optimizer_steps: int = 0
    rounding: float = 0.0  # the epsilon of the narrowest dtype in any graph so far
    gradients_were_read: bool = False  # by the program, since the last pass
    graphless: list[int] = field(default_factory=list)  # the passes whose results entered the loss without a graph
    inert: list[int] = field(default_factory=list)  # those of them that make up a whole term of it
    lines: list[str] = field(default_factory=list)  # the text at each frame of the stack
    losses: list[Sketch] = field(default_factory=list)
    loss: float | None = None  # their sum, for a plot
    reached: list[str] = field(default_factory=list)
    has_hooks: bool = False  # they get gradients from inside the graph, as in Grad-CAM or K-FAC
    afresh: list[str] = field(default_factory=list)  # reached by nodes that no earlier pass ran
    shared: dict[int, list[str]] = field(default_factory=dict)  # by earlier pass, the leaves behind its nodes
    built_for: list[int] = field(default_factory=list)  # the passes that first ran those nodes
    uses_freed_nodes: bool = False  # without kept graphs, some of them would have been freed
    moved: list[str] = field(default_factory=list)  # since the last pass
    stale: list[str] = field(default_factory=list)  # changed after a node of this graph was built from them
    stale_from: Stack = ()
    behind_stale: list[str] = field(default_factory=list)
    pending: dict[str, Sketch] = field(default_factory=dict)  # the gradients that were there at its start
    gradients: dict[str, Sketch] = field(default_factory=dict)  # and at its end, until the first update
    generations: int = 0  # how many steps have nodes that are alive
    live_nodes: int = 0
    kept_from: Stack = ()
    forwards: tuple[Forward, ...] = ()

    @cached_property
    def call(self) -> Stack:
        """Identifies the call. It omits library frames, as a trainer may reach one backward by several paths."""
        return self.stack[:1] + tuple(frame for frame in self.stack if not frame.package)


@dataclass(frozen=True)
class Update:
    """What happened to a leaf between two backward passes."""

    gradient: Sketch
    value: Sketch
    change: float = 0.0  # about how far the value moved
    # In lockstep, the exact distances from the leading run's tensors.
    gradient_distance: float = 0.0
    value_distance: float = 0.0


@dataclass(frozen=True)
class LeavesUpdated(Event):
    after: int  # so many backward passes
    updates: dict[str, Update]  # by the leaf's key


@dataclass(frozen=True)
class Deviation(Event):
    """In lockstep, how far a leaf's gradient or value was from the leading run's, which then replaced it."""

    after: int
    key: str
    gradient: float = 0.0
    value: float = 0.0


@dataclass(frozen=True)
class GradientsChecked(Event):
    """`GradScaler` checked these leaves' gradients for an update. They are meant for one, even if it then skips it."""

    after: int
    keys: list[str]


@dataclass(frozen=True)
class ParamGroupAdded(Event):
    stack: Stack


@dataclass(frozen=True)
class OptimizerLeaves(Event):
    optimizer: int
    keys: list[str]


@dataclass(frozen=True)
class OptimizerStep(Event):
    optimizer: int
    after: int  # so many backward passes
    stack: Stack


@dataclass(frozen=True)
class Output(Event):
    """Numbers that a run shows besides its updates, such as printed values and buffers."""

    kind: str  # "read", "printed", "derivative", "state", "next state", "setting", "snapshot" or "draw"
    name: str  # a line's text, the way to a variable, or an operation
    values: list[Sketch]
    after: int  # so many backward passes
    step: int
    stack: Stack = ()
    last_digits: list[float] = field(default_factory=list)  # what a unit in each printed number's last place is worth
    may_go: bool = False  # an edit may do without this read, as when a total becomes a plain number
    is_implied: bool = False  # the reference's meaning itself changes this state
    is_flag: bool = False
    is_exact: bool = False  # a fingerprint, which no rounding changes
    lines: list[str] = field(default_factory=list)  # of a draw, the text at each frame
    shape: str = ""


@dataclass(frozen=True)
class OperationDtypes(Event):
    """The dtypes of an operation's inputs and result."""

    subject: str  # the line's text, or a weight that it uses
    stack: Stack
    operation: str
    dtypes: list[str]
    after: int


@dataclass(frozen=True)
class Seeded(Event):
    key: str  # the process, the line's text, and how often that has run
    value: Seed


@dataclass(frozen=True)
class Shuffled(Event):
    """The program shuffled something with Python's or NumPy's generator."""


# Where a fault is.


@dataclass(frozen=True)
class Overwrite(Event):
    """Backward needed a saved tensor that these writes had changed."""

    backward: int
    saved: Stack
    operands: list[int] | None  # the tensor's places among that operation's arguments; none if it is the result
    writes: tuple[Write, ...]


@dataclass(frozen=True)
class LeafWrite(Event):
    """A write to a leaf that torch refuses, and that a forced run has made under `no_grad`."""

    stack: Stack
    parameter: str  # its key, if the leaf is one
    in_a_forward: bool
    has_gradient: bool  # a backward has reached the leaf
    is_repeated: bool  # the same place wrote to the same leaf before an earlier backward


@dataclass(frozen=True)
class SideEffect(Event):
    """A function wrote to its argument on the way to another result, and a caller then read that argument."""

    stack: Stack
    read_at: Stack


@dataclass(frozen=True)
class Reuse(Event):
    """How the faulty backward reuses an earlier graph."""

    old_tensors: tuple[OldTensor, ...]  # where the two graphs fork
    operands: tuple[OldTensor, ...]  # the values as they stood at the earlier backward, and those whose weights changed
    start: Stack  # where the first node since the earlier backward was built
    freed_nodes: int
    values: tuple[OldValue, ...]  # the earliest first
    fresh_leaves: list[str]
    batches: Batches


@dataclass(frozen=True)
class Leak(Event):
    old_tensors: tuple[OldTensor, ...]  # that keep the graphs of old steps alive


@dataclass(frozen=True)
class StatementsTraced(Event):
    coverage: LineCoverage


# A reference run.


@dataclass(frozen=True)
class VariantMattered(Event):
    """The run would have gone differently with or without this variant of a meaning."""

    meaning: int  # its index in the plan
    name: str


@dataclass(frozen=True)
class ImpliedDifference(Event):
    """Something that right patches may do in several ways under a meaning, and that is therefore not compared."""

    name: str


# For one check each.


@dataclass(frozen=True)
class Detached(Event):
    """An edited line detached a tensor."""

    leaves: list[str]  # behind it


@dataclass(frozen=True)
class UnlikeAGpu(Event):
    """Something that ran on the CPU, and would go differently on a GPU."""

    kind: str  # "rnn", "attention" or "autocast"
    stack: Stack
    derivative: Stack = ()  # the pass that built a graph through it


@dataclass(frozen=True)
class Rebinding(Event):
    """A fact about a write that an edit turned out of place."""

    edit: int
    kind: str  # "seen", "dtype", "read", "kept" or "mutable"
    detail: str
    stack: Stack


@dataclass(frozen=True)
class CallValue:
    """One value after a harness's call."""

    role: str  # "result", "argument", "spare argument", "attribute" or "exposed attribute"
    value: Sketch
    has_graph: bool = False
    is_written: bool = False  # of an argument


@dataclass(frozen=True)
class HarnessCall(Event):
    """The result, the arguments and the model's attributes after one call in a harness."""

    after: int  # so many backward passes
    values: dict[str, CallValue]
