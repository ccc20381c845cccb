"""What the probe logs about gradients that never arrive: cuts in the graph, and parameters that nothing trains."""

from __future__ import annotations

from dataclasses import dataclass, field

from .events import Event, Fault
from .places import Stack
from .str_enum import StrEnum


class CutKind(StrEnum):
    """A step on a value's way out of the graph, or back into torch."""

    DETACH = "detach"  # or `.data`
    NO_GRAD = "no_grad"  # or inference mode
    NUMBER = "number"  # `.item()`, `float()` or `.tolist()`
    ARRAY = "array"  # a conversion to NumPy
    NUMPY_CALL = "NumPy call"  # on such an array
    COPY = "copy"  # a new tensor from data
    DEEPCOPY = "deepcopy"
    LEAF = "leaf"  # `requires_grad` is set on what has lost its graph
    DISCRETE = "discrete"  # an operation with no derivative, such as `argmax`


@dataclass(frozen=True)
class Cut:
    kind: CutKind
    stack: Stack  # only its innermost frame. For NO_GRAD, the statement or decorator that switches autograd off
    operation: str = ""  # torch's or NumPy's name. Empty for a constructor such as `torch.Tensor`, which no mode sees
    is_gathered: bool = False  # a copy of a list's items
    is_squeezed: bool = False  # a tensor of one element became a number, and lost its dimensions
    callers: Stack = ()  # a helper may cut a target in one call, and the prediction in another
    is_in_a_forward: bool = False  # the statement that switches autograd off
    outlasts_its_function: bool = False  # autograd stayed off after the function that switched it off had returned

    @property
    def is_explicit(self) -> bool:
        """Whether cutting the graph is all that it is for."""
        return self.kind in (CutKind.DETACH, CutKind.NO_GRAD)


@dataclass(frozen=True)
class CutPath:
    """One way by which values got from a graph to a loss, while no gradient can come back.

    A value that is older than the last gradient of its leaves is a record, and has no path.
    """

    cuts: tuple[Cut, ...]
    leaves: tuple[str, ...]  # the trained ones behind it
    first_operation: Stack  # whose result had no graph
    is_target: bool  # of a loss function, or an index
    is_on_both_sides: bool  # of a loss function or a difference
    layers: int  # that own those leaves
    is_in_eval_mode: bool  # one of them
    joins_the_loss: bool  # whose graph has some of those leaves too
    is_a_pass_of_its_own: bool  # it is computed from data, and shares no result with the loss's graph
    is_weight_decay: bool  # it is computed from the weights alone, and their optimizer decays them

    @property
    def is_explicit(self) -> bool:
        return any(cut.is_explicit for cut in self.cuts)

    @property
    def is_differentiable(self) -> bool:
        return all(cut.kind is not CutKind.DISCRETE for cut in self.cuts)


@dataclass(frozen=True)
class CutsBeforeLoss(Event):
    """The cut paths into one backward pass. Only a run that follows cuts logs it."""

    stack: Stack
    step: int
    returns: bool  # its gradients, as `autograd.grad` does
    has_graph: bool
    paths: tuple[CutPath, ...]
    terms: tuple[tuple[CutPath, ...], ...]  # those into each term of the loss that trains nothing
    exits: tuple[CutPath, ...]  # up to where values have left torch since the last pass, whether or not they came back


@dataclass(frozen=True)
class ReachedPastTheFault(Event):
    """The leaves that the passes of a run reached, when it went on past each loss that had no graph."""

    keys: list[str]


@dataclass(frozen=True)
class FollowingCrashed(Event):
    """So nothing is known of where the values go. A twin lacks some of what a real number or array has."""


@dataclass(frozen=True)
class CutSuspected(Event):
    """A term of a loss trains nothing, and it changes from step to step or is a leaf of its own."""


@dataclass(frozen=True)
class Unreached(Event):
    """The leaves that need a gradient and have had none so far, of the optimizers that have stepped."""

    keys: list[str]


class Untrained(StrEnum):
    IN_A_CONTAINER = "in a container"  # a plain list or dict hides it from `parameters()`
    NOT_A_LEAF = "not a leaf"  # the program holds only a tensor that is computed from it
    AFTER_THE_OPTIMIZER = "after the optimizer"  # it was made when the optimizer had taken its module's parameters


@dataclass(frozen=True)
class UntrainedParameters(Event):
    cause: Untrained
    stack: Stack  # where the container is assigned, the tensor is computed or the parameter is registered
    name: str  # of the attribute
    keys: tuple[str, ...]
    container: str = ""  # torch's class that would register them, or "Parameter". Empty if none fits
    optimizer: Stack = ()  # where it was built
    groups: tuple[int, ...] = ()  # of that, which held the parameters that these replace


@dataclass(frozen=True)
class Raised(Event):
    """An error that a program may well catch. It is the run's fault only if the program ends with it."""

    fault: Fault
    # Those that hold the tensor: as a "tensor", "list" or "dict", or as a module under a path such as ".neck.output".
    variables: dict[str, str] = field(default_factory=dict)
    attribute: str = ""  # of a module, that holds it
    owners: tuple[str, ...] = ()  # that module's classes
    keys: tuple[str, ...] = ()  # the parameters that DistributedDataParallel waits for
    untrained: tuple[UntrainedParameters, ...] = ()  # that an optimizer lacks or refuses


@dataclass(frozen=True)
class InferenceTensor(Event):
    """Where the inference tensor comes from that an operation has refused. Only a run that follows cuts logs it."""

    region: Stack  # the statement or decorator that enters inference mode
    made: Stack


@dataclass(frozen=True)
class ParametersUsed(Event):
    """Those that an operation has computed with. Only a run that follows cuts logs it."""

    keys: list[str]


@dataclass(frozen=True)
class OpaqueBackward(Event):
    """The graph has a custom function, whose gradient need not be the true derivative."""
