"""What a run showed."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

Sketch = list[float] | None  # a tensor's norm and a few projections; None where it could not be read
Trail = tuple[str | int | None, ...]


@dataclass(frozen=True)
class Frame:
    path: Path
    line: int
    end_line: int | None = None
    column: int | None = None  # in UTF-8 bytes, as Python counts
    end_column: int | None = None


Stack = tuple[Frame, ...]  # innermost first, without torch's own frames


def where(stack: Stack) -> str:
    return f"{stack[0].path.name}:{stack[0].line}" if stack else "an unknown line"


class ErrorKind(StrEnum):
    SECOND_BACKWARD = "second backward"
    OVERWRITTEN = "overwritten"
    VIEW = "view"
    LEAF = "leaf"


@dataclass(frozen=True)
class Leaf:
    key: str
    name: str
    uses: list[str]  # "optimizer", "updated", "read", "sharded"
    constant: bool  # declared with requires_grad=False, and unfrozen only wholesale

    @property
    def counts(self) -> bool:
        return bool(self.uses) and not self.constant


@dataclass(frozen=True)
class Forward:
    network: int
    name: str
    inputs: str
    autocast: bool
    edited: bool


@dataclass(frozen=True)
class Backward:
    stack: Stack
    finished: bool
    step: int
    optimizer_steps: int
    device: str
    rounding: float
    losses: list[Sketch]
    reached: list[str]
    moved: list[str]
    stale: list[str]
    gradients: dict[str, Sketch] = field(default_factory=dict)
    buffers: dict[str, Sketch] = field(default_factory=dict)
    random: str = ""
    shape: str = ""
    recorded: list[str] = field(default_factory=list)  # the counters and logs that modules changed
    forwards: tuple[Forward, ...] = ()


@dataclass(frozen=True)
class Write:
    stack: Stack
    operation: str
    weights: bool
    untracked: bool  # under no_grad, to a tensor that has a graph
    order: int = 0


@dataclass(frozen=True)
class Failure:
    kind: ErrorKind
    message: str
    stack: Stack
    write: Write | None
    operations: int


@dataclass(frozen=True)
class Overwrite:
    backward: int
    saved: Stack
    writes: tuple[Write, ...]


@dataclass(frozen=True)
class Carrier:
    """Tensors that brought a freed graph into a later backward."""

    made: Stack
    used: tuple[Stack, ...]
    holders: tuple[Trail, ...]
    leaves: list[str]
    freed_by: int


@dataclass(frozen=True)
class Reuse:
    carriers: tuple[Carrier, ...]
    freed_nodes: int
    stale: Stack  # every frame that built an old node with a trained leaf behind it
    fresh: Stack  # every frame that built a node since
    fresh_leaves: list[str]


@dataclass(frozen=True)
class Rebinding:
    """Something noticed about a write that an edit turned out of place."""

    edit: int
    kind: str
    detail: str
    stack: Stack


@dataclass
class Trace:
    backwards: list[Backward] = field(default_factory=list)
    leaves: dict[str, Leaf] = field(default_factory=dict)
    optimizers: list[Stack] = field(default_factory=list)  # where each was given parameters
    steps: int = 0
    failure: Failure | None = None
    overwrites: list[Overwrite] = field(default_factory=list)
    reuse: Reuse | None = None
    ran: set[tuple[Path, int]] = field(default_factory=set)
    cut: set[str] = field(default_factory=set)  # the leaves behind what edited lines detached
    rebindings: list[Rebinding] = field(default_factory=list)
    torch_version: str = ""
    gpu_present: bool = False
    compiled: bool = False
    stopped: bool = False  # at the end of the window
    crash: str = ""  # how it ended, if neither normally, nor by a graph fault, nor at the window's end
    output: str = ""  # the last lines

    @property
    def finished(self) -> list[Backward]:
        return [backward for backward in self.backwards if backward.finished]

    @property
    def failed_step(self) -> int:
        return self.steps + 1

    @property
    def devices(self) -> list[str]:
        return sorted({backward.device for backward in self.backwards})

    def name(self, key: str) -> str:
        return self.leaves[key].name if key in self.leaves else key

    def ran_any(self, path: Path, first: int, last: int) -> bool:
        return any((path, line) in self.ran for line in range(first, last + 1))
