"""Arithmetic on sketches. A sketch is a tensor's norm and a few linear projections; None counts as zero."""

import itertools
import math
from collections.abc import Sequence

from verifier.probe.schema.events import Sketch


def size(sketch: Sketch) -> float:
    return sketch[0] if sketch and math.isfinite(sketch[0]) else 0.0


def total(sketches: Sequence[Sketch]) -> Sketch:
    return [sum(column) for column in zip(*filter(None, sketches), strict=True)]


def gap(first: Sketch, second: Sketch, scale: float = 0.0) -> float:
    """An estimate of the distance between the two tensors, as a share of the larger one or of `scale`."""
    first, second = first or [0.0], second or [0.0]
    if not all(map(math.isfinite, first + second)):  # a loss scaler overflows on purpose, in both runs alike
        return 0.0 if math.isfinite(first[0]) == math.isfinite(second[0]) else math.inf
    differences = [a - b for a, b in itertools.zip_longest(first[1:], second[1:], fillvalue=0.0)]
    distance = math.hypot(*differences) / math.sqrt(len(differences) or 1)
    return distance and distance / max(first[0], second[0], scale)


def is_finite(sketch: Sketch) -> bool:
    return all(map(math.isfinite, sketch or ()))
