"""What a run showed about the tensors that hold an old graph."""

from collections.abc import Sequence
from dataclasses import dataclass

from verifier.frames import Frame, Stack


@dataclass(frozen=True)
class Step:
    """One step of the way from a variable to a tensor, and the value that it leads to."""

    how: str  # "variable", "attribute", "item", "layer" in one of torch's containers, or "captured" by a function
    key: str | int | None
    form: str  # "tensor", "tuple", "record", "list", "deque", "dict", "frozen", "network" or "object"
    classes: list[str]  # the value's own and its bases, without torch's
    fields: list[str]  # of a named tuple or a dataclass, in their order
    length: int
    uniform: bool  # its members are all of one form


@dataclass(frozen=True)
class Holder:
    frame: Frame  # whose variable the way starts from
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Access:
    """An expression of the program held the tensor."""

    role: str  # "read", "stored" or "returned"
    stack: Stack  # the expression, and the calls that led to it
    inside: tuple[Step, ...]  # from the expression's value on to the tensor


@dataclass(frozen=True)
class Value:
    """The old tensors of a failing graph that one place has computed."""

    made: Stack
    accesses: tuple[Access, ...]
    leaves: list[str]
    is_outdated: bool  # a leaf behind it has changed since


@dataclass(frozen=True)
class Carrier:
    """The tensors from one place that hold an old graph. Those of a leak lack the fields from `used` on."""

    made: Stack
    holders: tuple[Holder, ...]
    accesses: tuple[Access, ...]  # the earliest first
    shape: list[int]
    leaves: list[str]
    spent: bool  # a backward has freed what its graph saved
    copies_weights: bool
    pooled: bool  # it is a statistic over examples, or a collection of them
    retains_gradient: bool  # the program has asked for its `.grad`
    is_of_this_batch: bool = False  # a leak that has taken in a value whose backward is still to come
    used: tuple[Stack, ...] = ()  # for the failing backward, the earliest first
    first_used: tuple[Stack, ...] = ()  # for the one before
    freed_by: int = 0
    was_run: bool = True  # a backward has gone through a part of its graph
    remade: bool = False  # its place has run again since
    recurrent: bool = False  # and computed the new value from this one
    is_overwritten: bool = False  # with a number, in place, which keeps its graph
    is_looked_up: bool = False  # the operation that took it when it was new takes it again, as from a memo
    is_separable: bool = False  # it makes terms of the loss by itself, as in a sum of squares
    is_sampled: bool = False  # the loss picks rows from its store, and some leaf behind it learns in no other way
    leaves_of_its_terms: Sequence[str] = ()  # of the failing loss
    only_added: bool = False  # it is a term of the failing loss
    is_target: bool = False  # that loss measures how far something new is from it
    has_twin: bool = False  # that loss also computes the same thing anew
    is_used_anew: bool = False  # the loss goes through its new value too, but no weight depends on that way
    is_averaged: bool = False  # that loss scales it by another number than the earlier one did
    loses_a_path: bool = False  # as a constant, it would stop a gradient that the earlier loss passed on there
    fed_weights: bool = False  # it was a layer's input on the way to the earlier loss
    feeds_weights: bool = False  # and to the failing one

    @property
    def is_a_statistic_in_use(self) -> bool:
        """As a running mean that scales the loss which has just updated it."""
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

    def continue_each_other(self, state: Sequence[Carrier]) -> bool:
        """Slices along the batch dimension follow each other too, but the state has a row for each of theirs."""
        rows, has_shape = _rows(state), any(carrier.shape for carrier in state)
        return self.overlap or any(
            has_shape and (moved or shape[dim] not in rows) for shape, dim, moved in self.following
        )

    def hold_other_rows(self, state: Sequence[Carrier]) -> bool:
        """Unless the batch dimension may as well be another one."""
        rows = _rows(state)
        others = {
            n for shape, dim, _ in self.following for axis, n in enumerate(shape[:-1][:2]) if axis != dim and n > 1
        }
        return bool(rows and self.following) and rows.isdisjoint(others) and not self.continue_each_other(state)


def _rows(state: Sequence[Carrier]) -> set[int]:
    """What the batch size may be, by the state's shape. Its last dimension holds features."""
    return {size for carrier in state for size in carrier.shape[:-1][:2]}


@dataclass(frozen=True)
class Reuse:
    carriers: tuple[Carrier, ...]  # where the two graphs fork
    handed: tuple[Carrier, ...]  # the values as they stood at the earlier backward
    operands: tuple[Carrier, ...]  # those, and the values whose weights have changed before any backward
    start: Stack  # where the first node since the earlier backward was built
    freed_nodes: int
    values: tuple[Value, ...]  # the earliest first
    fresh_leaves: list[str]
    batches: Batches

    @property
    def state(self) -> list[Carrier]:
        """What each batch computes anew, and leaves to the next."""
        return [carrier for carrier in self.handed or self.carriers if carrier.remade]
