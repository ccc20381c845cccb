"""Compares a run with a reference, update by update, to the end of the shorter one.

A patch may merge, split, swap or drop backward passes, so the runs are aligned by each weight's updates.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from verifier.probe.schema.events import Backward, Sketch, Update
from verifier.probe.schema.sketches import distance, gap, is_finite, share, size, total
from verifier.trace import Run, Trace

ROUNDING_UNITS = 4
FLOAT32_UNIT = 2.0**-23
NOISE_MARGIN = 4  # times the largest gap between two runs of the reference
COARSEST = 1 / 8  # a comparison that allows more than this means nothing
# The runs are stopped at slightly different points. So in their last few updates, one may do what the other has not.
SLACK, SLACK_IF_REORDERED = 1, 3

Distances = dict[tuple[str, str], float]  # the largest of each leaf's "gradient" and "update"


@dataclass(frozen=True)
class Side:
    """One process of one of the two runs."""

    run: Run
    process: Trace  # or the same process in another run

    @cached_property
    def trace(self) -> Trace:
        return self.run.same_process(self.process)

    @cached_property
    def has_ended(self) -> bool:
        return self.run.has_ended(self.trace)


@dataclass(frozen=True)
class Difference:
    text: str
    after: float  # the number of backward passes that the reference had made by then
    gap: float = math.inf  # if it is one of numbers
    is_small: bool = False  # beside the other weights, so it may be rounding


@dataclass
class Comparison:
    difference: Difference | None = None
    drift: float = math.inf  # the number of backward passes after which the weights differ by rounding
    unit: float = 0.0  # of the narrowest dtype in the graphs
    noise: float = 0.0  # the largest gap between two runs of the reference
    distances: Distances = field(default_factory=dict)
    largest: float = 0.0  # of the gaps that may be noise
    equal: set[int] = field(default_factory=set)  # the other run's steps whose updates were equal and finite
    is_reordered: bool = False
    # For each run, a number of backward passes. What it logged up to there must be in the other run too.
    due: tuple[float, float] = (0, 0)
    end: float = math.inf  # the number of the reference's backward passes after which nothing is compared

    @property
    def tolerance(self) -> float:
        """The largest relative gap that passes."""
        return min(COARSEST, max(ROUNDING_UNITS * self.unit, NOISE_MARGIN * self.noise))

    @property
    def has_drifted(self) -> bool:
        """Whether the difference may only be the effect of an earlier rounding error, which training magnifies."""
        return bool(self.difference and self.drift <= self.difference.after + 1 and math.isfinite(self.drift))


@dataclass(frozen=True)
class Allowance:
    """What may differ, beyond rounding."""

    noise: float = 0.0  # the largest gap between two runs of the reference
    updates: float | None = 0.0  # the share of its change by which a weight may differ; None for that of gradients
    rounded: Distances | None = field(default_factory=dict)  # by a run that rounds otherwise; None judges no small ones


def compare(reference: Side, other: Side, allowance: Allowance | None = None) -> Comparison:
    comparer = _Comparer(reference, other, allowance or Allowance())
    kinds = comparer.lags(), comparer.updates(), comparer.unmatched(), comparer.losses()
    comparer.result.difference = min(
        filter(None, [next(found, None) for found in kinds][::-1]),
        key=lambda difference: difference.after,
        default=None,
    )
    return comparer.result


Updates = dict[int, dict[str, Update]]  # by the number of passes before them
Pairs = dict[str, tuple[Update, int, Update]]  # by leaf: the reference's update, and the other's position and update


@dataclass(frozen=True)
class Measured:
    """A leaf's gradient or change, in two runs."""

    distance: float
    size: float
    rounded: float  # the size of the numbers whose rounding it is subject to
    is_lost: bool = False  # it is zero in the other run


def in_words(gap: float) -> str:
    return f"{gap:.1%}" if gap >= 1e-3 else f"{gap:.0e}"


def _step(trace: Trace, after: int) -> int:
    return trace.backwards[min(after, len(trace.backwards)) - 1].step if trace.backwards else 1


def _last_gradients(trace: Trace) -> Updates:
    """For a program that updates nothing: each gradient as it is before it is cleared."""
    found: Updates = {}
    for after, backward in enumerate(trace.finished, 1):
        following = trace.backwards[after].pending if after < len(trace.backwards) else {}
        if last := {key: Update(g, None) for key, g in backward.gradients.items() if following.get(key) != g}:
            found[after] = last
    return found


class _Comparer:
    def __init__(self, reference: Side, other: Side, allowance: Allowance) -> None:
        self.sides, self.rounded = (reference, other), allowance.rounded
        self.reference, self.other = reference.trace, other.trace
        unit = max((backward.rounding for side in self.sides for backward in side.trace.backwards), default=0)
        self.result = Comparison(unit=unit, noise=allowance.noise)
        self.update_tolerance = self.result.tolerance if allowance.updates is None else allowance.updates
        # A moving average of other weights is no sign of training.
        self.has_updates = any(
            update.gradient or side.trace.learns(key)
            for side in self.sides
            for updates in self._counted(side.trace.updates).values()
            for key, update in updates.items()
        )
        wanted, got = self.timelines = [
            self._counted(side.trace.updates) if self.has_updates else _last_gradients(side.trace)
            for side in self.sides
        ]
        self.series = _by_weight(wanted), _by_weight(got)
        self.pairs: defaultdict[int, Pairs] = defaultdict(dict)
        for key, ours in self.series[0].items():
            for (after, want), (position, have) in zip(ours, self.series[1].get(key, ()), strict=False):
                self.pairs[after][key] = want, position, have
        ranks = [{after: rank for rank, after in enumerate(timeline)} for timeline in self.timelines]
        matched = ((after, position) for after, pairs in self.pairs.items() for _, position, _ in pairs.values())
        self.result.is_reordered = any(ranks[0][after] != ranks[1][position] for after, position in matched)
        theirs = sorted({position for pairs in self.pairs.values() for _, position, _ in pairs.values()})
        self.result.due = self._due(sorted(self.pairs), other), self._due(theirs, reference)

    def _counted(self, updates: Updates) -> Updates:
        def counts(key: str) -> bool:
            return any(key in side.trace.leaves and side.trace.leaves[key].counts for side in self.sides)

        kept = (
            (after, {key: u for key, u in found.items() if counts(key)}) for after, found in sorted(updates.items())
        )
        return {after: found for after, found in kept if found}

    def _due(self, matched: list[int], other: Side) -> float:
        slack = SLACK_IF_REORDERED if self.result.is_reordered else SLACK
        return math.inf if other.has_ended else matched[-1 - slack] if len(matched) > slack else 0

    def _differs(self, what: str, shown: float, after: int, apart: float) -> Difference:
        amount = f" by {in_words(shown)}{' of its size' * (shown < 1e-3)}" if math.isfinite(shown) else ""
        return Difference(f"{what} differs{amount} in step {_step(self.reference, after)}", after, apart)

    def _unequal(self, part: str, after: int, measured: dict[str, Measured], tolerance: float) -> Iterator[Difference]:
        """Judges each tensor against an average one of as many elements, and then against its own size.

        Some gradients are zero but for rounding, such as that of a bias before a norm. They fail the second test, so
        that allows for what a run with other rounding has shown of each.
        """
        elements = {key: leaf.elements if (leaf := self.reference.leaves.get(key)) else 1 for key in measured}
        average = math.hypot(*(one.size for one in measured.values())) / math.sqrt(sum(elements.values()) or 1)
        small = []
        for key, one in measured.items():
            self.result.distances[part, key] = max(self.result.distances.get((part, key), 0), one.distance)
            apart, own = (share(one.distance, max(one.size, floor)) for floor in (average * elements[key] ** 0.5, 0))
            if self._exceeds_rounding(one.distance, one.rounded, apart) and own > tolerance:
                name = self.reference.name(key)
                found = self._differs(f"the {part} of `{name}`", own, after, apart)
                if one.is_lost:
                    found = replace(found, text=f"`{name}` gets no gradient in step {_step(self.reference, after)}")
                if apart > tolerance:
                    yield found
                elif self.rounded is not None and one.distance > NOISE_MARGIN * self.rounded.get((part, key), 0):
                    small.append(replace(found, is_small=True))
        if any(one.distance for one in measured.values()):
            self.result.drift = min(self.result.drift, after)
        yield from small

    def _exceeds_rounding(self, distance: float, scale: float, apart: float) -> bool:
        """Also notes the gap as noise if it comes near, since in another run it may then exceed it."""
        rounding = ROUNDING_UNITS * min(self.result.unit, FLOAT32_UNIT) * scale
        if distance > rounding / NOISE_MARGIN:
            self.result.largest = max(self.result.largest, apart)
        return distance > rounding

    def _gradients(self, pairs: Pairs) -> dict[str, Measured]:
        learning = {key: (want.gradient, got) for key, (want, _, got) in pairs.items() if self._learns(key)}
        whole = math.hypot(*(size(want) for want, _ in learning.values()))
        return {
            key: Measured(
                max(distance(want, got.gradient), got.gradient_distance),
                max(size(want), size(got.gradient)),
                whole,
                is_lost=got.gradient is not None and not any(got.gradient),
            )
            for key, (want, got) in learning.items()
        }

    def _weights(self, after: int, pairs: Pairs) -> dict[str, Measured]:
        return {
            key: Measured(
                max(distance(want.value, got.value), got.value_distance), max(want.change, got.change), size(want.value)
            )
            for key, (want, position, got) in pairs.items()
            if not self._is_cut_short(after, position)
        }

    def updates(self) -> Iterator[Difference]:
        result = self.result
        for after, pairs in sorted(self.pairs.items()):
            yield from self._unequal("gradient", after, self._gradients(pairs), result.tolerance)
            yield from self._unequal("update", after, self._weights(after, pairs), self.update_tolerance)
            numbers = [sketch for want, _, _ in pairs.values() for sketch in (want.gradient, want.value)]
            if any(numbers) and all(map(is_finite, numbers)):
                position = max(position for _, position, _ in pairs.values())
                # The probe counts no steps where only a loose tensor is updated beside a network, or nothing is.
                result.equal.add(_step(self.other, position) if self.other.steps else position)

    def _learns(self, key: str) -> bool:
        return not self.has_updates or self.reference.learns(key) or self.other.learns(key)

    def _is_cut_short(self, after: int, position: int) -> bool:
        """A failure may come between two writes that the other run has as one update."""
        lasts = zip((self.reference, self.other), (after, position), strict=True)
        return any(trace.failure and count >= len(trace.finished) for trace, count in lasts)

    def unmatched(self) -> Iterator[Difference]:
        wanted, got = self.series
        lost = [(ours[len(got.get(key, ())) :], key) for key, ours in wanted.items()]
        for after, key in sorted((rest[0][0], key) for rest, key in lost if rest and rest[0][0] < self.result.due[0]):
            reached = any(key in backward.reached for backward in self.other.finished[max(0, after - 1) :])
            lack = (
                "is not updated"
                if reached or after > len(self.other.finished) or not self._learns(key)
                else "gets no gradient"
            )
            yield Difference(f"`{self.reference.name(key)}` {lack} in step {_step(self.reference, after)}", after)
        added = [(theirs[len(wanted.get(key, ())) :], key) for key, theirs in got.items()]
        for rest, key in ((rest, key) for rest, key in added if rest and rest[0][0] < self.result.due[1]):
            if len(rest) == 1 and self._ends_on_a_gradient(key):
                self.result.end = len(self.reference.finished)
            elif self.has_updates:
                step = _step(self.other, rest[0][0])
                yield Difference(
                    f"`{self.other.name(key)}` is updated once more than before by step {step}", rest[0][0]
                )

    def _ends_on_a_gradient(self, key: str) -> bool:
        """Where the step comes before the backward, the original never uses its last gradient."""
        steps, passes = self.reference.optimizer_steps, self.reference.finished
        is_early = bool(steps and passes) and steps[0].after == 0 and steps[-1].after < len(passes)
        return is_early and self.sides[0].has_ended and key in passes[-1].reached

    def lags(self) -> Iterator[Difference]:
        """A moving average that is taken before the optimizer's step has all the right values, each one step late.

        Its first write changes nothing. So its first update comes no sooner than the second of the weight it follows.
        """
        wanted, got = self.series
        both = {key: [(a, b) for (a, _), (b, _) in zip(wanted[key], got.get(key, ()), strict=False)] for key in wanted}
        firsts = {times[0]: key for key, times in both.items() if times and not self._learns(key)}
        seconds = {times[1] for key, times in both.items() if len(times) > 1 and self._learns(key)}
        for ((after, position), key), second in itertools.product(firsts.items(), seconds):
            if (after < second[0]) != (position < second[1]):
                when = "late" if after < second[0] else "early"
                yield Difference(f"`{self.reference.name(key)}` follows the trained weights one step too {when}", after)

    def losses(self) -> Iterator[Difference]:
        """Compares the losses, summed between updates. If the runs' passes differ, only gradients are compared."""
        spans = (
            _between_updates(side.trace, list(timeline))
            for side, timeline in zip(self.sides, self.timelines, strict=True)
        )
        largest = 0.0  # a later loss may be near zero, and is judged against this
        for (after, wanted), (_, got) in zip(*spans, strict=False) if not self.result.is_reordered else ():
            ours, theirs = _loss(wanted), _loss(got)
            largest = max(largest, size(ours))
            apart = gap(ours, theirs, largest) if len(wanted) == len(got) else 0
            if self._exceeds_rounding(apart, 1, apart) and apart > self.result.tolerance:
                yield self._differs("the loss", apart, after, apart)


def _by_weight(timeline: Updates) -> dict[str, list[tuple[int, Update]]]:
    series: dict[str, list[tuple[int, Update]]] = {}
    for after, updates in timeline.items():
        for key, update in updates.items():
            series.setdefault(key, []).append((after, update))
    return series


def _between_updates(trace: Trace, times: list[int]) -> Iterator[tuple[int, list[Backward]]]:
    for start, stop in zip([0, *times], times, strict=False):
        yield stop, [backward for backward in trace.backwards[start:stop] if backward.losses and not backward.returns]


def _loss(backwards: list[Backward]) -> Sketch:
    return total([loss for backward in backwards for loss in backward.losses])
