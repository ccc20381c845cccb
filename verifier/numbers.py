"""Compares the numbers of two runs, backward by backward."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from verifier.trace import Backward, Sketch, Trace

ROUNDING_UNITS = 4


@dataclass(frozen=True)
class Comparison:
    compared: int  # backward passes
    difference: str = ""


def _distance(first: list[float], second: list[float]) -> float:
    """An estimate of the Euclidean distance between the two tensors."""
    if not all(map(math.isfinite, first + second)):  # a loss scaler overflows on purpose, in both runs alike
        return 0.0 if math.isfinite(first[0]) == math.isfinite(second[0]) else math.inf
    return math.dist(first[1:], second[1:]) / math.sqrt(len(first) - 1)


def _gap(first: Sketch, second: Sketch, scale: float = 0.0) -> float:
    if first is None or second is None:
        return 0.0 if first is second else math.inf
    distance = _distance(first, second)
    return distance if distance in (0.0, math.inf) else distance / max(first[0], second[0], scale)


def _gaps(want: Backward, got: Backward, trace: Trace, ignored: Collection[str]) -> Iterator[tuple[str, float]]:
    if want.random != got.random:
        yield "the state of the random generators", math.inf
    if len(want.losses) != len(got.losses):
        yield "the number of losses", math.inf
    for first, second in zip(want.losses, got.losses, strict=False):
        yield "the loss", _gap(first, second)
    keys = [key for key in want.gradients | got.gradients if key not in ignored]
    # Some gradients are zero but for rounding, such as a bias before a norm: judge each against the whole.
    norms = [sketch[0] for key in keys if (sketch := want.gradients.get(key))]
    whole = math.hypot(*filter(math.isfinite, norms))
    for key in keys:
        gap = _gap(want.gradients.get(key), got.gradients.get(key), whole)
        yield f"the gradient of `{trace.name(key)}`", gap
    for name in sorted(want.buffers.keys() & got.buffers.keys()):
        yield f"the buffer `{name}`", _gap(want.buffers[name], got.buffers[name])


def compare(reference: Trace, other: Trace, at_least: int, ignored: Collection[str] = ()) -> Comparison:
    """Compares the passes that both runs finished.

    Once rounding has made the weights differ, training magnifies the difference. So later steps are judged
    loosely, and only until `at_least` passes have been compared.
    """
    compared, drifted_in = 0, math.inf
    for want, got in zip(reference.finished, other.finished, strict=False):
        drifted = want.step > drifted_in
        if drifted and compared >= at_least:
            break
        unit = max(want.rounding, got.rounding)
        for what, gap in _gaps(want, got, reference, ignored):
            if gap > ROUNDING_UNITS * (math.sqrt(unit) if drifted else unit):
                size = f" by {gap:.0e} of its size" if math.isfinite(gap) else ""
                return Comparison(compared, f"{what} differs{size} in step {want.step}")
            if gap:
                drifted_in = min(drifted_in, want.step)
        compared += 1
    return Comparison(compared)
