"""What a run records about a fault. It is plain data, and all that the rules know of the verifier."""

from verifier.record.faults import (
    GrowingGraph,
    HarmfulWrite,
    InertDerivative,
    LineCoverage,
    Observation,
    OldGraph,
    Save,
    SecondBackward,
)
from verifier.record.places import Label, Place, Stack, label, position, where
from verifier.record.tensors import OldTensor, OldValue, Role, Route, RouteStep

__all__ = ["GrowingGraph", "HarmfulWrite", "InertDerivative", "Label", "LineCoverage", "Observation", "OldTensor"]
__all__ += ["OldGraph", "OldValue", "Place", "Role", "Route", "RouteStep", "Save", "SecondBackward", "Stack", "label"]
__all__ += ["position", "where"]
