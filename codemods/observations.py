"""A fault that a run has shown, as the rules are told of it."""

from dataclasses import dataclass

from codemods.findings import Label
from codemods.source import Place

Stack = tuple[Place, ...]  # innermost first


def label(stack: Stack, text: str) -> tuple[Label, ...]:
    return tuple(Label(place, text) for place in stack[:1])


def listed(names: list[str]) -> str:
    return f"`{names[0]}`" + (f" and {len(names) - 1} more" if len(names) > 1 else "")


@dataclass(frozen=True)
class Step:
    """One step of the way from a variable to a tensor, and the value that it leads to."""

    how: str  # "variable", "attribute", "item", or "layer" in a container of torch's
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
    def names(self) -> list[str]:
        return [step.key for step in self.route if isinstance(step.key, str)]


@dataclass(frozen=True)
class Leaf:
    name: str
    trained: bool
    constant: bool  # declared with requires_grad=False, and unfrozen only wholesale
    moved: bool = False  # since the earlier backward
    used_afresh: bool = False  # the failing graph also has a new path to it
    only_at_the_start: bool = False  # no later graph has one
    learns_from_first: bool = False  # an update uses the gradient that the earlier backward gave it
    learns_from_second: bool = False


@dataclass(frozen=True)
class Carrier:
    """The tensors from one place that hold an old graph."""

    made: Stack
    holders: tuple[Holder, ...]
    leaves: tuple[Leaf, ...]
    shape: tuple[int, ...]
    spent: bool  # a backward has freed its graph, so no later one could use that
    copies_weights: bool  # and computes nothing from them
    pooled: bool  # a statistic over examples, or a collection of them
    used: tuple[Stack, ...]  # on the way to the failing backward, the earliest first
    first_used: tuple[Stack, ...]  # on the way to the earlier one
    freed_by: Stack
    same_step: bool  # no optimizer has finished a step since the backward that freed it
    remade: bool  # a new value has been computed for its slot
    recurrent: bool  # from this one
    only_added: bool  # it is a term of the failing loss
    is_target: bool  # that loss measures how far something new is from it
    has_twin: bool  # that loss also computes the same thing anew
    is_a_statistic_in_use: bool  # that loss goes through its new value too
    fed_weights: bool  # it was a layer's input on the way to the earlier loss
    feeds_weights: bool  # and is one on the way to the failing loss

    @property
    def trained(self) -> list[str]:
        return [leaf.name for leaf in self.leaves if leaf.trained]

    @property
    def freed(self) -> tuple[Label, ...]:
        return label(self.freed_by, "its graph is freed here" if self.spent else "its graph is kept here")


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
    learned_start: tuple[str, ...]  # the parameters that only the first batch would train, once the write is mended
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

    carriers: tuple[Carrier, ...]  # where its graph forks from the earlier one
    handed: tuple[Carrier, ...]  # the values as they stood at the earlier backward
    stale: frozenset[Place]  # these built old nodes that have a trained parameter behind them
    outdated: frozenset[Place]  # the same, for a parameter that has changed since
    outdated_from: Stack
    fresh: frozenset[Place]  # these built nodes after the weights had moved
    optimizers: tuple[Stack, ...]  # where each was given parameters
    updates_before: tuple[Stack, ...]  # since the last backward
    updates_after: tuple[Stack, ...]  # before the next
    contested: tuple[str, ...]  # the outdated parameters that another optimizer is about to update too
    batches: Batches
    sound: bool  # with the graph kept, it would give the gradients that the program asks for
    adds_up: bool  # the earlier gradient is still there
    takes_turns: bool  # the first loss leaked into a network whose own loss uses the first one's, updated
    asks_again: bool  # the network is run again on examples that it has answered
    old_answers: bool  # and those answers are constants, as in PPO
    graphless: tuple[Stack, ...]  # calls of `autograd.grad` that take part, whose results enter a loss
