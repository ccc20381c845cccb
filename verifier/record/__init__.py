"""What a run records about a fault. It is plain data, and all that the rules know of the verifier."""

from verifier.record.faults import (
    Coverage,
    GrowingGraph,
    HarmfulWrite,
    InertDerivative,
    Observation,
    OldGraph,
    Save,
    SecondBackward,
)
from verifier.record.places import Label, Place, Stack, label, position, where
from verifier.record.tensors import Carrier, Role, Route, Step, Value

__all__ = ["Carrier", "Coverage", "GrowingGraph", "HarmfulWrite", "InertDerivative", "Label", "Observation"]
__all__ += ["OldGraph", "Place", "Role", "Route", "Save", "SecondBackward", "Stack", "Step", "Value", "label"]
__all__ += ["position", "where"]
