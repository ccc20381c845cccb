"""Compares the numbers of two runs: losses pass by pass, gradients and weights update by update."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from verifier.gradients import trained_by
from verifier.sketches import gap, size, total
from verifier.trace import Backward, Sketch, Trace, Update

ROUNDING_UNITS = 4
# Once rounding has made the weights differ, training magnifies the difference.
STEPS_AFTER_DRIFT = 2


@dataclass(frozen=True)
class Difference:
    text: str
    backward: int  # the last pass of the reference that has a part in it
    after_drift: bool


@dataclass
class Comparison:
    # For each pass of the reference that was compared, the other run's last pass with a share in its loss.
    partners: dict[int, int] = field(default_factory=dict)
    difference: Difference | None = None
    drift: float = math.inf  # from this pass on, the weights differ by rounding
    gaps: dict[int, float] = field(default_factory=dict)  # the largest of each step
    largest_loss: float = 0.0  # a later one may be near zero, and is judged against this


class _Differs(Exception):
    pass


def compare(
    reference: Trace,
    other: Trace,
    until: int | None = None,
    at_least: int = 0,
    noise: Mapping[int, float] | None = None,
    with_state: bool = True,
) -> Comparison:
    """Compares the reference's passes before `until`; after a drift, only up to a little past pass `at_least`."""
    comparer = _Comparer(reference, other, noise or {}, with_state)
    try:
        comparer.run(len(reference.finished) if until is None else until, at_least)
    except _Differs as found:
        comparer.result.difference = Difference(str(found), comparer.index, comparer.drifted)
    return comparer.result


def _loss(backwards: Sequence[Backward]) -> Sketch:
    return total([loss for backward in backwards for loss in backward.losses])


class _Comparer:
    def __init__(self, reference: Trace, other: Trace, noise: Mapping[int, float], with_state: bool) -> None:
        self.reference, self.other, self.noise, self.with_state = reference, other, noise, with_state
        self.result = Comparison()
        self.index, self.step, self.unit, self.exact = 0, 1, 0.0, True
        # Each weight's updates are compared in their order, so a patch may move a step past a backward.
        self.updates: defaultdict[str, deque[tuple[int, Update]]] = defaultdict(deque)
        for after, updates in sorted(other.updates.items()):
            for key, update in updates.items():
                self.updates[key].append((after, update))

    @property
    def drifted(self) -> bool:
        return self.index >= self.result.drift

    @property
    def tolerance(self) -> float:
        rounding = math.sqrt(self.unit) if self.drifted else self.unit
        return ROUNDING_UNITS * max(rounding, self.noise.get(self.step, 0))

    def run(self, until: int, at_least: int) -> None:
        wanted, got, index, position = self.reference.backwards, self.other.finished, 0, 0
        while index < min(until, len(self.reference.finished)) and position < len(got):
            self.index, self.step = index, wanted[index].step
            last = wanted[int(min(max(self.result.drift, at_least), index))]
            if self.drifted and self.step >= last.step + STEPS_AFTER_DRIFT:
                return
            self.unit = max(wanted[index].rounding, got[position].rounding)
            self.result.largest_loss = max(self.result.largest_loss, size(_loss([wanted[index]])))
            if self._take_swapped(index, position, until):
                index, position = index + 2, position + 2
                continue
            ours, theirs = self._match(index, position)
            self.index, index, position = index + ours - 1, index + ours, position + theirs
            if position > len(got):
                return
            if index <= until:
                self._compare_state(wanted[index - 1], got[position - 1], (ours, theirs) == (1, 1))
                self._compare_updates(index, position)
            self.result.partners |= dict.fromkeys(range(index - ours, index), position - 1)
            if index == until and (ours, theirs) == (1, 1):
                self._compare_pending(index, position)

    def _require(self, what: str, apart: float, tolerance: float | None = None) -> None:
        self.result.gaps[self.step] = max(self.result.gaps.get(self.step, 0), apart)
        self.exact &= apart == 0
        if apart > (self.tolerance if tolerance is None else tolerance):
            amount = f" by {apart:.0e} of its size" if math.isfinite(apart) else ""
            raise _Differs(f"{what} differs{amount} in step {self.step}")

    def _take_swapped(self, index: int, position: int, until: int) -> bool:
        """Two passes, each with an update of its own, may have changed places."""
        wanted, got = self.reference.finished[index : index + 2], self.other.finished[position : position + 2]
        if len(wanted + got) < 4 or index + 1 not in self.reference.updates:
            return False
        same = [gap(_loss([a]), _loss([b]), self.result.largest_loss) <= self.tolerance for a in wanted for b in got]
        if same != [False, True, True, False]:
            return False
        for ours, theirs in ((index, position + 1), (index + 1, position)):
            if ours < until:
                self.index = ours
                self._compare_updates(ours + 1, position)
            self.result.partners[ours] = theirs
        return True

    def _match(self, index: int, position: int) -> tuple[int, int]:
        """How many passes of each run have the same loss together: a patch may merge or split them."""
        wanted, got = self.reference.until_an_update(index), self.other.until_an_update(position)
        pairs = ((ours, both - ours) for both in range(2, len(wanted + got) + 1) for ours in range(1, both))

        def apart(pair: tuple[int, int]) -> float:
            return gap(_loss(wanted[: pair[0]]), _loss(got[: pair[1]]), self.result.largest_loss)

        possible = (pair for pair in pairs if pair[0] <= len(wanted) and pair[1] <= len(got))
        pair = next((pair for pair in possible if apart(pair) <= self.tolerance), (1, 1))
        self._require("the loss", apart(pair))
        return pair

    def _compare_state(self, want: Backward, got: Backward, one_to_one: bool) -> None:
        for first, second in zip(want.returned, got.returned, strict=False) if one_to_one else ():
            self._require("the result of `autograd.grad`", gap(first, second))
        if not self.with_state:
            return
        if want.random != got.random:
            self._require("the state of the random generators", math.inf)
        # State that was reset or detached after the forward pass is no longer the original's.
        handed_on = want.buffers_with_graph if any(b.shared for b in self.reference.backwards) else []
        for name in sorted((want.buffers.keys() & got.buffers.keys()).difference(handed_on)):
            self._require(f"the buffer `{name}`", gap(want.buffers[name], got.buffers[name]))

    def _gradient_gaps(self, pairs: Mapping[str, tuple[Sketch, Sketch]]) -> Iterator[tuple[str, float]]:
        # Some gradients are zero but for rounding, such as a bias before a norm: judge each against the whole.
        whole = math.hypot(*(size(want) for want, _ in pairs.values()))
        for key, (want, got) in pairs.items():
            if size(want) and not size(got) and size(want) > self.tolerance * whole:
                raise _Differs(f"`{self.reference.name(key)}` gets no gradient in step {self.step}")
            yield f"the gradient of `{self.reference.name(key)}`", gap(want, got, whole)

    def _counts(self, key: str) -> bool:
        leaf = self.reference.leaves.get(key) or self.other.leaves.get(key)
        return bool(leaf and leaf.counts)

    def _compare_updates(self, after: int, position: int) -> None:
        wanted = {key: update for key, update in self.reference.updates.get(after, {}).items() if self._counts(key)}
        # The update may be the next thing that the other run would have done.
        last_update = max(self.other.updates, default=0)
        cut_short = (self.other.failure or self.other.stopped) and position >= last_update
        pairs: dict[str, tuple[Update, Update]] = {}
        for key, want in wanted.items():
            if self.updates[key]:
                pairs[key] = want, self.updates[key].popleft()[1]
            elif not cut_short:
                reached = any(key in backward.reached for backward in self.other.finished[:position])
                lack = "is not updated" if reached or not want.gradient else "gets no gradient"
                raise _Differs(f"`{self.reference.name(key)}` {lack} in step {self.step}")
        learning = {k: (w.gradient, g.gradient) for k, (w, g) in pairs.items() if self.reference.learns(k)}
        for what, apart in self._gradient_gaps(self._clipped_alike(learning, after)):
            self._require(what, apart)
        for key, updates in self.updates.items():
            if updates and updates[0][0] < position and self._counts(key):
                raise _Differs(f"`{self.other.name(key)}` is updated once more than before by step {self.step}")
        # Adam turns a rounding error in a tiny gradient into a whole step, so weights need equal gradients.
        if self.exact and not (self.reference.failure and after == len(self.reference.backwards)):
            for key, (want, got) in pairs.items():
                rounding = (
                    ROUNDING_UNITS * self.reference.leaves[key].rounding if key in self.reference.leaves else None
                )
                self._require(f"the updated `{self.reference.name(key)}`", gap(want.value, got.value), rounding)
        if wanted and not self.exact:
            self.result.drift = min(self.result.drift, after)

    def _clipped_alike(self, pairs: dict[str, tuple[Sketch, Sketch]], after: int) -> dict[str, tuple[Sketch, Sketch]]:
        """A constant that was unfrozen by accident has a share in the norm by which the original clips."""
        updates, leaves = self.reference.updates.get(after, {}), self.reference.leaves
        constants = [size(update.gradient) for key, update in updates.items() if key in leaves and leaves[key].constant]
        ours, theirs = (math.hypot(*(size(pair[side]) for pair in pairs.values())) for side in (0, 1))
        if not any(constants):
            return pairs
        self.exact = False  # SAM, too, divides by that norm
        factor = theirs / ours if ours else 1
        if not 1 < factor <= (1 + self.tolerance) * math.hypot(ours, *constants) / (ours or 1):
            return pairs
        return {key: (want and [factor * part for part in want], got) for key, (want, got) in pairs.items()}

    def _compare_pending(self, index: int, position: int) -> None:
        """Gradients that the next update would have used, had the original got that far."""
        updated = self.reference.updates.get(index)
        if (updated is None) != (position not in self.other.updates):
            return
        for want, got in zip(self.reference.backwards[index:][:1], self.other.backwards[position:][:1], strict=False):
            # After an update, the other networks' gradients are what a right detach takes away.
            keys = trained_by(self.reference, index).intersection(updated) if updated else want.pending | got.pending
            pairs = {key: (want.pending.get(key), got.pending.get(key)) for key in keys if self.reference.learns(key)}
            for what, apart in self._gradient_gaps(dict(sorted(pairs.items()))):
                self._require(what, apart)
