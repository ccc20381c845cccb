"""A fault that a run has shown, as the rules are told of it."""

from dataclasses import dataclass

from codemods.findings import Label
from codemods.source import Place

Stack = tuple[Place, ...]  # innermost first
# From a tensor outwards: a string is a name or key, a number a place in a tuple, None any other slot.
Trail = tuple[str | int | None, ...]


def label(stack: Stack, text: str) -> tuple[Label, ...]:
    return tuple(Label(place, text) for place in stack[:1])


def listed(names: list[str]) -> str:
    return f"`{names[0]}`" + (f" and {len(names) - 1} more" if len(names) > 1 else "")


@dataclass(frozen=True)
class Observation:
    error: str
    step: int
    failed: Stack  # the backward, or the operation that raised
    in_backward: bool

    @property
    def needed(self) -> tuple[Label, ...]:
        return label(self.failed, f"{'needed' if self.in_backward else 'fails'} here, in step {self.step}")


@dataclass(frozen=True)
class HarmfulWrite(Observation):
    written: Stack
    operation: str  # torch's name for it, such as "add_"
    saved: Stack  # empty for a write that autograd refuses outright
    to_weights: bool
    untracked: bool  # under no_grad, to a tensor that has a graph


@dataclass(frozen=True)
class GrowingGraph(Observation):
    """It raises nothing. `failed` is where the newest node that outlives its step is built."""


@dataclass(frozen=True)
class InertDerivative(Observation):
    """It raises nothing. `failed` is the `autograd.grad` whose result makes up a term of the loss."""


@dataclass(frozen=True)
class StaleWeights(Observation):
    """It raises nothing, because the graph was retained and the update left no version."""

    made: Stack


@dataclass(frozen=True)
class Leaf:
    name: str
    trained: bool
    constant: bool  # declared with requires_grad=False, and unfrozen only wholesale
    moved: bool  # since the last backward
    used_afresh: bool  # the failing graph also has a new path to it


@dataclass(frozen=True)
class Carrier:
    """Tensors that brought a freed graph into a later backward."""

    made: Stack
    used: tuple[Stack, ...]
    holders: tuple[Trail, ...]
    leaves: tuple[Leaf, ...]
    freed_by: Stack
    same_step: bool  # no optimizer has finished a step since the backward that freed it

    @property
    def trained(self) -> list[str]:
        return [leaf.name for leaf in self.leaves if leaf.trained]

    @property
    def freed(self) -> tuple[Label, ...]:
        return label(self.freed_by, "its graph is freed here")


@dataclass(frozen=True)
class SecondBackward(Observation):
    carriers: tuple[Carrier, ...]
    stale: frozenset[Place]  # these built old nodes that have a trained parameter behind them
    fresh: frozenset[Place]  # these built nodes after the weights had moved
    optimizers: tuple[Stack, ...]  # where each was given parameters
