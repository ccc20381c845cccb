"""What the source shows about a value, and about the saved tensors at one point of a function."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from codemods.analysis.layers import Layers
from codemods.analysis.project import Routine
from codemods.source import Place

# Besides these two, a graph can come from a parameter of `self`, which goes by its name.
FROM_LAYER, FROM_ARGUMENT = "<layer>", "<argument>"


@dataclass(frozen=True)
class Argument:
    """The memory of whatever the caller passed."""

    name: str


@dataclass(frozen=True)
class Attribute:
    """The memory of an attribute of `self`."""

    name: str


@dataclass(frozen=True)
class Value:
    memory: frozenset[object] = frozenset()  # equal members mean that two values may share storage
    graph: frozenset[str] = frozenset()  # where a graph behind it may come from
    is_tensor: bool = False
    is_number: bool = False
    guarded_by: Place | None = None  # the `chunk`, or relative, that made this view
    layers: Layers = ()
    items: tuple["Value", ...] = ()  # of a tuple

    @property
    def learned(self) -> bool:
        return bool(self.graph - {FROM_ARGUMENT})

    @property
    def is_own(self) -> bool:
        """Whether the function made the tensor itself."""
        return bool(self.memory) and not any(isinstance(part, Argument | Attribute) for part in self.memory)

    def either(self, other: "Value") -> "Value":
        if self == other:
            return self
        return Value(
            self.memory | other.memory,
            self.graph | other.graph,
            self.is_tensor or other.is_tensor,
            self.is_number and other.is_number,
            self.guarded_by if other.guarded_by else None,
            self.layers or other.layers,
        )


def graph_of(values: Iterable[Value]) -> frozenset[str]:
    return frozenset().union(*(value.graph for value in values))


def new_tensor(graph: frozenset[str] = frozenset()) -> Value:
    return Value(frozenset([object()]), graph, is_tensor=True)


@dataclass(frozen=True)
class Save:
    place: Place
    certain: bool  # otherwise it takes an argument that has a graph, or a layer that saves its input
    result: frozenset[object] = frozenset()  # what a layer whose source is out of sight returned
    on_every_path: bool = True


@dataclass(frozen=True)
class Write:
    """An augmented assignment while gradients are on."""

    routine: Routine
    statement: ast.AugAssign
    target: Value
    operand: Value
    aliases: tuple[str, ...]  # other variables that may hold the same tensor
    save: Save | None


@dataclass
class State:
    variables: dict[str, Value] = field(default_factory=dict)
    saved: dict[object, Save] = field(default_factory=dict)

    def copy(self) -> "State":
        return replace(self, variables=dict(self.variables), saved=dict(self.saved))

    def absorb(self, other: "State") -> None:
        """Joins the state at the end of another branch."""
        for name, value in other.variables.items():
            self.variables[name] = self.variables.get(name, value).either(value)
        self.saved = other.saved | self.saved

    def save_of(self, value: Value) -> Save | None:
        saves = [self.saved[part] for part in value.memory if part in self.saved]
        if not saves:
            return None
        save = max(saves, key=lambda save: (save.certain, save.place.line))
        on_every_path = all(part in self.saved or isinstance(part, Attribute) for part in value.memory)
        return replace(save, on_every_path=save.on_every_path and on_every_path)


@dataclass
class Flow:
    """What following one function found."""

    values: dict[ast.expr, Value] = field(default_factory=dict)
    writes: list[Write] = field(default_factory=list)  # its callees' writes to its tensors too
    returned: Value | None = None
    saved: dict[object, Save] = field(default_factory=dict)  # when it returns
