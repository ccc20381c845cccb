"""What a run showed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from verifier.record.faults import LineCoverage
from verifier.record.places import InCell, Place, Stack
from verifier.record.tensors import OldTensor, Reuse

Sketch = list[float] | None  # a tensor's norm and a few projections; None where it could not be read


class FaultKind(StrEnum):
    SECOND_BACKWARD = "second backward"
    OVERWRITTEN = "overwritten"
    VIEW = "view"
    LEAF = "leaf"
    # torch raises nothing for these.
    STALE = "stale"
    GROWTH = "growth"
    INERT = "inert"


@dataclass(frozen=True)
class Leaf:
    key: str
    name: str
    uses: list[str]  # "optimizer", "updated", "read", "sharded"
    asked: bool  # the program has looked for its gradient
    constant: bool  # declared with requires_grad=False, and unfrozen only wholesale
    rounding: float

    @property
    def counts(self) -> bool:
        return bool(self.uses) and not self.constant

    @property
    def learns(self) -> bool:
        """It counts, and is not just a moving average of other weights."""
        return self.counts and (self.asked or self.uses != ["updated"])


@dataclass(frozen=True)
class Forward:
    """A call of a network from outside any other."""

    network: str
    rows: list[float]  # one number for each example


@dataclass(frozen=True)
class Backward:
    """In a step that was not recorded, it has only the fields without a default."""

    stack: Stack
    finished: bool
    step: int
    optimizer_steps: int
    device: str
    rounding: float
    retained: bool
    returns: bool  # its gradients, as `autograd.grad` does
    creates_graph: bool
    gradients_were_read: bool  # by the program, since the last pass
    graphless: list[int]  # the passes whose results entered the loss without a graph
    inert: list[int]  # those of them that make up a whole term of it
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
        """A trainer reaches the same backward by several ways, as when it accumulates gradients."""
        return self.stack[:1] + tuple(frame for frame in self.stack if not frame.package)


@dataclass(frozen=True)
class Update:
    """What happened to a leaf between two backward passes."""

    gradient: Sketch
    value: Sketch


@dataclass(frozen=True)
class OptimizerStep:
    optimizer: int
    after: int  # so many backward passes
    stack: Stack


@dataclass(frozen=True)
class Output:
    """Numbers that a run shows besides its updates."""

    kind: str  # "read", "printed", "derivative", "state", "next state", "setting" or "draw"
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
class OperationDtypes:
    """The dtypes of an operation's inputs and result."""

    subject: str  # the line's text, or a weight that it uses
    stack: Stack
    operation: str
    dtypes: list[str]
    after: int


@dataclass(frozen=True)
class Write:
    stack: Stack
    operation: str
    weights: bool
    untracked: bool  # under no_grad, to a tensor that has a graph
    to_parameter: bool  # and not to another leaf
    layer: Stack  # where the layer with `inplace=True` was built
    order: int = 0


@dataclass(frozen=True)
class LeafWrite:
    """One that torch refuses, and a forced run has made under no_grad."""

    stack: Stack
    in_a_forward: bool
    has_gradient: bool  # a backward has reached the leaf
    is_repeated: bool  # the same place wrote to the same leaf before an earlier backward


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    message: str
    stack: Stack
    step: int
    backward: int  # how many passes came before it
    write: Write | None = None
    operations: int = 0


@dataclass(frozen=True)
class Overwrite:
    backward: int
    saved: Stack
    operands: list[int] | None  # the tensor's places among that operation's arguments; none if it is the result
    writes: tuple[Write, ...]


@dataclass(frozen=True)
class Rebinding:
    """Something noticed about a write that an edit turned out of place."""

    edit: int
    kind: str
    detail: str
    stack: Stack


@dataclass(frozen=True)
class CallValue:
    """One value that a harness's call left behind."""

    role: str  # "result", "argument", "spare argument", "attribute" or "exposed attribute"
    value: Sketch
    has_graph: bool = False
    is_written: bool = False  # of an argument


@dataclass(frozen=True)
class HarnessCall:
    after: int  # so many backward passes
    values: dict[str, CallValue]


@dataclass
class Trace:
    """Of one process that trains."""

    rank: int = 0
    launch: int = 0  # a script may start several processes of one rank, one after the other
    backwards: list[Backward] = field(default_factory=list)
    updates: dict[int, dict[str, Update]] = field(default_factory=dict)  # by the number of passes before them
    leaves: dict[str, Leaf] = field(default_factory=dict)
    optimizers: list[Stack] = field(default_factory=list)  # where each was given parameters
    owned: dict[int, list[str]] = field(default_factory=dict)  # the leaves of each optimizer that stepped
    optimizer_steps: list[OptimizerStep] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    signatures: list[OperationDtypes] = field(default_factory=list)
    seeds: dict[Stack, float] = field(default_factory=dict)
    steps: int = 0
    failure: Fault | None = None
    overwrites: list[Overwrite] = field(default_factory=list)
    reuse: Reuse | None = None
    kept: tuple[OldTensor, ...] = ()  # what holds the graphs of old steps
    leaf_writes: list[LeafWrite] = field(default_factory=list)
    # The writes to an argument that a function uses for its own result, each with a caller's later read.
    side_effects: dict[Stack, Stack] = field(default_factory=dict)
    coverage: LineCoverage = field(default_factory=LineCoverage)
    cut: set[str] = field(default_factory=set)  # the leaves behind what edited lines detached
    rebindings: list[Rebinding] = field(default_factory=list)
    calls: list[HarnessCall] = field(default_factory=list)
    torch_version: str = ""
    shuffled: bool = False  # something, with Python's or NumPy's generator
    gpu_present: bool = False
    stopped: bool = False  # at the end of the window

    @cached_property
    def finished(self) -> list[Backward]:
        return [backward for backward in self.backwards if backward.finished]

    def name(self, key: str) -> str:
        return self.leaves[key].name if key in self.leaves else key

    def learns(self, key: str) -> bool:
        return key in self.leaves and self.leaves[key].learns


@dataclass
class Run:
    traces: list[Trace] = field(default_factory=list)  # by launch, then by rank
    ran: dict[tuple[Path, int], int] = field(default_factory=dict)  # each watched line, and in which step first
    imported: set[Path] = field(default_factory=set)  # the project's files
    variants: set[tuple[int, str]] = field(default_factory=set)  # of the plan's meanings, that would have mattered
    implied: set[str] = field(default_factory=set)  # what those meanings leave open
    checkpointed: bool = False  # the program asked for it, and got plain calls
    compiled: bool = False
    crash: str = ""  # how it ended, if neither normally, nor by a graph fault, nor at the window's end
    probe_error: str = ""
    timed_out: bool = False
    output: str = ""  # the last lines
    cell_of: Callable[[Path, int], InCell] = field(default=lambda *_: None, compare=False)

    def frame(
        self, path: Path, line: int, end_line: int | None = None, column: int | None = None, end: int | None = None
    ) -> Place:
        return Place(path, line, end_line, column, end, self.cell_of(path, line))

    @property
    def lead(self) -> Trace:
        """The process that failed first; or else the first rank of those that trained last."""
        failing = [(trace.failure.backward, trace.rank, trace) for trace in self.traces if trace.failure]
        if failing:
            return min(failing, key=lambda item: item[:2])[2]
        return min(self.traces, key=lambda trace: (-trace.launch, trace.rank), default=Trace())

    def like(self, other: Trace) -> Trace:
        """The same process as in another run."""
        same = (trace for trace in self.traces if (trace.launch, trace.rank) == (other.launch, other.rank))
        return next(same, Trace(other.rank, other.launch))

    @property
    def got_through(self) -> bool:
        return not self.crash and not self.lead.failure

    @property
    def ranks(self) -> int:
        return len({trace.rank for trace in self.traces})

    @property
    def devices(self) -> list[str]:
        return sorted({backward.device for trace in self.traces for backward in trace.backwards})

    def first_step_of(self, path: Path, first: int, last: int) -> int | None:
        return min((self.ran[path, n] for n in range(first, last + 1) if (path, n) in self.ran), default=None)

    def ran_any(self, path: Path, first: int, last: int) -> bool:
        return self.first_step_of(path, first, last) is not None

    def has_ended(self, trace: Trace) -> bool:
        """By itself, and normally."""
        return self.got_through and not (trace.stopped or self.timed_out)
