"""A fault that a run has shown, as the rules are told of it."""

from dataclasses import dataclass
from itertools import takewhile

from verifier.probe.schema.old_tensors import Batches, OldTensor, OldValue, Role
from verifier.probe.schema.places import Label, LineCoverage, Stack, label


@dataclass(frozen=True)
class Observation:
    error: str
    step: int
    failed: Stack  # the backward, or the operation that raised
    in_backward: bool
    coverage: LineCoverage

    @property
    def needed(self) -> tuple[Label, ...]:
        return label(self.failed, f"{'needed' if self.in_backward else 'fails'} here, in step {self.step}")

    @property
    def package(self) -> str:
        """The installed package that is at fault. Empty if the fault only passes through packages."""
        return ""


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
    in_a_container: bool  # such as `Sequential`, so the line that calls it has no name for the tensor
    read_by_a_caller: Stack  # if it goes to an argument from which the function computes another result
    is_an_update: bool  # of a leaf that has got its gradient, or the initialisation of a parameter
    is_made_once: bool  # to a leaf, and in no later step

    @property
    def saved(self) -> tuple[Label, ...]:
        return label(self.saves[0].stack if self.saves else (), "saved here")

    @property
    def package(self) -> str:
        return _called(self.written)


@dataclass(frozen=True)
class InertDerivative(Observation):
    """A result of `autograd.grad` enters a loss without a graph. torch raises if that frees or leaves no other."""

    graphless: tuple[Stack, ...]

    @property
    def package(self) -> str:
        return _called(self.graphless[0])


@dataclass(frozen=True)
class OldGraph(Observation):
    old_tensors: tuple[OldTensor, ...]

    def of(self, *roles: Role) -> list[OldTensor]:
        return [old_tensor for old_tensor in self.old_tensors if old_tensor.role in roles]

    @property
    def package(self) -> str:
        for old_tensor in self.old_tensors:
            layers = (step for holder in old_tensor.holders for step in holder.route if step.form == "network")
            if (package := _called(old_tensor.made)) in {
                name.split(".")[0] for step in layers for name in step.classes
            }:
                return package
        return ""


@dataclass(frozen=True)
class GrowingGraph(OldGraph):
    """It raises nothing. `failed` is where the newest node that outlives its step is built."""


@dataclass(frozen=True)
class SecondBackward(OldGraph):
    """A backward through a graph that is freed or out of date. Its `old_tensors` are the old operands of that graph."""

    forks: tuple[OldTensor, ...]  # where that graph parts from the earlier one
    values: tuple[OldValue, ...]  # all that is behind the old tensors, with them
    outdated_from: Stack
    previous: Stack  # the backward before this one
    optimizers: tuple[Stack, ...]  # where each was given parameters
    updates_before: tuple[Stack, ...]  # since that backward
    updates_after: tuple[Stack, ...]  # before the next
    contested: tuple[str, ...]  # the outdated parameters that another optimizer is about to update too
    batches: Batches
    sound: bool  # with the graph kept, it would give the gradients that the program asks for
    is_one_sequence: bool  # each time step has a backward, and the state starts afresh after the update
    counts_twice: bool  # the earlier loss is a term of this one, and its gradient is still there
    first_is_unused: bool  # all gradients of the earlier backward are thrown away
    networks_alternate: bool  # the first loss leaked into a network whose own loss uses the first one's, updated

    def story(self, old_tensor: OldTensor) -> tuple[Label, ...]:
        return (
            *old_tensor.freed,
            *label(old_tensor.used[0] if old_tensor.used else (), "used again here"),
            *self.needed,
        )


def _called(stack: Stack) -> str:
    """The package that the user's code called, and not one that this uses in turn."""
    inside = [place.package for place in takewhile(lambda place: place.package, stack)]
    return inside[-1] if inside else ""
