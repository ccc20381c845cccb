"""Arithmetic on sketches. A sketch is a tensor's norm and a few linear projections; None counts as zero."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from .events import Sketch


def size(sketch: Sketch) -> float:
    return sketch[0] if sketch and math.isfinite(sketch[0]) else 0.0


def total(sketches: Sequence[Sketch]) -> Sketch:
    return [sum(column) for column in zip(*filter(None, sketches))]


def distance(first: Sketch, second: Sketch) -> float:
    """An estimate. Two overflows are no distance apart, and no evidence either: `is_finite` tells them."""
    first, second = first or [0.0], second or [0.0]
    if not (is_finite(first) and is_finite(second)):
        return 0.0 if is_finite(first) == is_finite(second) else math.inf
    differences = [a - b for a, b in itertools.zip_longest(first[1:], second[1:], fillvalue=0.0)]
    return math.hypot(*differences) / math.sqrt(len(differences) or 1)


def share(distance: float, scale: float) -> float:
    return distance and (distance / scale if scale else math.inf)


def gap(first: Sketch, second: Sketch, scale: float = 0.0) -> float:
    """The distance between the two tensors, as a share of the larger one or of `scale`."""
    return share(distance(first, second), max(size(first), size(second), scale))


def is_finite(sketch: Sketch) -> bool:
    return all(map(math.isfinite, sketch or ()))
