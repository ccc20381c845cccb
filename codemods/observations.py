"""A fault that a run has shown, as the rules are told of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from codemods.findings import Label
from codemods.nodes import Positioned
from codemods.source import Place, Source

Stack = tuple[Place, ...]  # innermost first


def label(stack: Stack, text: str) -> tuple[Label, ...]:
    return tuple(Label(place, text) for place in stack[:1])


def listed(names: list[str]) -> str:
    return f"`{names[0]}`" + (f" and {len(names) - 1} more" if len(names) > 1 else "")


@dataclass(frozen=True)
class Step:
    """One step of the way from a variable to a tensor, and the value that it leads to."""

    how: str  # "variable", "attribute", "item", "layer" in a container of torch's, or "captured" by a function
    key: str | int | None
    form: str  # "tensor", "tuple", "record" (a named tuple), "list", "deque", "dict", "frozen", "network", "object"
    classes: tuple[str, ...]  # with their modules
    fields: tuple[str, ...]  # of a named tuple or a dataclass
    length: int
    uniform: bool


Route = tuple[Step, ...]


@dataclass(frozen=True)
class Holder:
    frame: Place
    route: Route

    @property
    def is_spelled(self) -> bool:
        return all(step.how != "captured" for step in self.route)

    @property
    def names(self) -> list[str]:
        return [step.key for step in self.route if isinstance(step.key, str)]


@dataclass(frozen=True)
class Access:
    """An expression of the program held the tensor."""

    role: str  # "read", "stored" or "returned"
    stack: Stack  # the expression, and the calls that led to it
    inside: Route  # from the expression's value on to the tensor


@dataclass(frozen=True)
class Leaf:
    name: str
    trained: bool
    constant: bool  # declared with requires_grad=False, and unfrozen only wholesale
    only_at_the_start: bool = False  # no graph from the failing one on has a new path to it
    learns_from_first: bool = False  # an update uses the gradient that the earlier backward gave it
    learns_from_second: bool = False


@dataclass(frozen=True, eq=False)
class Value:
    """The tensors that one place has computed."""

    made: Stack
    accesses: tuple[Access, ...]  # the earliest first
    leaves: tuple[Leaf, ...]
    is_outdated: bool = False  # one of them has changed since

    @property
    def trained(self) -> list[str]:
        return [leaf.name for leaf in self.leaves if leaf.trained]


class Role(Enum):
    """As the verifier's diagnosis defines them."""

    ANSWER, LEAF, TERMS, FIRST_LOSS, STATE, MEAN, STATISTIC, RECORD = range(8)
    REPLAYED, IDLE, UNTRAINED, TARGET, SNAPSHOT, MADE_ONCE, FORWARD, SHARED = range(8, 16)


@dataclass(frozen=True, eq=False, kw_only=True)
class Carrier(Value):
    """A value that brings an old graph in, or keeps one alive."""

    role: Role
    is_in_doubt: bool  # it may be meant as a constant, and only the author knows
    holders: tuple[Holder, ...]
    shape: tuple[int, ...]
    spent: bool  # a backward has freed its graph, so no later one could use that
    pooled: bool  # a statistic over examples, or a collection of them
    used: tuple[Stack, ...]  # on the way to the failing backward, the earliest first
    first_used: tuple[Stack, ...]  # on the way to the earlier one
    freed_by: Stack
    same_call: bool  # that is the failing call, in an earlier turn of the loop
    same_step: bool  # no optimizer has finished a step since
    is_of_this_batch: bool  # a leak that has taken in a value whose backward is still to come
    is_overwritten: bool  # with a number, in place
    is_target: bool  # the failing loss measures how far something new is from it
    fed_weights: bool  # it was a layer's input on the way to the earlier loss
    feeds_weights: bool  # and is one on the way to the failing loss

    @property
    def freed(self) -> tuple[Label, ...]:
        return label(self.freed_by, "its graph is freed here" if self.spent else "its graph is kept here")


@dataclass(frozen=True)
class Coverage:
    """What the program's lines did in the steps around the fault."""

    counts: Mapping[Place, int]
    with_graphs: frozenset[Place]  # the variables, attributes and entries that held a tensor with a graph
    passing_on: frozenset[Place]  # the calls that returned one which they had not computed

    def runs(self, source: Source, statement: Positioned) -> int:
        return self.counts.get(source.place(statement), 0)


@dataclass(frozen=True)
class Observation:
    error: str
    step: int
    failed: Stack  # the backward, or the operation that raised
    in_backward: bool
    coverage: Coverage

    @property
    def needed(self) -> tuple[Label, ...]:
        return label(self.failed, f"{'needed' if self.in_backward else 'fails'} here, in step {self.step}")


@dataclass(frozen=True)
class Save:
    stack: Stack
    operands: tuple[int, ...] | None  # the tensor's places among the operation's arguments; none for its result


@dataclass(frozen=True)
class HarmfulWrite(Observation):
    written: Stack
    operation: str  # torch's name for it, such as "add_"
    saves: tuple[Save, ...]  # that it hit; none for a write that autograd refuses outright
    to_weights: bool  # or to another leaf that needs a gradient
    to_parameter: bool
    untracked: bool  # under no_grad, to a tensor that has a graph
    layer: Stack  # where the layer was built, if one with `inplace=True` wrote
    after_a_backward: bool  # that gave the leaf a gradient, and built no graph for a higher derivative


@dataclass(frozen=True)
class GrowingGraph(Observation):
    """It raises nothing. `failed` is where the newest node that outlives its step is built."""

    carriers: tuple[Carrier, ...]


@dataclass(frozen=True)
class InertDerivative(Observation):
    """A result of `autograd.grad` makes up a term of a loss. torch raises only if there is no other."""

    graphless: tuple[Stack, ...]


@dataclass(frozen=True)
class Batches:
    """How the failing backward's data relates to that of the one before."""

    continue_each_other: bool  # they are neighbouring windows along another dimension than the batch's
    hold_other_rows: bool  # or along that one
    shuffled: bool
    drawn_apart: bool
    are_slices: bool  # each begins where the last one ended
    shape: tuple[int, ...]


@dataclass(frozen=True)
class SecondBackward(Observation):
    """A backward through a graph that is spent or out of date. `retain_graph=True` may keep torch from raising."""

    carriers: tuple[Carrier, ...]  # the old operands of the failing graph
    forks: tuple[Carrier, ...]  # where that graph parts from the earlier one
    values: tuple[Value, ...]  # all that is behind the carriers, with them
    outdated_from: Stack
    previous: Stack  # the backward before this one
    optimizers: tuple[Stack, ...]  # where each was given parameters
    updates_before: tuple[Stack, ...]  # since that backward
    updates_after: tuple[Stack, ...]  # before the next
    contested: tuple[str, ...]  # the outdated parameters that another optimizer is about to update too
    batches: Batches
    sound: bool  # with the graph kept, it would give the gradients that the program asks for
    counts_twice: bool  # the earlier loss is a term of this one, and its gradient is still there
    first_is_unused: bool  # all gradients of the earlier backward are thrown away
    takes_turns: bool  # the first loss leaked into a network whose own loss uses the first one's, updated
    graphless: tuple[Stack, ...]  # calls of `autograd.grad` that take part, whose results enter a loss

    def of(self, *roles: Role) -> list[Carrier]:
        return [] if self.graphless else [carrier for carrier in self.carriers if carrier.role in roles]

    def story(self, carrier: Carrier) -> tuple[Label, ...]:
        return (*carrier.freed, *label(carrier.used[0] if carrier.used else (), "used again here"), *self.needed)
