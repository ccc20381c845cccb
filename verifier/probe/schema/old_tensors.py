"""What a run records about an old tensor: one whose graph is from before an earlier backward or update."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from .places import Label, Place, Stack, label
from .str_enum import StrEnum


@dataclass(frozen=True)
class RouteStep:
    """One step of an access path such as `model.cache[0]`, and the value that it leads to."""

    how: str  # "variable", "attribute", "item", "layer" in one of torch's containers, or "captured" by a function
    key: str | int | None
    form: str  # "tensor", "tuple", "record" (a named tuple), "list", "deque", "dict", "frozen", "network" or "object"
    classes: tuple[str, ...] = ()  # the value's own and its bases, without torch's
    length: int = 0
    uniform: bool = False  # its members are all of one form
    beside: tuple[str, ...] = ()  # for a list: the others of its length that the same object or function has


Route = tuple[RouteStep, ...]


@dataclass(frozen=True)
class Holder:
    """An access path from one of the program's variables to the tensor."""

    frame: Place  # whose variable the path starts from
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
    order: int = field(default=0, compare=False)  # among all accesses of the run


@dataclass(frozen=True)
class Weight:
    """A leaf behind an old value, and what it learns from the two backward passes that meet there."""

    name: str
    trained: bool
    constant: bool  # declared with requires_grad=False, and unfrozen only wholesale
    only_at_the_start: bool  # no graph from the failing one on has a new path to it
    learns_from_first: bool  # an update uses the gradient that the earlier backward gave it
    learns_from_second: bool


@dataclass(frozen=True, eq=False)
class OldValue:
    """The old tensors that one place has computed."""

    made: Stack
    accesses: tuple[Access, ...]  # the earliest first
    leaves: list[str]
    is_outdated: bool = False  # a leaf behind it has changed since
    weights: tuple[Weight, ...] = ()  # the diagnosis adds them

    @property
    def trained(self) -> list[str]:
        return [weight.name for weight in self.weights if weight.trained]

    @property
    def learns_from_second(self) -> bool:
        return any(weight.learns_from_second for weight in self.weights)


class Role(StrEnum):
    """What the program uses an old tensor for, judged by what the run did with it."""

    ANSWER = "answer"  # a network's earlier output, which the loss compares with its present one
    LEAF = "leaf"  # a copy whose gradient the program reads
    TERMS = "terms"  # a list or a sum of losses that an update has used
    FIRST_LOSS = "first loss"  # of a step, to which its second pass is added
    STATE = "state"
    MEAN = "mean"  # over the batches so far, this one included: a term of the loss, or the input of a layer
    STATISTIC = "statistic"  # a running one that scales or shifts the very loss which has just updated it
    RECORD = "record"  # what one batch leaves for the next, and no weight needs to learn from
    REPLAYED = "replayed"  # an earlier batch's result in a buffer, through which alone some weights learn
    IDLE = "idle"  # part of a loss term whose gradient no update uses, so perhaps the wrong variable
    UNTRAINED = "untrained"
    TARGET = "target"  # a network's outputs from before the updates, whose gradient is always thrown away
    SNAPSHOT = "snapshot"  # of the weights, as in FedProx
    MADE_ONCE = "made once"
    FORWARD = "forward"  # from before the weights changed
    SHARED = "shared"  # by two losses of one update


@dataclass(frozen=True, eq=False)
class OldTensor(OldValue):
    """A tensor that brings an old graph into a backward, or leaks one. A leak has no fields from `used` on."""

    holders: tuple[Holder, ...] = ()
    shape: list[int] = field(default_factory=list)
    spent: bool = False  # a backward has freed what its graph saved
    copies_weights: bool = False
    pooled: bool = False  # it is a statistic over examples, or a collection of them
    retains_gradient: bool = False  # the program has asked for its `.grad`
    is_of_this_batch: bool = False  # a leak that has taken in a value whose backward is still to come
    used: tuple[Stack, ...] = ()  # the operations that used it for the failing backward, the earliest first
    first_used: tuple[Stack, ...] = ()  # those that used it for the earlier backward, which went through its graph
    freed_by: int = 0  # the index of that earlier backward
    was_run: bool = True  # a backward has gone through a part of its graph
    remade: bool = False  # the line that computed it has run again since
    recurrent: bool = False  # that line computed the new value from this one
    is_overwritten: bool = False  # with a number, in place, which keeps its graph
    is_looked_up: bool = False  # the operation that took it when it was new takes it again, as from a memo
    is_separable: bool = False  # it makes terms of the loss by itself, as in a sum of squares
    is_sampled: bool = False  # the loss picks rows from its store, and some leaf behind it learns in no other way
    leaves_of_its_terms: Sequence[str] = ()  # the leaves behind the failing loss's terms that contain it
    only_added: bool = False  # it is a term of the failing loss
    is_target: bool = False  # the failing loss measures how far something new is from it
    has_twin: bool = False  # the failing loss also computes the same thing anew
    is_used_anew: bool = False  # the loss goes through its new value too, but no weight depends on that way
    is_averaged: bool = False  # the failing loss scales it by another number than the earlier one did
    loses_a_path: bool = False  # as a constant, it would stop a gradient that the earlier loss passed on there
    fed_weights: bool = False  # it was a layer's input on the way to the earlier loss
    feeds_weights: bool = False  # it is a layer's input on the way to the failing loss
    # The diagnosis adds these.
    role: Role = Role.RECORD
    is_in_doubt: bool = False  # it may be meant as a constant, and only the author knows
    freed_at: Stack = ()
    same_call: bool = False  # that is the failing call, in an earlier iteration
    same_step: bool = False  # no optimizer has finished a step since

    @property
    def freed(self) -> tuple[Label, ...]:
        return label(self.freed_at if self.was_run else (), f"its graph is {'freed' if self.spent else 'kept'} here")

    @property
    def is_running(self) -> bool:
        """Whether the line that computes it also reads its previous value, as in `total = total + loss`."""
        reads = (access.stack[0] for access in self.accesses if access.role == "read")
        return any((read.path, read.line) == (made.path, made.line) for read in reads for made in self.made[:1])

    @property
    def is_a_statistic_in_use(self) -> bool:
        """Whether it is a running statistic that scales the very loss which has just updated it."""
        return self.pooled and self.recurrent and self.is_used_anew and not self.only_added


@dataclass(frozen=True)
class Batches:
    """How the data of the failing backward relates to that of the one before."""

    shuffled: bool
    overlap: bool  # the input begins with the values at which the last target ended
    drawn_apart: bool  # each comes from random draws of its own
    shape: list[int]  # of the input
    # Slices that begin where the last ones ended: their shape, the dimension, and whether one is another moved by 1.
    following: list[tuple[list[int], int, bool]]
    state: list[list[int]]  # the shapes of what each batch computes anew, and leaves to the next

    @property
    def _rows(self) -> set[int]:
        """What the batch size may be, by the state's shape. Its last dimension holds features."""
        return {size for shape in self.state for size in shape[:-1][:2]}

    @property
    def continue_each_other(self) -> bool:
        """Whether the batches are consecutive slices of one sequence, along another dimension than the batch's."""
        windows = (moved or shape[dim] not in self._rows for shape, dim, moved in self.following)
        return self.overlap or (any(self.state) and any(windows))

    @property
    def hold_other_rows(self) -> bool:
        """Whether the batches are consecutive slices along what is clearly the batch dimension."""
        others = {
            n for shape, dim, _ in self.following for axis, n in enumerate(shape[:-1][:2]) if axis != dim and n > 1
        }
        return bool(self._rows and self.following) and self._rows.isdisjoint(others) and not self.continue_each_other

    @property
    def are_drawn_apart(self) -> bool:
        """Whether each batch is a fresh random draw. Without a batch dimension, draws may be one stream."""
        return self.drawn_apart and len(self.shape) > 1

    def have_no_rows_in(self, state: OldTensor) -> bool:
        """Whether the state has no row for each example, as a table of prototypes has none."""
        is_a_layers_input = len(state.shape) == 1 and state.feeds_weights
        return len(self.shape) > 1 and set(state.shape[:-1][:2]).isdisjoint(self.shape[:2]) and not is_a_layers_input
