"""Tells a fault inside an installed package from one that only passes through it."""

from itertools import takewhile

from codemods.observations import GrowingGraph, HarmfulWrite, InertDerivative, Observation, SecondBackward, Stack


def package_at_fault(seen: Observation) -> str:
    """The one that makes the write or the derivative, or whose layer keeps the old value. Empty for the user's code."""
    if isinstance(seen, HarmfulWrite):
        return _called(seen.written)
    if isinstance(seen, SecondBackward | InertDerivative) and seen.graphless:
        return _called(seen.graphless[0])
    for carrier in seen.carriers if isinstance(seen, SecondBackward | GrowingGraph) else ():
        layers = (step for holder in carrier.holders for step in holder.route if step.form == "network")
        if (package := _called(carrier.made)) in {name.split(".")[0] for layer in layers for name in layer.classes}:
            return package
    return ""


def _called(stack: Stack) -> str:
    """The package that the user's code called, and not one that this uses in turn."""
    inside = [place.package for place in takewhile(lambda place: place.package, stack)]
    return inside[-1] if inside else ""
